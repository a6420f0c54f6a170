"""The HTTP requests of a guarded client: whether each may go, and what its response teaches."""
