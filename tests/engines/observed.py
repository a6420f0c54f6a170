"""A program under the real OpenTelemetry SDK. It prints all that was exported, as JSON.

A process can set its providers only once, so this runs in one of its own.
"""

import asyncio
import json
import logging
import sys
from contextlib import suppress
from logging.handlers import BufferingHandler

from opentelemetry import metrics, trace
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import lameduck
from lameduck.capabilities import imposing
from lameduck.store.database import Mode
from lameduck.testing import ManualClock

PRIVATE = "ada@example.com"
tracer = trace.get_tracer("app")
clock = ManualClock()
guard = lameduck.Guard(sys.argv[1], caller=PRIVATE, clock=clock)

# Set up after the guard was made, as applications often do.
spans, reader, log = InMemorySpanExporter(), InMemoryMetricReader(), BufferingHandler(1000)
provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(spans))
trace.set_tracer_provider(provider)
metrics.set_meter_provider(MeterProvider([reader]))
logging.getLogger("lameduck").addHandler(log)
logging.getLogger("lameduck").setLevel(logging.DEBUG)


@lameduck.tool("crm.write")
def create(email, error=None):
    with tracer.start_as_current_span("request"):
        clock.advance(2)
    if error:
        raise error
    return email


def denied_midway():
    with suppress(lameduck.Parked), guard.run("denied", needs={"crm.write": 2}) as run:
        run.save("customer", PRIVATE)
        run.step("first", create, PRIVATE)
        clock.advance(40)
        run.step("second", create, PRIVATE, lameduck.Lost("DENIED", f"not for {PRIVATE}"))
    with suppress(lameduck.Parked), guard.run("denied"):
        pass


async def concurrent(name):
    tool = lameduck.tool("mail.send")(create.function)
    with tracer.start_as_current_span(name):
        async with guard.run(name) as run:
            await run.step("send", tool, PRIVATE)


async def together():
    await asyncio.gather(concurrent("left"), concurrent("right"))


def raised():
    with suppress(OSError), guard.run("raised") as run:
        run.step("pay", lameduck.tool("pay")(create.function), PRIVATE, OSError(PRIVATE))


def probed():
    for limit in (100, 100, 10, 10):
        guard.watch("search", lambda limit=limit: lameduck.Standing(limit=limit, per=60))
        clock.advance(7)
        with guard.run(f"probed at {clock()}", needs={"search": 1}):
            pass


def drafts():
    life = lameduck.Lifecycle(sys.argv[1])
    v1 = life.contract("note", 1, {"type": "object"}, complete=lambda draft: None)
    first, *_ = [v1.open(PRIVATE, {"text": PRIVATE}) for _ in range(3)]
    v1.complete(PRIVATE, first.id)
    life.retire("note@1", deadline=clock.after("1h"))
    with suppress(lameduck.Refused):
        v1.open(PRIVATE, {})


def rolled_back():
    def body(tx):
        imposing.revoke(tx, "never.lost", None, None, 0)
        raise KeyError

    with suppress(KeyError):
        guard._access.store.transact(Mode.WRITE, body)


denied_midway()
asyncio.run(together())
raised()
probed()
drafts()
rolled_back()
with tracer.start_as_current_span("afterwards"):
    pass

(scope,) = json.loads(reader.get_metrics_data().to_json())["resource_metrics"][0]["scope_metrics"]
exported = {
    "spans": [json.loads(span.to_json()) for span in spans.get_finished_spans()],
    "metrics": {metric["name"]: metric["data"]["data_points"] for metric in scope["metrics"]},
    "logs": [vars(record) | {"message": record.getMessage()} for record in log.buffer],
}
print(json.dumps(exported, default=str))
