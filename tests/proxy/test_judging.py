"""What the proxy refuses, what it leaves alone, and how the model gets on again."""

import base64
import json
import re
import sqlite3
import time

import psutil
import pytest

from tests.proxy.harness import LOOK, TOOLS, code, pay, tool, until, words

HANGS = {"do": {"until": "go"}}


def call_id(result):
    return re.search(r'call="([^"]+)"', words(result))[1]


def announce(shop, window, *tools):
    """Change the list, and have the client read it again."""
    shop.change(tools=[*tools, LOOK])
    window.tools()


def test_a_changed_contract_is_judged_call_by_call(shop, era):
    window = shop.proxy(era=era)
    assert code(window.call("pay", amount=500)) is None
    announce(shop, window, pay("dollars"))
    # A call that the change does not touch must not clear the way for one that it does.
    assert code(window.call("pay", amount=500, unit="cents")) is None
    refusal = window.call("pay", amount=500)
    assert code(refusal) == "CONTRACT_CHANGED"
    assert refusal["isError"] and "structuredContent" not in refusal
    assert ("resultType" in refusal) is (era == "modern")
    assert len(shop.calls("pay")) == 2

    assert not window.guard("accept", tool="mcp__shop__pay").get("isError")
    assert code(window.call("pay", amount=5)) is None
    wider = pay("dollars")
    wider["inputSchema"]["properties"]["memo"] = {"type": "string"}
    announce(shop, window, wider)
    assert code(window.call("pay", amount=5)) is None


def test_a_write_never_goes_out_on_a_listing_over_a_second_old(shop):
    window = shop.proxy()
    shop.change(tools=[pay("dollars"), LOOK])
    time.sleep(1.05)
    assert code(window.call("pay", amount=500)) == "CONTRACT_CHANGED"
    shop.change(methods={"tools/list": {"error": {"code": -32603, "message": "Broken"}}})
    time.sleep(1.05)
    assert code(window.call("pay", amount=500, unit="cents")) == "NO_MONITORING"
    assert words(window.call("look")) == "done"
    assert shop.calls("pay") == []


def test_a_call_that_meets_a_dying_server_is_judged_by_the_next_one(shop):
    shop.change(stubborn=True)  # What the server started keeps its output open for a while.
    window = shop.proxy()
    shop.change(stubborn=False, tools=[pay("dollars")])
    server = psutil.Process(shop.received("initialize")[0]["pid"])
    server.kill()
    until(lambda: not server.is_running())
    time.sleep(0.1)
    assert code(window.call("pay", amount=500)) == "CONTRACT_CHANGED"
    assert words(window.call("pay", amount=500, unit="cents")).startswith("done\nNote")
    assert len(shop.calls("pay")) == 1


def test_a_server_that_never_lists_is_not_blocked(shop):
    shop.change(methods={"tools/list": {"error": {"code": -32601, "message": "No"}}})
    window = shop.proxy(greet=False)
    window.greet()
    assert words(window.call("send")) == "done"


def test_a_read_that_has_passed_many_times_still_meets_each_change(shop):
    window = shop.proxy()

    def reads(**arguments):
        return [code(window.call("look", **arguments)) for _ in range(20)]

    assert reads() == [None] * 20
    assert reads(do={"fail": "Forbidden"}) == [None] * 3 + ["DENIED"] * 17
    shop.lameduck("revoke", "shop/look")
    assert reads() == ["DENIED"] * 20
    shop.lameduck("restore", "shop/look")
    assert reads() == [None] * 20
    shop.change(tools=[tool("look")])
    window.tools()
    assert reads() == ["CONTRACT_CHANGED"] * 20
    window.close()
    (run,) = shop.runs()
    steps = json.loads(shop.lameduck("show", run["id"], "--json").stdout)["steps"]
    assert [step["state"] for step in steps].count("done") == 40
    shop.lameduck("verify")


def test_a_read_of_a_tool_that_has_just_gone_says_so(shop):
    window = shop.proxy()
    shop.change(tools=[tool("send")])
    assert code(window.call("look")) == "TOOL_WITHDRAWN"


