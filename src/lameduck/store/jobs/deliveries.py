"""Which alerts each channel has been sent. Whoever changes them has locked the channel."""

from typing import NamedTuple

from lameduck.store.database import Tx
from lameduck.store.sql import upsert

_PUT = upsert("deliveries", ["channel", "alert", "owner", "tries", "due"], key=["channel", "alert"])


class Delivery(NamedTuple):
    owner: str | None
    tries: int
    due: int | None
    """None once it is delivered."""


def lock(tx: Tx, channel: str) -> None:
    tx.lock(f"deliveries:{channel}")


def of_channel(tx: Tx, channel: str) -> dict[str, Delivery]:
    rows = tx.all("SELECT alert, owner, tries, due FROM deliveries WHERE channel = ?", channel)
    return {alert: Delivery(*rest) for alert, *rest in rows}


def put(tx: Tx, channel: str, alert: str, delivery: Delivery) -> None:
    tx.do(_PUT, channel, alert, *delivery)


def delete(tx: Tx, channel: str, alert: str) -> None:
    tx.do("DELETE FROM deliveries WHERE channel = ? AND alert = ?", channel, alert)
