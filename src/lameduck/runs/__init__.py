"""A run: its plan, steps, groups and handoffs. `calls` is the interface for adapters."""