@pytest.mark.parametrize("settler", ["model", "operator"])
def test_a_kill_between_an_effect_and_its_record_repeats_nothing(shop, settler):
    first = shop.proxy()
    first.begin("send", **HANGS)
    until(lambda: shop.calls("send"))
    first.process.kill()
    first.process.wait()
    shop.release("go")

    second = shop.proxy()
    held = second.call("send", **HANGS)
    assert code(held) == "OUTCOME_UNKNOWN"
    assert words(second.call("send", to="another")) == "done"
    assert len(shop.calls("send")) == 2
    if settler == "model":
        second.guard("resolve", call=call_id(held), happened=False)
    else:
        shop.lameduck(
            "resolve",
            *re.search(r"duck resolve (\S+) (\S+)", words(held)).groups(),
            "--did-not-happen",
        )
    assert words(second.call("send", **HANGS)) == "done"
    second.close()
    shop.proxy().close()
    assert {run["state"] for run in shop.runs()} == {"finished"}
    shop.lameduck("verify")


def test_only_a_write_is_held_when_the_server_dies_under_it(shop):
    window = shop.proxy()
    dies = {"do": {"exit": 1}}
    for name in ("look", "put", "send") * 2:
        assert code(window.call(name, **dies)) == ("OUTCOME_UNKNOWN" if name == "send" else None)
    assert [len(shop.calls(name)) for name in ("look", "put", "send")] == [2, 2, 1]


def test_a_cancelled_write_is_held_until_its_late_answer(shop):
    window = shop.proxy()
    asked = window.begin("send", **HANGS)
    until(lambda: shop.calls("send"))
    window.notify("notifications/cancelled", requestId=asked)
    assert code(window.call("send", **HANGS)) == "OUTCOME_UNKNOWN"
    assert (
        until(lambda: shop.received("notifications/cancelled"))[0]["params"]["requestId"] == asked
    )
    shop.release("go")
    until(lambda: "unknown outcome" not in words(window.guard("status")))
    assert code(window.call("send", **HANGS)) == "ALREADY_COMPLETED"
    assert words(window.call("send", **HANGS)) == "done"


def test_an_error_that_only_confirms_a_cancellation_settles_nothing(shop):
    window = shop.proxy()
    do = {"until": "go", "error": {"code": 0, "message": "Request cancelled"}}
    asked = window.begin("send", do=do)
    until(lambda: shop.calls("send"))
    window.notify("notifications/cancelled", requestId=asked)
    window.ask("ping")
    shop.release("go")
    time.sleep(0.1)
    assert code(window.call("send", do=do)) == "OUTCOME_UNKNOWN"


def test_a_call_cancelled_before_it_is_sent_is_never_sent(shop):
    shop.change(methods={"tools/list": {"until": "go"}})
    window = shop.proxy(greet=False)
    window.greet()
    window.notify("notifications/cancelled", requestId=window.begin("send"))
    window.ask("ping")
    shop.release("go")
    assert words(window.call("send")) == "done"
    assert len(shop.calls("send")) == 1


def test_a_call_of_several_rounds_and_a_task_each_count_once(shop):
    window = shop.proxy(era="modern")
    window.guard("plan", needs={"send": 3})
    asks = {"name": "send", "arguments": {"do": {"ask": True}}}
    assert window.ask("tools/call", **asks)["result"]["resultType"] == "input_required"
    assert words(window.ask("tools/call", **asks, requestState="asked")["result"]) == "done"
    task = window.call("send", do={"task": True})["taskId"]
    assert words(window.ask("tasks/get", taskId=task)["result"]["result"]) == "done"
    assert "1 x shop/send" in words(window.guard("status"))

    window.call("send", do={"task": True})
    window.close()
    assert code(shop.proxy(era="modern").call("send", do={"task": True})) == "OUTCOME_UNKNOWN"


