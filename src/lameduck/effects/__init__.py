"""A flow is a generator that yields effects. Two drivers carry them out: sync and async."""
