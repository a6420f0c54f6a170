"""The three rules that a verdict is made of."""
