"""Guards, tools and runs, sync and async."""

from datetime import UTC, datetime, timedelta
from typing import assert_type

import lameduck


def delete_contact(contact: int) -> None: ...


@lameduck.tool("crm.write", undo=delete_contact)
def create_contact(email: str, *, vip: bool = False) -> int:
    step = lameduck.current_step()
    assert_type(step.run, str)
    assert_type(step.key, str)
    assert_type(step.capability, str)
    assert_type(step.attempt, int)
    assert_type(step.idempotency_key, str)
    assert_type(step.lease, str | None)
    if not email:
        raise lameduck.NothingHappened("There is no address.")
    if vip:
        raise lameduck.Lost("RATE_LIMITED", "Too many today.", retry_after="10m")
    return 1


@lameduck.tool("crm.read", effect="read")
async def search(text: str) -> list[str]:
    return [text]


def probe() -> lameduck.Standing:
    return lameduck.Standing(deadline=datetime.now(UTC) + timedelta(hours=1), successor="crm.v2")


guard = lameduck.Guard("store.db", caller="ada", policy=lameduck.Policy(per_step="1m"))
guard.watch("crm.write", probe, every="30s")
guard.watch("crm.read", lambda: True)
guard.limit("crm.write", 100, per=timedelta(hours=1))


def onboard() -> None:
    try:
        with guard.run("onboard", needs={"crm.write": 2}, margin="5m", partial=True) as run:
            assert_type(run, lameduck.Run)
            with run.together():
                assert_type(run.step("ada", create_contact, "ada@example.com", vip=True), int)
            run.need({"crm.write": 1})
            run.save("cursor", 7, depends_on="crm.write")
            assert_type(run.check(), lameduck.Verdict)
            # Both checkers report an ignore that is not needed, so these two must be errors.
            run.step("bob", create_contact, 7)  # type: ignore
            run.step("bob", delete_contact, 7)  # type: ignore
    except lameduck.Parked as parked:
        assert_type(parked.handoff, lameduck.Handoff)
        assert_type(parked.retry_at, datetime | None)
        assert_type(parked.successor, str | None)
        if parked.code == lameduck.Code.OUTCOME_UNKNOWN:
            guard.resolve("onboard", "ada", happened=True, result=1)
    assert_type(guard.ready(), list[str])
    assert_type(guard.wait_ready("onboard", timeout="1m"), bool)
    guard.run("onboard").rollback(everything=True)


async def onboard_async() -> None:
    async with guard.run("onboard", needs={"crm.write": 1}) as run:
        assert_type(run, lameduck.AsyncRun)
        assert_type(await run.step("search", search, "ada"), list[str])
        async with run.together():
            assert_type(await run.step("ada", create_contact, "ada@example.com"), int)
        await run.need({"crm.write": 1})
        assert_type(await run.check(), lameduck.Verdict)
    assert_type(await guard.ready_async(), list[str])


@guard.job
def nightly(run: lameduck.Run, emails: list[str]) -> int:
    return run.map("contact", create_contact, emails, concurrency=8).done


@guard.job(needs=lambda text: {"crm.read": 1}, margin="5m")
async def look_up(run: lameduck.AsyncRun, text: str) -> list[str]:
    await run.map("search", search, [text], key=str.lower)
    return await run.step("search", search, text)


async def jobs() -> None:
    assert_type(nightly("monday", ["ada@example.com"]), int)
    assert_type(await look_up("monday", "ada"), list[str])
    nightly("monday", 7)  # type: ignore
    assert_type(guard.resume()[0].reason, str | None)


verdict = lameduck.assess({"crm": 10}, {"crm": probe()}, now=datetime.now(UTC))
assert_type(verdict.action, lameduck.Action)
assert_type(verdict.deprecation["crm"], lameduck.DeprecationVerdict)
