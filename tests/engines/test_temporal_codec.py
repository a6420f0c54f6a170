"""Nothing of an activity reaches the store around the worker's payload codec."""

import os
import sqlite3
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from temporalio import activity, worker
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.converter import DataConverter, PayloadCodec

from lameduck.temporal import Interceptor, tool
from tests.engines.temporal_app import Do, Script
from tests.engines.test_temporal import connected, temporal  # noqa: F401


class Encrypting(PayloadCodec):
    cipher = AESGCM(bytes(32))

    async def encode(self, payloads):
        def sealed(payload, nonce):
            data = nonce + self.cipher.encrypt(nonce, payload.SerializeToString(), None)
            return Payload(metadata={"encoding": b"binary/encrypted"}, data=data)

        return [sealed(payload, os.urandom(12)) for payload in payloads]

    async def decode(self, payloads):
        opened = (self.cipher.decrypt(one.data[:12], one.data[12:], None) for one in payloads)
        return [Payload.FromString(data) for data in opened]


@dataclass
class Chart:
    text: str


class LosesFirstAnswers(worker.Interceptor):
    def __init__(self):
        self.results = []

    def intercept_activity(self, next):
        results = self.results

        class Inbound(worker.ActivityInboundInterceptor):
            async def execute_activity(self, input):
                results.append(await self.next.execute_activity(input))
                if len(results) == 1:
                    raise ConnectionError
                return results[-1]

        return Inbound(next)


@pytest.mark.parametrize("kind", ["async", "sync", "verified"])
@connected
async def test_arguments_results_and_errors_are_not_readable_in_the_store(temporal, kind):  # noqa: F811
    calls, losing = [], LosesFirstAnswers()

    def plain(patient: str) -> Chart:
        calls.append(patient)
        if kind == "verified":
            raise RuntimeError("private error")
        return Chart("private result")

    async def awaited(patient: str) -> Chart:
        return plain(patient)

    declare = tool("clinic", verify=lambda patient: Chart("private result"))
    admit = activity.defn(name="admit")(declare(plain if kind == "sync" else awaited))
    converter = replace(DataConverter.default, payload_codec=Encrypting())
    temporal.client = await Client.connect(temporal.address, data_converter=converter)
    async with worker.Worker(
        temporal.client,
        task_queue=temporal.queue,
        workflows=[Script],
        activities=[admit],
        activity_executor=ThreadPoolExecutor(100),
        interceptors=[losing, Interceptor(temporal.guard)],
    ):
        assert await temporal.run(Do("admit", ["private name"])) == [{"text": "private result"}]
    assert (calls, losing.results) == (["private name"], [Chart("private result")] * 2)
    files = [file for file in Path(temporal.store).parent.iterdir() if file.is_file()]
    stored = b"".join(file.read_bytes() for file in files)
    assert b"temporal_payload" in stored and b"private" not in stored
    assert not any(b64encode(b"private result"[n:])[:12] in stored for n in range(3))
    with closing(sqlite3.connect(temporal.store)) as database:
        digests = "SELECT digest FROM steps WHERE digest NOT IN (SELECT nonce FROM runs)"
        assert not database.execute(digests).fetchall()  # None covers the arguments.
