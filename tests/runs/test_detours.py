"""A resumed program that may go another way makes no write in place of an earlier one."""

import asyncio
import random
import subprocess
from contextlib import suppress
from functools import partial
from itertools import count

import anyio
import httpx
import pytest
import requests
import slack_sdk.errors
import stripe
from slack_sdk.web import SlackResponse

import lameduck
from lameduck import NothingHappened, Parked
from lameduck.store.failures import exceptions
from tests.runs.test_same_path import Flaky, Stop, one_world  # noqa: F401

# ruff: noqa: F811


class Unstorable:
    def __init__(self, value):
        self.value = value


def reading(value, wrap=Unstorable):
    def look(api_key="", at=0):
        return wrap(value())

    return lameduck.tool("look", effect="read")(look)


async def pay(world, look, *args, keys=("wallet", "card"), **options):
    async with world.run(**options) as run:
        balance = await run.step("balance", look, *args)
        key = keys[0] if getattr(balance, "value", balance) else keys[1]
        await run.step(key, world.tool("pay"), key)


@pytest.mark.parametrize("keys", [("wallet", "card"), ("by_wallet", "by_card"), ("a-7", "b-7")])
async def test_a_read_that_is_made_again_does_not_lead_to_the_other_branch(one_world, keys):
    look = reading(lambda: not one_world.effects)
    await pay(one_world, look, keys=keys)
    for _ in range(2):
        with pytest.raises(Parked, match=r"retry_failed=\['balance'\]"):
            await pay(one_world, look, keys=keys)
    assert one_world.effects == [keys[0]]
    await pay(one_world, look, keys=keys, retry_failed=["balance"])
    await pay(one_world, look, keys=keys)
    assert one_world.effects == list(keys)


async def test_nor_does_the_read_of_one_item_in_a_loop(one_world):
    async def pay_all(changed):
        async with one_world.run() as run:
            for n in range(3):
                balance = await run.step(f"balance/{n}", reading(lambda n=n: n != changed))
                key = f"wallet/{n}" if balance.value else f"card/{n}"
                await run.step(key, one_world.tool(), key)

    await pay_all(None)
    with pytest.raises(Parked, match="'wallet/2'"):
        await pay_all(2)
    assert one_world.effects == ["wallet/0", "wallet/1", "wallet/2"]


async def test_nor_does_a_read_whose_arguments_change(world):
    look = reading(lambda: not world.effects, bool)
    await pay(world, look, "", 1)
    for _ in range(2):  # The second time, its new result is replayed.
        with pytest.raises(Parked, match="RESULT_UNAVAILABLE"):
            await pay(world, look, "", 2)
    assert world.effects == ["wallet"]
    with lameduck.Operator(world.url) as operator:
        assert operator.verify().problems == []


async def test_a_read_that_a_write_followed_is_replayed_under_a_renewed_credential(one_world):
    look = reading(lambda: not one_world.effects, bool)
    for key in ("old", "new", "newer"):
        await pay(one_world, look, key)
    assert one_world.effects == ["wallet"]


async def test_a_key_that_reads_for_several_credentials_gives_each_its_own(one_world):
    whoami = lameduck.tool("look", effect="read")(lambda api_key: api_key.upper())
    for tenants in ("a", "ab", "ab"):
        async with one_world.run() as run:
            for tenant in tenants:
                assert await run.step("me", whoami, tenant) == tenant.upper()
                await run.step(tenant, one_world.tool(), tenant)


@pytest.mark.parametrize(
    ("first", "then"),
    [
        (["mail-ada", "mail-bob"], ["mail-cy"]),
        (["ada", "bob"], ["cy"]),
        (["pay/ada"], ["pay/bob"]),
        (["a.pdf"], ["b.pdf"]),
        (["ada@example.com"], ["bob@example.com", "ada@example.com"]),
        (["in_1A", "in_2B"], []),
    ],
)
async def test_a_list_that_is_read_again_may_have_other_items(one_world, first, then):
    for items, last in ((first, []), (then, ["sum"]), ([], ["sum", "close"])):
        async with one_world.run() as run:
            for key in (await run.step("list", reading(lambda items=items: items))).value:
                await run.step(key, one_world.tool(), key)
            for key in last:
                await run.step(key, one_world.tool(), key)
    assert sorted(one_world.effects) == sorted({*first, *then, "sum", "close"})


