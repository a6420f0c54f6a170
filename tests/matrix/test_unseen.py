"""The row "worked unseen", at the entry points whose calls have no keys.

Elsewhere the key decides: a step that is done is replayed, whoever saw its answer.
"""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.proxy.harness import CANCELS, CLIENT, Window, code, until, words
from tests.proxy.web import Visitor, messages

PROXIES = ("stdio proxy", "listening proxy")
PROGRESS = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"data": "begun"}}

SILENT = {"name": "gemini-cli-mcp-client", "version": "0.72.0"}
UNKNOWN = {"name": "an editor", "version": "1"}


class Write:
    """One slow write, from a legacy client, since only that can cancel and stay connected."""

    def __init__(self, entry):
        self.entry, self.shop, self.client = entry, entry.service.shop, entry.client
        if isinstance(self.client, Visitor):
            self.client = Visitor(self.client.url, "legacy", token="Bearer ada")
            self.client.greet()
        self.info = CANCELS
        self.gate = f"go-{entry.tool}"
        self.arguments = {"do": {"until": self.gate, "first": [PROGRESS]}}
        self.threads = entry.this_cell.enter_context(ThreadPoolExecutor())
        entry.this_cell.callback(self.shop.release, self.gate)

    def sent(self):
        return len(self.shop.calls(self.entry.tool))

    def begin(self, **meta):
        """Returns the request's id, and a function that waits for its result."""
        meta[CLIENT] = self.info
        params = {"name": self.entry.tool, "arguments": self.arguments, "_meta": meta}
        message = self.client.message("tools/call", **params)
        if isinstance(self.client, Window):
            self.client.write(message)
            return message["id"], lambda: self.client.answer(message["id"])["result"]
        posted = self.threads.submit(self.client.post, message)
        return message["id"], lambda: list(messages(posted.result()))[-1]["result"]

    def again(self):
        return self.begin()[1]()

    def cancel(self, request):
        self.client.notify("notifications/cancelled", requestId=request, reason="timed out")

    def end(self):
        self.shop.release(self.gate)
        until(lambda: self.entry.state() == "done")

    def twin(self):
        """Begin the same write, and wait until the proxy says that it is waiting."""
        if isinstance(self.client, Window):
            begun = self.begin(progressToken="twin")
            self.client.hear("notifications/progress")
            return begun
        params = {"name": self.entry.tool, "arguments": self.arguments}
        meta = {"progressToken": "twin", CLIENT: self.info}
        message = self.client.message("tools/call", **params, _meta=meta)
        heard = messages(self.entry.this_cell.enter_context(self.client.stream(message)))
        assert next(heard)["params"]["progressToken"] == "twin"
        return message["id"], lambda: list(heard)[-1]["result"]


def answered_after_a_cancellation(write, request, _):
    write.cancel(request)
    until(lambda: write.entry.state() == "unknown")
    write.end()
    return write.again()


def answer_and_cancellation_cross(write, request, result):
    write.end()
    result()
    write.cancel(request)
    write.client.ask("ping")
    return write.again()


def twin_in_flight(write, _, result):
    _, twin = write.twin()
    write.end()
    assert words(result()) == "done"
    return twin()


def twin_that_gave_up(write, *_):
    write.cancel(write.twin()[0])
    write.client.ask("ping")
    write.end()
    return write.again()


def resolved_by(settle):
    def way(write, request, _):
        write.cancel(request)
        until(lambda: write.entry.state() == "unknown")
        settle(write, *re.search(r"duck resolve (\S+) (\S+)", words(write.again())).groups())
        return write.again()

    return way


def a_person(write, run, key):
    write.entry.command(f"resolve {run} {key} --happened")


def the_model(write, _, key):
    write.client.guard("resolve", call=key, happened=True)


# Each with whether the result is at hand.
WAYS = {
    "answered after a cancellation": (answered_after_a_cancellation, True),
    "answer and cancellation cross": (answer_and_cancellation_cross, True),
    "a twin in flight": (twin_in_flight, True),
    "a twin that gave up": (twin_that_gave_up, True),
    "resolved by a person": (resolved_by(a_person), False),
    "resolved by the model": (resolved_by(the_model), False),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", PROXIES)
def test_a_write_that_worked_unseen_is_told_once_and_then_sent(entry, name, way):
    (happen, at_hand), write = WAYS[way], Write(entry)
    request, result = write.begin()
    until(write.sent)

    told = happen(write, request, result)

    assert (code(told), write.sent()) == ("ALREADY_COMPLETED", 1)
    assert words(told).endswith("\ndone" if at_hand else "may have differed.")
    write.shop.release(write.gate)
    assert (words(write.again()), write.sent()) == ("done", 2)


def moves_on(write):
    time.sleep(0.25)
    write.client.call("no-such-tool")


def gives_up_twice(write):
    """Or waits two seconds for both, if it is no client that gives up in silence."""
    time.sleep(0.95)
    _, twin = write.twin()
    time.sleep(0.95)
    write.end()
    assert code(twin()) == "ALREADY_COMPLETED"


@pytest.mark.parametrize(
    ("name", "client", "meanwhile", "told"),
    [
        *((name, SILENT, moves_on, True) for name in PROXIES),
        *((name, UNKNOWN, moves_on, False) for name in PROXIES),
        ("listening proxy", SILENT, gives_up_twice, True),
        ("stdio proxy", UNKNOWN, gives_up_twice, False),
    ],
)
def test_a_write_is_told_once_if_its_client_may_have_given_up_in_silence(
    entry, name, client, meanwhile, told
):
    write = Write(entry)
    write.info = client
    _, result = write.begin()
    until(write.sent)
    meanwhile(write)
    write.end()
    result()

    if told:
        again = write.again()
        assert (code(again), words(again)[-5:]) == ("ALREADY_COMPLETED", "\ndone")
    assert write.sent() == 1
    for sent in (2, 3):  # These are quick, so each is meant.
        assert (words(write.again()), write.sent()) == ("done", sent)


@pytest.mark.parametrize("name", PROXIES)
def test_the_twin_of_a_write_that_fails_is_sent(entry, name):
    write = Write(entry)
    write.arguments["do"]["fail"] = "The mailbox is full."
    write.begin()
    until(write.sent)
    _, twin = write.twin()
    write.shop.release(write.gate)
    assert (words(twin()), write.sent()) == ("The mailbox is full.", 2)


@pytest.mark.parametrize("name", PROXIES)
def test_a_late_answer_does_not_stop_a_repeat_that_was_meant(entry, name):
    write, shop = Write(entry), entry.service.shop
    request, _ = write.begin()
    until(write.sent)
    assert code(resolved_by(a_person)(write, request, None)) == "ALREADY_COMPLETED"

    # The repeat has to wait for a listing, and meanwhile the first call is answered.
    time.sleep(1.05)
    listings = len(shop.received("tools/list"))
    shop.change(methods={"tools/list": {"until": f"list-{entry.tool}"}})
    _, repeat = write.begin()
    until(lambda: len(shop.received("tools/list")) > listings)
    shop.change(methods={})
    shop.release(write.gate)
    time.sleep(0.2)
    shop.release(f"list-{entry.tool}")
    assert (words(repeat()), write.sent()) == ("done", 2)
