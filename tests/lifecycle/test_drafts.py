"""What an owner meets, on both stores and both drivers."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import Context
from datetime import timedelta

import pytest

import lameduck
from examples.enquiry.service import Note
from lameduck import Operator
from lameduck.drafts import admitting, completing
from tests.lifecycle.enquiry import NOTE, REQUEST, refusal


def test_a_draft_is_opened_changed_and_completed_once(enquiry):
    v1, draft = enquiry.v1, enquiry.v1.open("ada", NOTE)
    assert (draft.owner, draft.contract, draft.status) == ("ada", "enquiry@1", "open")
    assert draft.created == enquiry.clock()
    v1.update("ada", draft.id, Note("Six chairs"))
    assert v1.resume("ada", draft.id).payload == {"note": "Six chairs"}
    assert v1.complete("ada", draft.id) == {"request": 1}
    with refusal("ALREADY_COMPLETED") as caught:
        v1.complete("ada", draft.id)
    assert caught.value.result == {"request": 1}
    assert [one.value for one in enquiry.handled] == [Note("Six chairs")]
    assert enquiry.counts() == {"opened": 1, "resumed": 2, "completed": 1}


def test_the_deadline_is_exclusive_to_the_microsecond(enquiry):
    early, late = enquiry.open(), enquiry.open()
    enquiry.retire()
    enquiry.clock.advance(timedelta(hours=2, microseconds=-1))
    enquiry.v1.complete("ada", early)
    enquiry.clock.advance(timedelta(microseconds=1))
    with refusal("EXPIRED_EXPORT_AVAILABLE") as caught:
        enquiry.v1.complete("ada", late)
    assert caught.value.successor == "enquiry@2"
    exported = [enquiry.life.export("ada", late) for _ in range(2)][1]
    assert (exported.status, exported.payload) == ("expired", NOTE)
    assert enquiry.counts() == {"opened": 2, "completed": 1, "expired": 1, "exported": 1, "late": 1}


def test_checks_go_owner_then_completed_then_contract_then_deadline_then_input(stored):
    done, waiting = stored.open(), stored.open()
    stored.v1.complete("ada", done)
    stored.retire("0s")
    with refusal("NOT_FOUND"):
        stored.v2.update("bob", done, {})
    with refusal("ALREADY_COMPLETED"):
        stored.v2.update("ada", done, {})
    with refusal("CONTRACT_MISMATCH"):
        stored.v2.update("ada", waiting, {})
    with refusal("EXPIRED_EXPORT_AVAILABLE"):
        stored.v1.update("ada", waiting, {})
    with refusal("DEPRECATED_USE_V2"):
        stored.v1.open("ada", {})


def test_a_strangers_draft_looks_like_none_at_all(stored):
    draft, other = stored.open(), "d" + "0" * 31
    messages = []
    for asked in (draft, other):
        with refusal("NOT_FOUND") as caught:
            stored.v1.resume("bob", asked)
        messages.append(caught.value.message.replace(asked, ""))
    assert messages[0] == messages[1]
    for strange in ("", "\0", "\ud83d", "x" * 10_000, "' OR 1=1 --"):
        with refusal("NOT_FOUND"):
            stored.life.export("ada", strange)


def test_a_clock_that_steps_back_reopens_nothing(stored):
    draft, start = stored.open(), stored.clock()
    stored.retire(cutoff=stored.clock.after("1h"))
    stored.clock.advance("1h")
    stored.v1.resume("ada", draft)
    stored.clock.set(start)
    with refusal("DEPRECATED_USE_V2"):
        stored.open()
    stored.clock.advance("2h")
    stored.life.export("ada", draft)
    stored.clock.set(start)
    with refusal("EXPIRED_EXPORT_AVAILABLE"):
        stored.v1.complete("ada", draft)


def test_a_completion_that_started_in_time_may_end_after_the_deadline(enquiry):
    draft = enquiry.open()
    enquiry.retire()
    enquiry.script = [lambda: enquiry.clock.advance("3h")]
    enquiry.v1.complete("ada", draft)
    assert enquiry.life.export("ada", draft).status == "completed"


def test_a_creation_retried_with_its_key_returns_the_same_draft_past_the_cutoff(enquiry):
    draft = enquiry.open(key="k")
    assert enquiry.v1.open("bob", NOTE, key="k").id != draft
    enquiry.retire()
    assert enquiry.open(key="k") == draft
    with refusal("IDEMPOTENCY_KEY_REUSED"):
        enquiry.v1.open("ada", {"note": "Something else"}, key="k")
    with refusal("DEPRECATED_USE_V2"):
        enquiry.open(key="another")


def test_a_repeated_update_does_not_undo_a_later_one(stored):
    draft = stored.open()
    stored.v1.update("ada", draft, {"note": "first"}, key="1")
    stored.v1.update("ada", draft, {"note": "second"}, key="2")
    assert stored.v1.update("ada", draft, {"note": "first"}, key="1").payload["note"] == "second"


def test_a_completion_repeated_with_its_key_gets_the_first_answer(enquiry):
    draft = enquiry.open()
    assert [enquiry.v1.complete("ada", draft, key="k") for _ in range(2)] == [{"request": 1}] * 2
    with refusal("ALREADY_COMPLETED"):
        enquiry.v1.complete("ada", draft, key="other")


def test_racing_creations_with_one_key_make_one_draft(stored):
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: stored.open(key="k"), range(8)))) == 1


def test_nothing_happened_reopens_the_draft(enquiry):
    draft = enquiry.open()
    enquiry.script = [lameduck.NothingHappened("the desk is shut")]
    with pytest.raises(lameduck.NothingHappened):
        enquiry.v1.complete("ada", draft)
    assert enquiry.v1.resume("ada", draft).status == "open"
    assert enquiry.v1.complete("ada", draft) == {"request": 2}


@pytest.mark.parametrize("happened", [True, False])
def test_any_other_error_is_unknown_until_it_is_resolved(enquiry, happened):
    draft = enquiry.open()
    enquiry.script = [TimeoutError()]
    with pytest.raises(TimeoutError):
        enquiry.v1.complete("ada", draft)
    for act in (enquiry.v1.complete, enquiry.v1.resume):
        with refusal("OUTCOME_UNKNOWN"):
            act("ada", draft)
    assert enquiry.counts() == {"opened": 1, "unknown": 1}
    with Operator(enquiry.store) as operator:
        operator.resolve(draft, "complete", happened=happened, result=7 if happened else None)
        assert operator.verify().problems == []
    if not happened:
        enquiry.v1.complete("ada", draft)
    assert enquiry.life.export("ada", draft).result == (7 if happened else {"request": 2})
    assert enquiry.counts()["completed"] == 1


def test_a_handlers_stop_iteration_reaches_the_caller_as_itself(quick):
    quick.script = [StopIteration()]
    with pytest.raises(StopIteration):
        quick.v1.complete("ada", quick.open())


def test_a_result_that_cannot_be_stored_still_completes_the_draft(quick):
    draft, quick.script = quick.open(), [threading.Lock()]
    quick.v1.complete("ada", draft)
    with refusal("ALREADY_COMPLETED") as caught:
        quick.v1.complete("ada", draft)
    assert caught.value.result is None


def test_an_outcome_that_cannot_be_stored_yet_is_stored_once_the_store_is_back(stored, monkeypatch):
    conclude, tries, stored_at_last = completing._conclude, [], threading.Event()

    def full_at_first(*arguments):
        tries.append(arguments)
        if len(tries) == 1:
            raise OSError("No space left on device")
        conclude(*arguments)
        stored_at_last.set()

    monkeypatch.setattr(completing, "_conclude", full_at_first)
    draft = stored.open()
    with pytest.raises(lameduck.StoreError):
        stored.v1.complete("ada", draft)
    assert stored_at_last.wait(30)
    with refusal("ALREADY_COMPLETED") as caught:
        stored.v1.complete("ada", draft)
    assert caught.value.result == {"request": 1}


def test_a_request_does_not_wait_for_ever_behind_a_slow_handler(stored, monkeypatch):
    monkeypatch.setattr(admitting, "LONGEST_WAIT", 0.02)
    draft = stored.open()

    def meanwhile():
        assert stored.v1.resume("ada", draft).status == "completing"
        assert "1 request is under way." in stored.life.reconcile("enquiry@1").reasons
        with Operator(stored.store) as operator:
            assert operator.verify().problems == []
            with refusal("RUN_BUSY"):
                operator.resolve(draft, "complete", happened=False)
        with refusal("OUTCOME_UNKNOWN") as caught:  # As another request, and not the handler.
            Context().run(stored.v1.update, "ada", draft, {"note": "too late"})
        assert "still being completed" in caught.value.message

    stored.script = [meanwhile]
    stored.v1.complete("ada", draft)
    assert stored.life.export("ada", draft).payload == NOTE


def test_racing_tasks_run_an_async_handler_once_and_a_cancelled_one_is_unknown(store_url):
    calls, entered = [], asyncio.Event()

    async def handle(draft):
        calls.append(draft.id)
        entered.set()
        await asyncio.sleep(0.02 if len(calls) == 1 else 60)
        return "sent"

    async def main(v1):
        draft = await v1.open("ada", NOTE)
        racing = (v1.complete("ada", draft.id) for _ in range(16))
        answers = await asyncio.gather(*racing, return_exceptions=True)
        assert answers.count("sent") == 1
        assert [getattr(one, "result", one) for one in answers] == ["sent"] * 16
        entered.clear()
        draft = await v1.open("ada", NOTE)
        task = asyncio.create_task(v1.complete("ada", draft.id))
        await entered.wait()
        task.cancel()
        await asyncio.wait([task])
        with refusal("OUTCOME_UNKNOWN"):
            await v1.complete("ada", draft.id)

    with lameduck.AsyncLifecycle(store_url) as life:
        asyncio.run(main(life.contract("enquiry", 1, Note, complete=handle)))
    assert len(calls) == 2


def test_an_async_handler_on_the_blocking_lifecycle_leaves_the_draft_open(quick):
    async def handle(draft): ...

    v3 = quick.life.contract("enquiry", 3, Note, complete=handle)
    draft = v3.open("ada", NOTE).id
    with pytest.raises(TypeError, match="async"):
        v3.complete("ada", draft)
    assert v3.resume("ada", draft).status == "open"


def test_closing_as_unsafe_wins_at_once_and_keeps_the_drafts(enquiry):
    draft = enquiry.open()
    enquiry.retire()
    enquiry.life.revoke("enquiry@1", reason="it books the wrong room")
    with refusal("CLOSED_EXPORT_AVAILABLE") as caught:
        enquiry.v1.complete("ada", draft)
    assert "wrong room" in caught.value.message
    with refusal("DEPRECATED_USE_V2"):
        enquiry.open()
    assert enquiry.life.export("ada", draft).status == "closed"
    assert enquiry.v2.open("ada", REQUEST).status == "open"
    enquiry.life.restore("enquiry@1")
    assert enquiry.life.status("enquiry@1").state == "draining"
    assert enquiry.v1.complete("ada", draft) == {"request": 1}


def test_there_is_no_default_store(monkeypatch, tmp_path):
    with pytest.raises(lameduck.StoreError, match="LAMEDUCK_STORE"):
        lameduck.Lifecycle()
    monkeypatch.setenv("LAMEDUCK_STORE", str(tmp_path / "named.db"))
    lameduck.Lifecycle().close()
    assert (tmp_path / "named.db").exists()
