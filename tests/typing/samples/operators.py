"""What the commands do, from Python."""

from datetime import UTC, datetime
from typing import assert_type

import lameduck

with lameduck.Operator("store.db") as operator:
    assert_type(operator, lameduck.Operator)
    for run in operator.runs(["parked"], needing="crm/*").items:
        assert_type(run.id, str)
        assert_type(operator.handoff(run.id), lameduck.Handoff)
        for step in operator.steps(run.id).items:
            assert_type(step.started, datetime)
            operator.resolve(run.id, step.key, happened=False)

    assert_type(operator.retire("crm.v1", deadline=datetime.now(UTC)).warnings, list[str])
    if leased := operator.revoke("crm.v1", caller="ada").leased:
        assert_type(leased.until, datetime)
    assert_type(operator.restore("crm.v1").changed, bool)
    assert_type(operator.quota("crm.v1", 3, per="1h").calls, int | None)
    assert_type(operator.draft("draft-1"), lameduck.Draft)
    operator.status()
    operator.verify()
    operator.prune(older_than="30d", dry_run=True)
