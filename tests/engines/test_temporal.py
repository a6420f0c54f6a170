import asyncio
import functools
import multiprocessing
import os
import shlex
import subprocess
import sys
import threading
import time
import uuid
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from temporalio import activity
from temporalio.client import Client
from temporalio.worker import SharedStateManager

import lameduck
from lameduck.capabilities import imposing
from lameduck.http import guarded
from lameduck.store.database import Mode
from lameduck.temporal import _failure, tool
from tests.engines.temporal_app import Do, Script, in_a_process, payments, worker
from tests.support import ROOT


class Cluster:
    """One test's task queue and store."""

    def __init__(self, address, store):
        self.address, self.store, self.queue = address, store, str(uuid.uuid4())
        self.guard = lameduck.Guard(store)

    def worker(self, *activities, guard=None, queue=None, **options):
        return worker(self.client, queue or self.queue, guard or self.guard, *activities, **options)

    async def start(self, *steps, parallel=False, name=None):
        return await self.client.start_workflow(
            Script.run,
            args=[list(steps), parallel],
            id=name or str(uuid.uuid4()),
            task_queue=self.queue,
            execution_timeout=timedelta(seconds=60),
        )

    async def run(self, *steps, **options):
        return await (await self.start(*steps, **options)).result()

    def retire(self, capability, cutoff, deadline, successor=None):
        now = datetime.now(UTC)
        times = (now + timedelta(seconds=cutoff), now + timedelta(seconds=deadline))
        args = (capability, *times, successor, time.time_ns() // 1000)
        self.guard._access.store.transact(Mode.SYNCED, imposing.retire, *args)


@pytest.fixture
def temporal(temporal_address, tmp_path):
    return Cluster(temporal_address, str(tmp_path / "store.db"))


def connected(test):
    async def body(**fixtures):
        cluster = fixtures["temporal"]
        cluster.client = await Client.connect(cluster.address)
        await test(**fixtures)

    return functools.wraps(test)(lambda **fixtures: asyncio.run(body(**fixtures)))


async def failure(handle, code):
    """Wait until Temporal shows ``code`` as the reason why an activity is being retried."""
    async with asyncio.timeout(50):
        while True:
            for pending in (await handle.describe()).raw_description.pending_activities:
                if pending.last_failure.application_failure_info.type == code:
                    return pending.last_failure.message
            await asyncio.sleep(0.05)


def scripted(*outcomes, sync=False, capability="crm.write", name="create", **declared):
    """An activity that raises or returns each outcome in turn, then the last; and its calls."""
    calls = []

    def plain():
        calls.append((time.time(), activity.info().attempt, lameduck.current_step()))
        outcome = outcomes[min(len(calls), len(outcomes)) - 1]
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def awaited():
        return plain()

    function = tool(capability, **declared)(plain if sync else awaited)
    return activity.defn(name=name)(function), calls


@pytest.mark.parametrize("sync", [False, True])
@connected
async def test_a_denial_takes_one_call_in_all(temporal, sync):
    create, calls = scripted(lameduck.Lost("DENIED", "scope removed"), sync=sync)
    other, _ = scripted("sent", capability="mail.send", name="apologise")
    async with temporal.worker(create, other):
        first, apology = await temporal.run(Do("create"), Do("apologise"))
        (later,) = await temporal.run(Do("create"))
    assert (first["code"], later["code"], apology, len(calls)) == ("DENIED", "DENIED", "sent", 1)
    assert "scope removed" in first["message"]
    assert temporal.guard.handoff(first["run"]).code == "DENIED"


@pytest.mark.parametrize("own_error", [False, True])
@connected
async def test_a_guarded_http_client_reports_a_denial(temporal, own_error):
    sent = []

    def answer(request):
        sent.append(request)
        return httpx.Response(
            403, headers={"WWW-Authenticate": 'Bearer error="insufficient_scope"'}
        )

    client = guarded(httpx.Client(transport=httpx.MockTransport(answer)))

    @activity.defn
    @tool("crm.write")
    def create() -> None:
        response = client.post("http://127.0.0.1/contacts")
        if own_error and response.is_error:
            raise RuntimeError("no contact")
        response.raise_for_status()

    async with temporal.worker(create):
        (refusal,) = await temporal.run(Do("create"))
    assert (refusal["code"], len(sent)) == ("DENIED", 1)


@connected
async def test_a_denial_comes_back_from_a_process_pool(temporal):
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, spawn) as pool, spawn.Manager() as manager:
        state = SharedStateManager.create_from_multiprocessing(manager)
        options = {"shared_state_manager": state, "max_concurrent_activities": 1}
        async with temporal.worker(in_a_process, activity_executor=pool, **options):
            (refusal,) = await temporal.run(Do("in_a_process"))
    assert refusal["code"] == "DENIED"
    assert "process" in refusal["message"] and f"process {os.getpid()}." not in refusal["message"]


