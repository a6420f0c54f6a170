"""For drilling your own agent: a manual clock and scripted faults on a real temporary store."""

from lameduck.testing.clock import ManualClock

__all__ = ["ManualClock"]
