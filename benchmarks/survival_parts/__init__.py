"""The parts of ``python -m benchmarks survival``. docs/survival.md gives the method."""