@connected
async def test_a_rate_limit_sets_the_next_attempts_delay(temporal):
    create, calls = scripted(lameduck.Lost("RATE_LIMITED", retry_after=1.5), "made")
    async with temporal.worker(create):
        assert await temporal.run(Do("create", pause=3600)) == ["made"]
    (first, _, refused), (second, attempt, admitted) = calls
    assert second - first >= 1.5
    assert attempt == 2
    assert refused.idempotency_key == admitted.idempotency_key


@connected
async def test_a_declared_limit_spreads_activities_out(temporal):
    temporal.guard.limit("crm.write", 2, per=1)
    (create, calls), started = scripted("made"), time.time()
    async with temporal.worker(create):
        assert await temporal.run(*[Do("create")] * 3, parallel=True) == ["made"] * 3
    assert len(calls) == 3
    assert calls[-1][0] - started >= 1


@connected
async def test_a_quota_with_no_known_reset_is_not_retried(temporal):
    create, calls = scripted(lameduck.Lost("QUOTA_EXHAUSTED", "add a payment method"))
    async with temporal.worker(create):
        (refusal,) = await temporal.run(Do("create"))
    assert (refusal["code"], len(calls)) == ("QUOTA_EXHAUSTED", 1)


async def kill_a_worker_after_its_effect(temporal, name, ledger):
    command = ["-m", "tests.engines.temporal_app", temporal.address, "bank" + temporal.queue]
    with subprocess.Popen([sys.executable, *command, temporal.store], cwd=ROOT) as doomed:
        try:
            # Its first answer shows that it is up, so the short timeout is not spent on starting.
            hello = Do("lameduck.need", [{}], queue=command[-1])
            handle = await temporal.start(hello, Do(name, [str(ledger)], 2, queue=command[-1]))
            assert await asyncio.to_thread(doomed.wait, 50) != 0
        finally:
            doomed.kill()
    assert ledger.read_text() == "paid\n"
    heir = temporal.worker(*payments(dies=False), queue=command[-1], workflows=[])
    return handle, heir


@connected
async def test_verify_settles_the_write_of_a_killed_worker(temporal, postgres_url, tmp_path):
    temporal.store, temporal.guard = postgres_url, lameduck.Guard(postgres_url)
    async with temporal.worker():
        handle, heir = await kill_a_worker_after_its_effect(temporal, "checked", tmp_path / "paid")
        async with heir:
            assert await handle.result() == [None, "found in the ledger"]
    assert (tmp_path / "paid").read_text() == "paid\n"


@connected
async def test_without_verify_the_workflow_waits_for_an_operator(temporal, tmp_path):
    ledger = tmp_path / "paid"
    async with temporal.worker():
        handle, heir = await kill_a_worker_after_its_effect(temporal, "unchecked", ledger)
        async with heir:
            message = await failure(handle, "OUTCOME_UNKNOWN")
            typed = shlex.split(message.partition("Next: ")[2], comments=True)
            command = [sys.executable, "-m", *typed, "--result", '"seen"']
            await asyncio.to_thread(subprocess.run, command, check=True)
            assert await handle.result() == [None, "seen"]
    assert ledger.read_text() == "paid\n"


def test_a_write_that_is_resolved_while_an_attempt_ends_does_not_fail_the_workflow(tmp_path):
    guard, pay = lameduck.Guard(tmp_path / "store.db"), lameduck.tool("bank")(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError), guard.run("r") as run:
        run.step("pay", pay)
    with pytest.raises(lameduck.Parked, match="INTERRUPTED") as parked, guard.run("r") as run:
        try:
            run.step("pay", pay)
        finally:
            guard.resolve("r", "pay", happened=True)
    assert not _failure(parked.value, now=0).non_retryable


@dataclass
class Contact:
    email: str


@connected
async def test_a_retry_that_overlaps_its_attempt_gets_that_attempts_result(temporal):
    calls, release = [], threading.Event()

    @activity.defn(no_thread_cancel_exception=True)
    @tool("crm.write")
    def slow(contact: Contact) -> Contact:
        calls.append(contact)
        assert release.wait(50)
        return contact

    async with temporal.worker(slow):
        handle = await temporal.start(Do("slow", [Contact("ada")], timeout=2))
        other = await Client.connect(temporal.address)
        async with worker(
            other, temporal.queue, lameduck.Guard(temporal.store), slow, workflows=[]
        ):
            await failure(handle, "RUN_BUSY")
            release.set()
            assert await handle.result() == [{"email": "ada"}]
    assert calls == [Contact("ada")]


@connected
async def test_a_retry_on_a_worker_with_another_file_is_held(temporal, tmp_path):
    create, calls = scripted(TimeoutError(), "made")
    async with temporal.worker(create):
        handle = await temporal.start(Do("create", pause=1))
        await failure(handle, "TimeoutError")
    elsewhere = lameduck.Guard(tmp_path / "another.db")
    async with temporal.worker(create, guard=elsewhere):
        while "another.db" not in await failure(handle, "OUTCOME_UNKNOWN"):
            await asyncio.sleep(0.05)
        assert len(calls) == 1
        elsewhere.resolve(calls[0][2].run, "activity", happened=False)
        assert await handle.result() == ["made"]


