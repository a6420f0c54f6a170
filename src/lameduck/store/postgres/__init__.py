"""The Postgres dialect."""

from lameduck.errors import StoreError

try:
    import psycopg  # noqa: F401
except ImportError:
    raise StoreError(
        "A postgresql:// store needs psycopg. Install it: pip install 'lameduck[postgres]'"
    ) from None

from lameduck.store.postgres.dialect import Postgres

__all__ = ["Postgres"]
