"""What lies beside a SQLite store, and the locks on it."""
