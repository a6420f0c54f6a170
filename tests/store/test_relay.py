from lameduck.core.steps import Step
from lameduck.store import relay, steps
from lameduck.store.database import Mode


def test_old_steps_are_dropped_if_settled_and_only_those_that_are_done_count(store):
    def body(tx):
        for seq, state in enumerate(["done", "not_done", "failed", "unknown", "started"]):
            step = Step("run:r", state, seq, 1, state, "crm", "send", "write", "", None, "", 0)
            steps.put(tx, step, replace=False)
        spent = steps.tally(tx, "run:r")[1]
        return spent, relay.drop_steps(tx, "run:r", 100), steps.tally(tx, "run:r")[0]

    spent, dropped, left = store.transact(Mode.WRITE, body)
    assert (spent, dropped, left) == ({"crm": 3}, {"crm": 1}, {"unknown": 1, "started": 1})