@connected
async def test_parallel_activities_on_two_workers_do_not_wait_for_each_other(temporal, store_url):
    everyone = asyncio.Barrier(4)

    @activity.defn
    @tool("crm.write")
    async def meet() -> int:
        await everyone.wait()
        return activity.info().attempt

    there = "other" + temporal.queue
    async with (
        temporal.worker(meet, guard=lameduck.Guard(store_url)),
        temporal.worker(meet, guard=lameduck.Guard(store_url), queue=there),
    ):
        steps = [Do("meet"), Do("meet", queue=there)] * 2
        assert await temporal.run(*steps, parallel=True) == [1] * 4


@pytest.mark.parametrize(
    ("error", "effect"),
    [(OSError(), "read"), (OSError(), "idempotent"), (lameduck.NothingHappened(), "write")],
)
@connected
async def test_what_is_safe_to_repeat_is_retried(temporal, error, effect):
    create, calls = scripted(error, "made", effect=effect)
    async with temporal.worker(create):
        assert await temporal.run(Do("create")) == ["made"]
    assert len(calls) == 2


@connected
async def test_a_methods_verify_is_asked_after_an_error(temporal):
    class Crm:
        def __init__(self):
            self.contacts = []

        async def find(self, email):
            return email in self.contacts and f"found {email}"

        @activity.defn
        @tool("crm.write", verify=find)
        async def create(self, email: str) -> str:
            self.contacts.append(email)
            raise TimeoutError

    crm = Crm()
    async with temporal.worker(crm.create):
        assert await temporal.run(Do("create", ["ada"])) == ["found ada"]
    assert crm.contacts == ["ada"]


@connected
async def test_ids_that_are_used_again_are_new_work(temporal):
    create, _ = scripted(1, 2, 3)
    step, name = Do("create", id="same"), f"{'long/' * 150}\n{temporal.queue}"
    async with temporal.worker(create):
        assert await temporal.run(step, step, name=name) == [1, 2]
        assert await temporal.run(step, name=name) == [3]


@connected
async def test_after_a_cutoff_only_workflows_that_depend_on_it_go_on(temporal, store_url):
    temporal.guard = lameduck.Guard(store_url)
    create, _ = scripted("made")
    send, _ = scripted("sent", capability="mail.send", name="send")

    @activity.defn
    def retire() -> None:
        for name in ("crm.write", "mail.send"):
            temporal.retire(name, 0, 3600, f"{name}.v2")

    plan = Do("lameduck.need", [{"mail.send": 1}])
    async with temporal.worker(create, send, retire):
        old = await temporal.run(plan, Do("create"), Do("retire"), Do("create"), plan, Do("send"))
        (new,) = await temporal.run(Do("create"))
    assert old == [None, "made", None, "made", None, "sent"]
    assert (new["code"], new["successor"]) == ("DEPRECATED", "crm.write.v2")


@connected
async def test_need_fails_if_the_plan_outlasts_the_capability(temporal):
    temporal.retire("crm.write", 600, 600)
    plans = [{"crm.write": 2}], [{"crm.write": 2}, "1h"], [{"crm.write": 500}], [{"crm.write": -1}]
    async with temporal.worker():
        fits, *others = await temporal.run(*(Do("lameduck.need", plan) for plan in plans))
    assert fits is None
    assert [one["code"] for one in others] == ["HANDOFF_REQUIRED", "HANDOFF_REQUIRED", "ValueError"]


@connected
async def test_a_run_inside_a_plain_activity_is_not_retried_either(temporal):
    temporal.retire("crm.write", 0, 0)

    @activity.defn
    def batch() -> None:
        with temporal.guard.run("batch", needs={"crm.write": 2}):
            pass

    async with temporal.worker(batch):
        (refusal,) = await temporal.run(Do("batch"))
    assert (refusal["code"], refusal["run"]) == ("TOOL_RETIRED", "batch")


@connected
async def test_a_local_activity_may_read_but_not_write(temporal):
    create, calls = scripted("made")
    look, _ = scripted("seen", name="look", effect="read")
    async with temporal.worker(create, look):
        seen, refusal = await temporal.run(Do("look", local=True), Do("create", local=True))
    assert (seen, refusal["code"], calls) == ("seen", "LocalWrite", [])


@connected
async def test_the_wrong_decorator_is_named_and_nothing_runs_unguarded(temporal):
    @activity.defn
    @lameduck.tool("crm.write")
    def create():
        raise AssertionError

    async with temporal.worker(create):
        handle = await temporal.start(Do("create"))
        assert "@lameduck.temporal.tool" in await failure(handle, "TypeError")
        await handle.terminate()


def test_the_recipe_moves_to_the_successor(temporal):
    env = os.environ | {"TEMPORAL_ADDRESS": temporal.address, "LAMEDUCK_STORE": temporal.store}
    command = [sys.executable, ROOT / "examples" / "recipes" / "with_temporal.py"]
    printed = subprocess.check_output(command, env=env, text=True)
    assert printed == "v1 created ada@example.com\nv2 created bob@example.com\n"
