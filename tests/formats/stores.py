"""Copies of the committed stores, and all that a store holds, read without Lameduck."""

import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import psycopg

HERE = Path(__file__).parent

_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = current_schema()"
_POSTGRES_SCHEMA = """
SELECT table_name::text, concat_ws(' ', ordinal_position, column_name, data_type, is_nullable,
    column_default, collation_name) FROM information_schema.columns WHERE table_schema = 'lameduck'
UNION ALL SELECT conrelid::regclass::text, pg_get_constraintdef(oid) FROM pg_constraint
    WHERE connamespace = 'lameduck'::regnamespace
UNION ALL SELECT indexname::text, indexdef FROM pg_indexes WHERE schemaname = 'lameduck'
"""


def new_database(postgres):
    return postgres.new_database(f"format_{os.urandom(4).hex()}")


def copy(written, kind, request, tmp_path):
    if kind == "sqlite":
        return str(shutil.copy(written / "store.sqlite", tmp_path))
    store = new_database(request.getfixturevalue("postgres"))
    with psycopg.connect(store) as connection:
        connection.execute((written / "postgres.sql").read_bytes())
    return store


def on_postgres(store):
    return store.startswith("postgres")


def connect(store):
    if on_postgres(store):
        url, _, schema = store.partition("?schema=")
        options = f"-c search_path={schema or 'lameduck'}"
        return psycopg.connect(url, autocommit=True, options=options)
    return closing(sqlite3.connect(store, isolation_level=None))


def schema(store):
    """Pairs of a table or an index, and a part of its definition."""
    sql = _POSTGRES_SCHEMA if on_postgres(store) else "SELECT name, sql FROM sqlite_master"
    with connect(store) as connection:
        return set(connection.execute(sql).fetchall())


def rows(store):
    sql = _TABLES if on_postgres(store) else "SELECT name FROM sqlite_master WHERE type = 'table'"
    with connect(store) as connection:
        return {
            table: set(connection.execute(f"SELECT * FROM {table}").fetchall())
            for (table,) in connection.execute(sql).fetchall()
            if table != "commits"
        }
