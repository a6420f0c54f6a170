"""A machine that has the job's code and an engine. It never calls the job itself."""

import asyncio
import os
import sys
import time
from datetime import timedelta

from examples.recipes import nightly
from lameduck import Operator


def until_finished():
    give_up = time.monotonic() + 90
    with Operator() as operator:
        while operator.run("issue-7").state != "finished" and time.monotonic() < give_up:
            time.sleep(0.05)
    print(*nightly.outbox, flush=True)
    os._exit(0)


async def temporal(address):
    from temporalio.client import Client

    from examples.recipes import resume_with_temporal as recipe

    client = await Client.connect(address)
    await recipe.schedule(client, every=timedelta(seconds=1))
    async with recipe.worker(client):
        await asyncio.to_thread(until_finished)


def dbos(url):
    from dbos import DBOS

    from examples.recipes import resume_with_dbos as recipe

    config = {"name": "jobs", "system_database_url": url, "log_level": "ERROR"}
    DBOS(config=config | {"scheduler_polling_interval_sec": 0.1})
    DBOS.launch()
    recipe.schedule("* * * * * *")
    until_finished()


if __name__ == "__main__":
    engine, place = sys.argv[1:]
    asyncio.run(temporal(place)) if engine == "temporal" else dbos(place)
