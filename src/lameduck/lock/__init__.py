"""`lock` and `check`: the lock file, and the files in which clients list their servers."""