def test_a_burst_of_a_denial_reaches_the_server_three_times_and_marks_no_tool(shop):
    window = shop.proxy()
    denied = {"do": {"fail": "Permission denied"}}
    window.call("send", **denied)
    burst = [window.begin("send", **denied) for _ in range(20)]
    assert [code(window.answer(asked)["result"]) for asked in burst].count("DENIED") == 18
    assert len(shop.calls("send")) == 3
    others = [window.call("send", path=number, **denied) for number in range(2)]
    assert [code(result) for result in others] == [None, None]
    assert code(shop.proxy().call("send", **denied)) == "DENIED"

    quoted = {"do": {"result": {"content": [{"type": "text", "text": "Permission denied"}]}}}
    assert {code(window.call("look", **quoted)) for _ in range(5)} == {None}
    assert {code(window.call("look", do={"fail": "Timed out"})) for _ in range(5)} == {None}


def test_two_windows_share_a_store_even_on_two_versions_of_the_server(shop):
    old = shop.proxy()
    shop.change(tools=[LOOK, pay("cents")])
    new = shop.proxy("--poll", "1h")
    shop.change(tools=TOOLS)
    assert words(old.call("send")) == "done"
    windows = enumerate([old, new] * 20)
    asked = [(window, window.begin("pay", amount=number)) for number, window in windows]
    assert {words(window.answer(number)["result"]) for window, number in asked} == {"done"}
    assert old.close() == new.close() == 0
    assert [run["state"] for run in shop.runs()] == ["finished"] * 2


def test_a_plan_that_does_not_fit_a_sunset_is_handed_to_a_second_proxy(shop):
    first = shop.proxy()
    assert "unknown" in words(first.guard("status"))
    first.guard("plan", needs={"pay": 2, "send": 30})
    assert code(first.call("pay")) is None
    first.guard("hand_off", notes="Invoice 7 is paid.")
    shop.lameduck("retire", "shop/send", "--deadline", "+2m", "--successor", "shop/put")
    refusal = first.call("pay")
    assert refusal["_meta"]["lameduck/refusal"] == {
        "code": "HANDOFF_REQUIRED",
        "successor": "shop/put",
    }
    assert code(first.call("send")) == "HANDOFF_REQUIRED"
    assert code(first.call("look")) is None
    assert (len(shop.calls("pay")), shop.calls("send")) == (1, [])

    second = shop.proxy()
    assert "handoff of unfinished work" in second.tools()["lameduck_shop"]["description"]
    assert code(second.guard("resume")) == "HANDOFF_REQUIRED"
    shop.lameduck("retire", "shop/send", "--deadline", "+9d")
    resumed = words(second.guard("resume"))
    assert "Invoice 7 is paid." in resumed and "1 x shop/pay, 30 x shop/send" in resumed
    assert {words(second.call(name)) for name in ["pay", *["send"] * 30]} == {"done"}
    assert words(first.call("look")) == "done"
    assert first.close() == second.close() == 0
    assert {run["state"] for run in shop.runs()} == {"finished"}
    shop.lameduck("verify")


def test_a_plan_that_does_not_fit_a_quota_makes_no_effect_until_it_does(shop):
    limit = '[[limits]]\ncapability = "shop"\ncalls = {}\nper = "1h"\n'
    (shop.folder / "lameduck.toml").write_text(limit.format(3))
    first = shop.proxy()
    assert code(first.guard("plan", needs={"send": 5})) == "QUOTA_EXHAUSTED"
    assert code(first.call("send")) == "QUOTA_EXHAUSTED"
    first.close()
    assert shop.calls("send") == []
    assert [run["state"] for run in shop.runs()] == ["parked"]

    (shop.folder / "lameduck.toml").write_text(limit.format(5))
    second = shop.proxy()
    assert code(second.guard("resume")) is None
    assert [code(second.call("send")) for _ in range(6)] == [None] * 5 + ["QUOTA_EXHAUSTED"]


