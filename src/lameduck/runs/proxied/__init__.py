"""A proxy's run, whose calls have no keys."""
