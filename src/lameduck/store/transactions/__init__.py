"""Getting transactions committed, from threads and from event loops."""