@pytest.mark.parametrize("stop", ["park", "error"])
async def test_a_program_that_finds_its_write_done_goes_on(one_world, stop):
    async def onboard(fails):
        async with one_world.run() as run:
            if not (await run.step("exists", reading(lambda: one_world.effects))).value:
                await run.step("create", one_world.tool(), "create")
            if fails:
                raise KeyError
            await run.step("welcome", welcome)

    welcome = lameduck.tool("mail")(lambda: one_world.effects.append("welcome"))
    one_world.revoke("mail")
    with pytest.raises((Parked, KeyError)):
        await onboard(stop == "error")
    one_world.restore("mail")
    await onboard(False)
    assert one_world.effects == ["create", "welcome"]


@pytest.mark.parametrize("parks", [True, False])
async def test_a_write_that_the_run_was_not_about_to_make_is_an_alternative(one_world, parks):
    by_card = lameduck.tool("card")(lambda: one_world.effects.append("card"))

    async def order():
        async with one_world.run() as run:
            if (await run.step("balance", reading(lambda: not one_world.effects))).value:
                await run.step("wallet", one_world.tool("wallet"), "wallet")
            else:
                await run.step("card", by_card)
            await run.step("receipt", one_world.tool("mail"), "receipt")

    if parks:
        one_world.revoke("mail")
    with suppress(Parked):
        await order()
    for _ in range(2):
        with pytest.raises(Parked, match="not come back to 'wallet'"):
            await order()
    assert "card" not in one_world.effects


async def test_a_gathered_write_need_not_wait_its_turn(one_world):
    for keys in (["second"], ["first", "second"]):
        async with one_world.run() as run:
            await run.step("look", reading(int))
            await asyncio.gather(*(run.step(key, one_world.tool(), key) for key in keys))
    assert one_world.effects == ["second", "first"]


async def test_an_error_that_lacks_what_its_handler_reads_leads_to_no_other_write(one_world):
    one_world.faults["visa"] = declined = NothingHappened()
    declined.details = Unstorable("funds")

    async def order():
        async with one_world.run() as run:
            try:
                await run.step("visa", one_world.tool(), "visa")
            except NothingHappened as error:
                key = "amex" if error.details else "cancel"
                await run.step(key, one_world.tool(), key)

    await order()
    with pytest.raises(Parked, match="not come back to 'amex'"):
        await order()
    assert one_world.effects == ["amex"]


async def test_a_caught_http_error_does_not_tie_the_run_to_the_write_after_it(one_world):
    request = httpx.Request("GET", "http://127.0.0.1")
    missing = httpx.HTTPStatusError("No", request=request, response=httpx.Response(404))
    one_world.faults["avatar"] = missing
    for due in (["ada"], ["bob"]):
        async with one_world.run() as run:
            with pytest.raises(httpx.HTTPStatusError) as caught:
                await run.step("avatar", one_world.tool(effect="read"), "avatar")
            assert caught.value.response.is_client_error
            for name in due:
                await run.step(name, one_world.tool(), name)
    assert one_world.effects == ["avatar", "ada", "bob"]


@pytest.mark.parametrize("library", [httpx, requests])
def test_a_stored_error_says_what_was_requested_and_keeps_no_secret_of_it(library):
    secret, url = "Zq81f0c4a97be2Xy9", "http://127.0.0.1/bills?api_key="
    request = library.Request("POST", url + secret, headers={"Ours": secret})
    if library is httpx:
        response = httpx.Response(404, request=request)
        lost = httpx.ConnectError("No", request=request)
    else:
        response, lost = requests.Response(), requests.ConnectionError("No", request=request)
        response.status_code, response.url, response.request = 404, request.url, request
    with pytest.raises((httpx.HTTPError, requests.HTTPError)) as caught:
        response.raise_for_status()
    bodies = [exceptions.dump(error) for error in (caught.value, lost)]
    refused, lost = (exceptions.load(body)[0] for body in bodies)
    for copy in (refused.request, refused.response.request, lost.request):
        assert (copy.method, copy.url) == ("POST", refused.response.url)
    assert refused.response.url.startswith(url)
    assert bool(refused.response) == bool(response)
    assert secret.encode() not in b"".join(bodies)


def test_a_stored_error_keeps_a_processs_output_without_its_secrets():
    failed = subprocess.CalledProcessError(1, "git", b"password=Zq81f0c4a97be2Xy9", b"No\nway\n")
    copy, is_alike = exceptions.load(exceptions.dump(failed))
    assert (copy.stderr, is_alike) == (b"No\nway\n", False)
    assert copy.stdout.startswith(b"password=") and b"Zq81" not in copy.stdout


