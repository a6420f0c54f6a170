from lameduck.core.steps import Step
from lameduck.store import relay, steps
from lameduck.store.database import Mode


def test_old_steps_are_dropped_unless_under_way_or_held_and_the_spent_ones_count(store):
    def body(tx):
        states = {state: state for state in ("done", "not_done", "failed", "unknown", "started")}
        for seq, (key, state) in enumerate({**states, "held": "unknown"}.items()):
            step = Step("run:r", key, seq, 1, state, "crm", "send", "write", "", None, "", 0)
            steps.put(tx, step, replace=False)
        relay.hold(tx, "ada", "digest", "run:r", "held", 1, None)
        spent = steps.tally(tx, "run:r")[1]
        return spent, relay.drop_steps(tx, "run:r", 100), steps.tally(tx, "run:r")[0]

    spent, dropped, left = store.transact(Mode.WRITE, body)
    assert (spent, dropped, left) == ({"crm": 4}, {"crm": 2}, {"unknown": 1, "started": 1})