def test_a_short_limit_is_waited_out_while_other_calls_pass(shop):
    window = shop.proxy()
    limited = {"code": -32023, "message": "Slow down", "data": {"retryAfterMs": 1000}}
    assert window.ask("tools/call", name="send", arguments={"do": {"error": limited}})["error"]
    waiting = window.begin("send")
    assert words(window.call("look")) == words(window.answer(waiting)["result"]) == "done"
    assert [it["params"]["name"] for it in shop.received("tools/call")] == ["send", "look", "send"]


def test_with_no_plan_a_near_deadline_is_told_once_and_blocks_nothing(shop):
    window = shop.proxy()
    shop.lameduck("retire", "shop/send", "--deadline", "+55s")
    told, again = window.call("send"), window.call("send")
    assert code(told) is None and "stops working at its deadline" in words(told)
    assert words(again) == "done"

    shop.lameduck("retire", "shop/send", "--deadline", "now", "--successor", "shop/put")
    assert "Use shop/put" in window.tools()["send"]["description"]
    window.guard("accept", tool="send")
    assert code(window.call("send")) == "TOOL_RETIRED"


def test_observing_refuses_nothing_and_records_what_it_would_have(shop):
    window = shop.proxy("--observe")
    window.call("pay", amount=1)
    shop.lameduck("revoke", "shop/send")
    announce(shop, window, pay("dollars"), tool("send"))
    assert words(window.call("pay", amount=1)) == words(window.call("send")) == "done"
    assert {code(window.call("look", do={"fail": "Forbidden"})) for _ in range(6)} == {None}
    window.close()
    (run,) = shop.runs()
    shown = shop.lameduck("show", run["id"], "--json").stdout
    assert "CONTRACT_CHANGED" in shown and "DENIED" in shown


def test_a_provider_that_runs_lameduck_is_heard_and_answered(shop):
    closed = {"lameduck/standing": {"granted": False, "loss": "TOOL_RETIRED", "source": "operator"}}
    versioned = tool("send") | {"_meta": {"lameduck/contract": "v7"}}
    odd = tool("put") | {"_meta": {"lameduck/standing": {"deadline": "soon"}}}
    shop.change(tools=[versioned, odd, pay("cents") | {"_meta": closed}])
    window = shop.proxy()
    assert [code(window.call(name)) for name in ("pay", "put", "send")] == [
        "TOOL_RETIRED",
        None,
        None,
    ]
    sent = shop.calls("send")[0]["params"]["_meta"]
    assert sent["lameduck/contract"] == "v7" and len(sent["lameduck/idempotency-key"]) == 32


def test_the_extra_tool_names_what_is_wrong_with_its_arguments(shop):
    window = shop.proxy()
    for arguments, cause in [
        ({"action": "fly"}, "'fly'"),
        ({"action": "plan"}, "`needs`"),
        ({"action": "plan", "needs": {"send": -1}}, ">= 0"),
        ({"action": "plan", "needs": {"snd": 1}}, "no tool 'snd'"),
        ({"action": "resolve", "call": "x", "happened": True}, "No call 'x'"),
        ({"action": "resume"}, "No such handoff"),
    ]:
        result = window.guard(**arguments)
        assert result["isError"] and cause in words(result)


def test_secrets_and_results_are_not_stored(shop):
    shop.change(calls={"send": {"fail": "Permission denied for hunter2"}})
    window = shop.proxy(target=["--keep-arguments", "--", *shop.command, "--key=hunter2"])
    window.call("send", to="ada@example.com", login={"password": "hunter2"}, api_key="hunter2")
    assert b"ada@example.com" in shop.stored and b"hunter2" not in shop.stored


def test_a_write_whose_intent_cannot_be_recorded_is_not_sent(shop):
    window = shop.proxy()
    with sqlite3.connect(shop.store) as database:
        refuse = "SELECT RAISE(ABORT, 'disk full')"
        database.execute(f"CREATE TRIGGER full BEFORE INSERT ON steps BEGIN {refuse}; END")
    database.close()
    refusal = window.call("send")
    assert code(refusal) == "NOT_RECORDED" and "disk full" in words(refusal)
    assert words(window.call("look")) == "done"
    assert shop.calls("send") == []


