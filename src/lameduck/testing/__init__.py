"""For drilling your own agent: a manual clock and scripted faults on a real temporary store."""

from lameduck.testing.clock import ManualClock
from lameduck.testing.drill import Drill
from lameduck.testing.faults import Killed
from lameduck.testing.service import Call

__all__ = ["Call", "Drill", "Killed", "ManualClock"]