def test_a_stored_error_answers_what_handlers_ask_of_an_sdks():
    def again(error):
        body = exceptions.dump(error)
        assert b"hunter2" not in body
        return exceptions.load(body)[0]

    said = {"decline_code": "lost_card", "payment_intent": {"id": "pi", "client_secret": "hunter2"}}
    card = again(stripe.CardError("No", None, "card_declined", json_body={"error": said}))
    assert (card.error.decline_code, card.error.payment_intent.id) == ("lost_card", "pi")

    sent = {"client": None, "http_verb": "POST", "api_url": "", "req_args": {"text": "hunter2"}}
    reply = SlackResponse(**sent, data={"error": "is_archived"}, headers={}, status_code=200)
    assert again(slack_sdk.errors.SlackApiError("No", reply)).response["error"] == "is_archived"

    request, headers = httpx.Request("POST", "http://127.0.0.1"), {"Set-Cookie": "id=hunter2"}
    response = httpx.Response(422, json={"error": "taken"}, headers=headers, request=request)
    form = (
        '<input type="password" name="p" value="hunter2"> {"name": "DB_PASS", "value": "hunter2"}'
    )
    headers = {"X-Session-Id": "hunter2Lm7vTk4NbW9pYc3HdF"}
    echo = httpx.Response(400, text=form, headers=headers, request=request)
    again(httpx.HTTPStatusError("No", request=request, response=echo))

    wrapper = RuntimeError("No")
    wrapper.__cause__ = httpx.HTTPStatusError("No", request=request, response=response)
    assert again(wrapper).__cause__.response.json() == {"error": "taken"}


async def travel(world, ways, *, rolls_back=True, gives_up=False, **options):
    """Each way is some steps. If one is refused, those before it are rolled back."""
    book, results = world.tool(undo=True), []
    async with world.run(**options) as run:
        for way in ways:
            try:
                for key in way:
                    results.append(await run.step(key, book, key))
                break
            except NothingHappened:
                if rolls_back:
                    await run.rollback()
                if gives_up:
                    await run.step("sorry", book, "sorry")
                    raise
    return results


async def test_a_rollback_that_a_fallback_followed_is_not_made_again(world):
    ways = [("flight", "hotel"), ("ferry", "inn"), ("train",)]
    world.faults |= dict.fromkeys(["hotel", "inn"], NothingHappened())
    first, calls = await travel(world, ways), list(world.calls)
    world.faults.clear()
    for _ in range(2):
        assert await travel(world, ways) == first
    assert (world.calls, world.effects) == (calls, ["train"])
    with lameduck.Operator(world.url) as operator:
        assert (operator.run("run").state, operator.verify().problems) == ("finished", [])


async def test_nor_is_one_after_which_the_same_keys_were_tried_again(one_world):
    ways = [("flight", "hotel"), ("flight", "inn")]
    one_world.faults["hotel"] = NothingHappened()
    await travel(one_world, ways)
    calls = list(one_world.calls)
    await travel(one_world, ways)
    assert (one_world.calls, one_world.effects) == (calls, ["flight", "inn"])


async def test_a_rollback_whose_error_ended_the_entry_leaves_all_to_be_tried_again(one_world):
    one_world.faults["hotel"] = NothingHappened()
    with pytest.raises(NothingHappened):
        await travel(one_world, [("flight", "hotel")], gives_up=True)
    one_world.faults.clear()
    await travel(one_world, [("flight", "hotel")])
    assert one_world.effects == ["sorry", "flight", "hotel"]


@pytest.mark.parametrize("cause", ["a step's error", "its own"])
async def test_nor_does_it_matter_how_that_error_is_raised(one_world, cause):
    async def order(fails):
        book = one_world.tool(undo=True)
        async with one_world.run() as run:
            await run.step("flight", book, "flight")
            [error] = await asyncio.gather(run.step("hotel", book, "hotel"), return_exceptions=True)
            if isinstance(error, Exception):
                await run.rollback()
                await run.step("sorry", book, "sorry")
                raise error
            try:
                assert not fails
            except AssertionError:
                await run.rollback()
                await run.step("sorry", book, "sorry")
                raise KeyError from None

    one_world.faults["hotel"] = None if cause == "its own" else NothingHappened()
    with pytest.raises((NothingHappened, KeyError)):
        await order(True)
    one_world.faults.clear()
    await order(False)
    assert one_world.effects == ["sorry", "flight", "hotel"]


@pytest.mark.parametrize("then", [("train",), ("bus",)])
async def test_a_program_that_leaves_its_rollback_out_does_not_finish(one_world, then):
    one_world.faults["hotel"] = NothingHappened()
    await travel(one_world, [("flight", "hotel"), ("train",)])
    with pytest.raises(Parked, match="not come back to a rollback"):
        await travel(one_world, [("flight", "hotel"), then], rolls_back=False)
    one_world.faults.clear()
    await travel(one_world, [("flight", "hotel")], retry_failed=True)
    assert one_world.effects == ["train", "flight", "hotel"]


