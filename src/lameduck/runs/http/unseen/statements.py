"""Tells SQL that only reads from the rest, and sees the statements that an ORM makes."""

import re
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

from lameduck.runs.http.unseen import noting

_NO_CODE = re.compile(r"""(?s)'[^'\\]*+'|"[^"]*+"|--[^\n]*+|/\*(?!!).*?(?:\*/|\Z)|%\(\w+\)s""")
_READS = re.compile(
    r"(?is)[\s(]*+(?:select|with\b.*\)\s*+select|show|pragma|set|begin|(?:release )?savepoint)\b"
)
_WRITES = re.compile(r"(?i)\b(?:insert|(?<!for )update|delete|merge|into|next value)\b|;\s*\S")
_CALL = re.compile(r"(\w++)\s*+\(")
_PURE = frozenset(
    """
    select from where and or not in exists as on join using any all values over filter by when then
    else between like union distinct having lateral limit offset array row cast extract coalesce
    nullif ifnull count sum min max avg abs round floor ceil lower upper length trim substr
    substring replace concat left right greatest least now date time datetime strftime date_trunc
    to_char row_number rank dense_rank lag lead array_agg string_agg group_concat json_agg jsonb_agg
    json_extract json_build_object jsonb_build_object unnest varchar char numeric decimal version
    current_schema
    """.split()  # noqa: SIM905
)
"""What may stand before a parenthesis. Any other function may write, as ``nextval`` does."""


def only_reads(sql: object) -> bool:
    if not isinstance(sql, str):
        return False
    code = _NO_CODE.sub(" x ", sql).removeprefix(" x ")
    calls = {name.lower() for name in _CALL.findall(code)}
    return bool(_READS.match(code)) and not _WRITES.search(code) and calls <= _PURE


def _see(sql: object) -> None:
    if (unseen := noting.blank()) and not only_reads(sql):
        noting.note(unseen, "wrote to a database")


def _watch_sqlalchemy() -> None:
    event, orm = import_module("sqlalchemy.event"), import_module("sqlalchemy.orm")
    engine = import_module("sqlalchemy.engine").Engine
    event.listen(engine, "before_cursor_execute", lambda _, __, sql, *___: _see(sql))
    # A row that is only added is written by whoever commits the session later.
    event.listen(orm.Session, "transient_to_pending", lambda *_: _see(None))


def _watch_django() -> None:
    cursor = import_module("django.db.backends.utils").CursorWrapper
    for name in ("execute", "executemany", "callproc"):
        setattr(cursor, name, _executing(getattr(cursor, name)))


def _watch_peewee() -> None:
    database = import_module("peewee").Database
    database.execute_sql = _executing(database.execute_sql)


def _executing(execute: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(execute)
    def executing(owner: object, *args: Any, **kwargs: Any) -> Any:
        _see(args[0] if args else None)
        return execute(owner, *args, **kwargs)

    return executing


ORMS = {"sqlalchemy": _watch_sqlalchemy, "django.db": _watch_django, "peewee": _watch_peewee}
"""By module, what has its statements seen."""
