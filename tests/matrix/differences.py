"""Where an entry point is meant to differ from its row."""

from tests.matrix.entries import ENTRIES


class But:
    """These entry points give other values than the row's, and why."""

    def __init__(self, *names, because, **values):
        assert set(names) <= set(ENTRIES), names
        self.names, self.because, self.values = names, because, values


def intended(row, name):
    """The row as it holds for one entry point."""
    for difference in row.but:
        if name in difference.names:
            row = row._replace(**difference.values)
    return row
