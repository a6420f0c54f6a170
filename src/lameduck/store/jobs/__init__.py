"""The tables by which work goes on by itself, and by which a person is told when it cannot."""
