"""Baselines: the contracts that a run's model or program is planning by.

The proxy and the client both judge a call against these. A ``holder`` is whoever remembers them: a
run, or one process of a proxy. Whoever changes one has locked the run's chain.
"""

from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from lameduck.core.contracts import Change, compare_call
from lameduck.core.mcp.proxied import Baseline
from lameduck.store import relay
from lameduck.store.database import Tx

Definition = Mapping[str, Any]


def of(tx: Tx, holder: str, capability: str) -> Baseline:
    return relay.baselines(tx, holder).get(capability, Baseline())


def believed(tx: Tx, baseline: Baseline) -> list[Definition]:
    return [old for contract in baseline.believed if (old := relay.definition(tx, contract))]


def changes(
    tx: Tx,
    baseline: Baseline,
    today: Definition,
    arguments: Mapping[str, Any],
) -> list[Change]:
    """What makes a call mean something else today than under the contracts that are believed."""
    served = relay.definition(tx, baseline.served) if baseline.served else None
    # A client checks a result against the schema that it was last served, whatever its model
    # believes. One that was served none by us has listed the tools itself.
    output = (served or today).get("outputSchema")
    found: list[Change] = []
    for old in believed(tx, baseline):
        compared = compare_call({**old, "outputSchema": output}, today, arguments)
        found += [change for change in compared if change not in found]
    return found


def serve(tx: Tx, holder: str, served: Mapping[str, tuple[str, Definition]]) -> None:
    """Note the contract and definition that a client is given for each capability."""
    known = relay.baselines(tx, holder)
    for capability, (contract, definition) in served.items():
        baseline = known.get(capability, Baseline())
        if baseline.served != contract:
            _put(tx, holder, capability, replace(baseline, served=contract), contract, definition)


def begin(
    tx: Tx, holder: str, capability: str, contract: str, definition: Definition, *, chosen: bool
) -> Baseline:
    """Plan by a contract from now on, if it was ``chosen`` or the holder has none yet."""
    baseline = of(tx, holder, capability)
    if chosen or not baseline.began:
        baseline = Baseline(began=contract)
        _put(tx, holder, capability, baseline, contract, definition)
    return baseline


def called(tx: Tx, holder: str, capability: str, contract: str, definition: Definition) -> None:
    moved = of(tx, holder, capability).after_call(contract)
    _put(tx, holder, capability, moved, contract, definition)


def told(tx: Tx, holder: str, capability: str, contract: str) -> None:
    """A refusal has explained this contract to the model."""
    relay.put_baseline(tx, holder, capability, replace(of(tx, holder, capability), told=contract))


def accept(tx: Tx, holder: str, capability: str, contract: str, definition: Definition) -> bool:
    """Accept today's contract, unless it changed again since it was explained."""
    if of(tx, holder, capability).told not in (None, contract):
        return False
    accepted = Baseline(served=contract, began=contract, called=contract)
    _put(tx, holder, capability, accepted, contract, definition)
    return True


def _put(
    tx: Tx, holder: str, capability: str, baseline: Baseline, contract: str, definition: Definition
) -> None:
    relay.put_definition(tx, contract, definition)
    relay.put_baseline(tx, holder, capability, baseline)
