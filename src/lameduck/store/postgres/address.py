"""What a store's URL says."""

import re
from functools import lru_cache, partial
from hashlib import blake2b
from urllib.parse import unquote

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from lameduck.errors import StoreError

SILENCE = 15
"""Seconds after which each end gives up on a host that has vanished."""

_DEFAULTS: dict[str, str | int] = {
    "connect_timeout": 10,
    "keepalives_idle": SILENCE // 3,
    "keepalives_interval": SILENCE // 3,
    "keepalives_count": 2,
    "tcp_user_timeout": SILENCE * 1000,
}
_SHOWN = ("host=", "port=", "dbname=", "user=", "service=", "sslmode=")
_PARTS = re.compile(r"(\w+://(?:[^@/]*@)?)([^?]*)\??(.*)", re.DOTALL)
_UNREADABLE = (
    "The store's URL cannot be read. Write postgresql://user:password@host:port/database, with"
    " any @ / ? or % in the password percent-encoded, and only libpq's parameters or schema=."
)


class StoreUrl:
    """libpq's URL, with one more parameter: ``schema``, which holds the tables."""

    def __init__(self, url: str) -> None:
        start, place, query = _PARTS.findall(url)[0]
        self.schema, others = "lameduck", []
        for pair in filter(None, query.split("&")):
            if pair.startswith("schema="):
                self.schema = unquote(pair.removeprefix("schema="))
            else:
                others.append(pair)
        try:
            given = conninfo_to_dict(f"{start}{place}?{'&'.join(others)}")
        except (ProgrammingError, UnicodeError):
            # libpq's message quotes the URL.
            raise StoreError(_UNREADABLE) from None
        # An unescaped password spills into the host, the port or the database, which are shown.
        if "@" in place or "password=" in start or re.search(r"[^\d,]", str(given.get("port", ""))):
            raise StoreError(_UNREADABLE)
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,62}", self.schema):
            raise StoreError("A store's schema= is up to 63 of a-z, 0-9 and _, not led by a digit.")
        self.conninfo = make_conninfo("", **{**_DEFAULTS, **given, "client_encoding": "UTF8"})
        shown = [pair for pair in others if pair.startswith(_SHOWN)]
        if self.schema != "lameduck":
            shown.append(f"schema={self.schema}")
        user = re.sub(r":.*@", "@", start.partition("://")[2], flags=re.DOTALL)
        self.name = f"postgresql://{user}{place}?{'&'.join(shown)}".removesuffix("?")
        self.key = partial(_key, self.schema)


@lru_cache(1024)
def _key(schema: str, name: str) -> int:
    """The number of an advisory lock. All the stores in a database share these numbers."""
    return int.from_bytes(blake2b(f"{schema} {name}".encode(), digest_size=8).digest(), signed=True)