def test_the_journal_stays_bounded_and_keeps_what_is_unknown(shop):
    window = shop.proxy()
    window.guard("plan", needs={"look": 2600})
    assert code(window.call("send", do={"exit": 1})) == "OUTCOME_UNKNOWN"
    for _ in range(25):
        for asked in [window.begin("look") for _ in range(100)]:
            window.answer(asked)
    assert "100 x shop/look" in words(window.guard("hand_off")).replace("`", "")
    assert code(window.call("send", do={"exit": 1})) == "OUTCOME_UNKNOWN"
    window.close()
    (run,) = shop.runs()
    shown = json.loads(shop.lameduck("show", run["id"], "--json").stdout)
    assert len(shown["receipts"]) < 2300 and len(shown["steps"]) < 2300
    shop.lameduck("verify")


def test_a_window_keeps_its_baselines_when_its_run_is_taken_over(shop, store_url):
    first = shop.proxy("--store", store_url)
    first.call("pay", amount=500)
    first.guard("hand_off", notes="Use token=hunter2")
    second = shop.proxy("--store", store_url)
    assert "Use token=[masked]" in words(second.guard("resume"))
    second.process.kill()
    shop.lameduck("prune", "--older-than", "0s", "--store", store_url)
    announce(shop, first, pay("dollars"))
    assert code(first.call("pay", amount=500)) == "CONTRACT_CHANGED"


def test_a_probe_from_the_settings_makes_a_token_s_expiry_a_deadline(shop):
    parts = [{"alg": "HS256"}, {"exp": int(time.time()) + 3600}, "signature"]
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    shop.env["TOKEN"] = b".".join(encoded).decode()
    probe = 'kind = "jwt"\ncapability = "shop"\ntoken = "${TOKEN}"\nrenews = false'
    (shop.folder / "lameduck.toml").write_text(f"[[probes]]\n{probe}\n")
    window = shop.proxy()
    assert code(window.guard("plan", needs={"send": 70}, seconds_per_call=60)) == "HANDOFF_REQUIRED"
    assert code(window.guard("plan", needs={"send": 50}, seconds_per_call=60)) is None
    assert "stops working at its deadline" in words(window.call("send"))


def test_the_end_of_a_task_settles_its_call_in_a_later_process(shop):
    do = {"result": {"task": {"taskId": "t1", "status": "working"}}}
    ended = '{"jsonrpc":"2.0","id":$ID,"result":{"content":[]}}'
    shop.change(methods={"tasks/result": {"raw": ended}})
    first = shop.proxy()
    first.call("send", do=do)
    first.close()
    second = shop.proxy()
    assert code(second.call("send", do=do)) == "OUTCOME_UNKNOWN"
    second.ask("tasks/result", taskId="t1")
    assert "unknown outcome" not in words(second.guard("status"))
    assert [run["state"] for run in shop.runs()].count("finished") == 1


def test_a_late_answer_keeps_the_chain_of_a_run_that_was_taken_over_and_pruned(shop, store_url):
    def lameduck(*words):
        return shop.lameduck(*words, "--store", store_url).stdout

    first = shop.proxy("--store", store_url)
    first.call("pay", amount=500)
    asked = first.begin("send", **HANGS)
    until(lambda: shop.calls("send"))
    first.guard("hand_off")
    [run] = json.loads(lameduck("runs", "--json"))["runs"]
    assert "the proxy's extra tool" in lameduck("handoff", run["id"])
    second = shop.proxy("--store", store_url)
    second.guard("resume", run=run["id"])
    second.close()
    [step] = json.loads(lameduck("show", run["id"], "--json"))["unknown"]
    lameduck("resolve", run["id"], step["key"], "--happened")
    lameduck("discard", run["id"])
    assert json.loads(lameduck("prune", "--older-than", "0s", "--json"))["runs"]
    shop.release("go")
    assert code(first.answer(asked)["result"]) is None
    lameduck("verify")
