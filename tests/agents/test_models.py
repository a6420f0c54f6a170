"""Each model is a capability. The run parks only when the framework has none left."""

import pytest

import lameduck
from tests.agents import endpoint
from tests.agents.test_conversations import REFUND, SEND, enter, parks

both_ways = pytest.mark.parametrize("variant", [False, True])


def after_first_turn(model, happen):
    def first(_):
        happen()
        return [SEND]

    model.scripts["Help"] = [first, [REFUND], "Done {n}"]


@pytest.mark.parametrize(
    ("how", "variant"), [("retired", False), ("retired", True), ("gone", True), ("spent", False)]
)
def test_the_fallback_takes_over(guard, agent, model, desk, operator, variant, how, caplog):
    happen = {
        "retired": lambda: operator("retire", "model/old", "--deadline=now"),
        "gone": lambda: model.errors.update(old=endpoint.gone("old")),
        "spent": lambda: model.errors.update(old=endpoint.SPENT),
    }
    after_first_turn(model, happen[how])
    answers = {
        enter(guard, agent(desk.tools, models=["old", "new"], variant=variant)) for _ in range(2)
    }
    assert model.bought() == [("old", 1), ("new", 2), ("new", 3)] and len(answers) == 1
    assert model.told() == [f"sent {desk.sent[0]}", "refunded 7"]
    assert {record.name for record in caplog.records} <= {"lameduck", "openai.agents"}
    with pytest.raises(lameduck.Parked), guard.run("next", {"model/old": 1}):
        pass


@both_ways
def test_the_run_parks_when_no_model_is_left(guard, agent, model, desk, variant):
    gone = {name: endpoint.gone(name) for name in ("old", "new")}
    after_first_turn(model, lambda: model.errors.update(gone))
    for _ in range(2):
        parked = parks(guard, agent(desk.tools, models=["old", "new"], variant=variant))
        assert parked.code == "TOOL_RETIRED" and f"sent {desk.sent[0]}" in str(parked.handoff)
    assert enter(guard, agent(desk.tools, models=["newest"])).startswith("Done")
    assert model.bought() == [("old", 1), ("newest", 2), ("newest", 3)] and len(desk.sent) == 1


def test_a_stream_falls_back_and_parks(guard, agent, model, desk):
    after_first_turn(model, lambda: model.errors.update(old=endpoint.gone("old")))
    with pytest.raises(lameduck.Parked), guard.run("ticket"):
        agent(desk.tools).streamed("Help")
    with guard.run("ticket"):
        assert agent(desk.tools, models=["old", "new"]).streamed("Help")[0].startswith("Don")
    assert len(desk.sent) == 1


def test_an_outage_parks_with_a_time_to_go_on(guard, agent, model, desk):
    after_first_turn(model, lambda: model.errors.update(old=endpoint.DOWN))
    parked = parks(guard, agent(desk.tools))
    assert parked.code == "UNAVAILABLE" and parked.retry_at
    model.errors.clear()
    assert enter(guard, agent(desk.tools)).startswith("Done") and len(desk.sent) == 1


def test_a_bad_request_is_the_frameworks_own_error(guard, agent, model, desk):
    after_first_turn(model, lambda: model.errors.update(old=endpoint.TOO_LONG))
    with pytest.raises(Exception, match="maximum context length") as caught:
        enter(guard, agent(desk.tools))
    assert not isinstance(caught.value, lameduck.Refused)


@pytest.mark.parametrize("how", ["run", "streamed"])
def test_a_short_rate_limit_is_waited_out(guard, agent, model, desk, how):
    after_first_turn(model, lambda: model.errors.update(old=endpoint.LIMITED))
    with guard.run("ticket"):
        assert "".join(getattr(agent(desk.tools), how)("Help")).startswith("Done")
    assert not model.errors and len(model.bought()) == 3