async def test_a_rollback_of_what_an_earlier_entry_left_is_always_made(one_world):
    for _ in range(3):
        async with one_world.run() as run:
            await run.rollback(book := one_world.tool(undo=True))
            await run.step("flight", book, "flight")
    assert (one_world.calls.count("flight"), one_world.effects) == (3, ["flight"])


@pytest.mark.parametrize(("effect", "retry"), [("read", False), ("write", True)])
async def test_a_step_that_is_no_fallback_does_not_hide_a_stopped_write(world, effect, retry):
    async def notify():
        async with world.run(retry_failed=retry) as run:
            for key in ("ada", "bob"):
                with suppress(Parked):
                    await run.step(key, world.tool("mail"), key)
            await run.step("sum", world.tool(effect=effect), "sum")

    world.revoke("mail")
    with pytest.raises(Parked, match="DENIED"):
        await notify()
    world.restore("mail")
    await notify()
    assert world.effects == ["sum", "ada", "bob"]


async def test_a_read_is_a_way_round_a_stopped_read(one_world):
    one_world.revoke("search")
    async with one_world.run() as run:
        with suppress(Parked):
            await run.step("search", one_world.tool("search", effect="read"), "search")
        assert await run.step("cache", one_world.tool(effect="read"), "cache") == "id-cache"


@pytest.mark.parametrize("asking", ["step", "need", "map", "step under anyio"])
async def test_a_park_in_a_task_group_lets_the_writes_under_way_end(one_world, asking):
    began, mail = asyncio.Event(), one_world.tool("mail")

    @lameduck.tool("crm")
    async def slow():
        began.set()
        while run._session.state != "parked":
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.02)

    async def stopped(run):
        await began.wait()
        if asking == "need":
            await run.need({"mail": 1})
        await (run.map("a", mail, ["a"]) if asking == "map" else run.step("a", mail, "a"))

    one_world.revoke("mail")
    with pytest.raises(ExceptionGroup):
        async with (
            one_world.run() as run,
            anyio.create_task_group() as theirs,
            asyncio.TaskGroup() as ours,
        ):
            for work in (partial(run.step, "slow", slow), partial(stopped, run)):
                theirs.start_soon(work) if "anyio" in asking else ours.create_task(work())
    handoff = one_world.guard.handoff("run")
    assert ([one.key for one in handoff.done], handoff.unknown) == (["slow"], [])


async def test_a_task_that_is_stopped_does_not_wait_for_a_write_that_waits_for_it(one_world):
    began, caught = asyncio.Event(), asyncio.Event()

    @lameduck.tool("crm")
    async def upload():
        began.set()
        await caught.wait()

    async def turn_to_fallback(run):
        await began.wait()
        with suppress(Parked):
            await run.step("sms", one_world.tool("sms"), "sms")
        await run.step("mail", one_world.tool("mail"), "mail")
        caught.set()

    one_world.revoke("sms")
    async with asyncio.timeout(30), one_world.run() as run, asyncio.TaskGroup() as tasks:
        tasks.create_task(run.step("upload", upload))
        tasks.create_task(turn_to_fallback(run))
    assert one_world.effects == ["mail"]


async def test_any_program_with_rollbacks_and_reads_ends_with_one_way_standing(one_world):
    async def follow(name, ways, stop_at):
        book, steps = one_world.tool(undo=True), count()
        async with one_world.run(name) as run:
            for keys in ways:
                try:
                    for key in keys:
                        if next(steps) == stop_at:
                            raise Stop
                        is_read = key.startswith("look")
                        await run.step(key, reading(int) if is_read else book, key)
                    return keys
                except NothingHappened:
                    await run.rollback()
        return ()

    for seed in range(15):
        rng = random.Random(seed)
        names = ["look", "look-again", "x/flight", "x/hotel", "x/car", "x/train", "x/inn"]
        ways = [rng.sample(names, rng.randint(1, 4)) for _ in range(4)]
        one_world.faults, one_world.effects = Flaky(rng), []
        for stop_at in (rng.randrange(5), rng.randrange(10)):
            with suppress(Stop):
                await follow(str(seed), ways, stop_at)
        way = await follow(str(seed), ways, None)
        assert sorted(one_world.effects) == sorted(key for key in way if "/" in key), seed
        if one_world.effects:
            one_world.faults, one_world.calls = {}, []
            assert (await follow(str(seed), ways, None), one_world.calls) == (way, []), seed
