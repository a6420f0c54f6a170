"""What an entry leaves for the next: the error that ended it, and its moves to successors."""

from lameduck.store.database import Tx
from lameduck.store.sql import insert, upsert

_PUT_ERROR = upsert("run_errors", ["run", "error"], key=["run"])
_PUT_SUCCESSION = insert("successions", ["run", "capability", "successor"])


def error(tx: Tx, run: str) -> str | None:
    text: str | None = tx.value("SELECT error FROM run_errors WHERE run = ?", run)
    return text


def put_error(tx: Tx, run: str, text: str | None) -> None:
    if text is None:
        tx.do("DELETE FROM run_errors WHERE run = ?", run)
    else:
        tx.do(_PUT_ERROR, run, text)


def successions(tx: Tx, run: str) -> dict[str, str]:
    return dict(tx.all("SELECT capability, successor FROM successions WHERE run = ?", run))


def put_succession(tx: Tx, run: str, capability: str, successor: str) -> None:
    tx.do(_PUT_SUCCESSION, run, capability, successor)
