"""The gate alone, for an application that keeps its drafts in tables of its own."""

from lameduck.core.drafts.states import Act
from lameduck.drafts.admitting import gate
from lameduck.drafts.provider import Provider
from lameduck.effects.flow import Flow
from lameduck.errors import Refused
from lameduck.store import contracts, tallies
from lameduck.store.database import Mode, Tx

_COUNTED: dict[Act, tallies.Name] = {
    Act.OPEN: "opened",
    Act.RESUME: "resumed",
    Act.COMPLETE: "completed",
}


def enter(
    provider: Provider, name: str, act: Act, holder: str, owner: str, lease: object
) -> Flow[None]:
    """Ask the gate. Until `leave`, `reconcile` knows that a write it cannot see yet may come."""

    def body(tx: Tx, now: int) -> Refused | None:
        passed = gate(tx, now, name, act, owner, lease)
        if isinstance(passed, Refused):
            return passed
        passed.allowed.charge()
        contracts.add_pass(tx, name, holder)
        return None

    yield from provider._transact(Mode.WRITE, body)


def leave(provider: Provider, name: str, act: Act, holder: str, *, worked: bool) -> Flow[None]:
    def body(tx: Tx, now: int) -> None:
        contracts.drop_pass(tx, name, holder)
        tallies.add(tx, name, _COUNTED[act], now, int(worked))

    yield from provider._transact(Mode.WRITE, body)
