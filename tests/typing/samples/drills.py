"""A drill, and the manual clock alone."""

from datetime import datetime
from typing import assert_type

import lameduck
from lameduck.testing import Call, Drill

with Drill() as drill:
    drill.revoke("mail.send", at_call=3)
    drill.cut_quota("mail.send", 1, per="1m", announced=True)
    drill.retire("mail.send", after="10m", successor="mail.v2")
    drill.clock.advance("2h")
    assert_type(drill.guard, lameduck.Guard)
    assert_type(drill.operator, lameduck.Operator)
    assert_type(drill.effects, list[Call])
    assert_type(drill.clock(), datetime)
    drill.guard.watch("mail.send", drill.probe("mail.send"))

lameduck.Guard("store.db", clock=lameduck.testing.ManualClock())
