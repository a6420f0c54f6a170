"""Transactions, written once. SQLite and Postgres differ only by a `Database` and its `Tx`."""
