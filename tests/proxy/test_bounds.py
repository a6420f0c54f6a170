"""What the proxy remembers of calls that fail is bounded."""

from contextlib import closing

from lameduck.core.mcp.proxied import KEPT_DENIALS, Denial
from lameduck.store import relay
from lameduck.store.database import Mode
from lameduck.store.store import Store


def test_only_the_latest_denials_are_kept(store_url):
    def deny(tx):
        relay.put_denial(tx, "bob", "old", Denial(1, 0, "forbidden"))
        for number in range(KEPT_DENIALS + 50):
            relay.put_denial(tx, "ada", str(number), Denial(1, number, "forbidden"))
        relay.forget_lapsed(tx, "ada", 0)
        return tx.all("SELECT caller, count(*), min(until) FROM relay_denials GROUP BY caller")

    with closing(Store(store_url, create=True)) as store:
        assert sorted(store.transact(Mode.WRITE, deny)) == [
            ("ada", KEPT_DENIALS, 50),
            ("bob", 1, 0),
        ]
