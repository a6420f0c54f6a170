"""A job for any number of machines. Point $LAMEDUCK_STORE at the Postgres that they share."""

import lameduck

guard = lameduck.Guard()
guard.limit("newsletter.send", 2, per="1s")
outbox: list[str] = []


@lameduck.tool("newsletter.send")
def send(address: str) -> None:
    outbox.append(address)


@guard.job(max_wait=0)
def newsletter(run: lameduck.Run, addresses: list[str]) -> None:
    run.map("send", send, addresses)
