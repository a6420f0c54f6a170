"""Step, group, resume, complete: each written once, as a generator that either driver can run."""
