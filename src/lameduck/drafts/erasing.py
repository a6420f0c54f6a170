"""People's data: listing it, erasing it when they ask, and when it has been kept long enough."""

import logging
import time
from collections import Counter
from functools import partial

from msgspec.structs import replace

from lameduck.capabilities import forgetting
from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.drafts.draft import Draft, Held, Status
from lameduck.core.drafts.reports import Erasure
from lameduck.core.standing import EVERY
from lameduck.drafts import handlers, records
from lameduck.drafts.admitting import LONGEST_WAIT
from lameduck.drafts.provider import Provider, Served, terms_of
from lameduck.effects.flow import CallFunction, Flow, Wait
from lameduck.errors import Refused, StoreError
from lameduck.store import drafts, tallies
from lameduck.store.database import Mode, Tx
from lameduck.store.providers import owners

PAGE = 100
SWEEP_EVERY = 60_000_000
"""Microseconds between a process's looks for drafts that are past their retention."""

_log = logging.getLogger("lameduck")


def drafts_of(provider: Provider, owner: str) -> Flow[list[Draft]]:
    """All of an owner's drafts, of every contract and in any state, the oldest first."""
    return owned_by(provider, owner, masked=False)


def owned_by(provider: Provider, owner: str, *, masked: bool) -> Flow[list[Draft]]:
    def page(tx: Tx, now: int, after: str) -> list[Draft]:
        rows = drafts.several(tx, owners.drafts_of(tx, owner, after, PAGE))
        terms = {name: terms_of(tx, name) for name in {held.contract for held in rows}}
        return [records.view(tx, held, terms[held.contract], now, masked=masked) for held in rows]

    checks.name(owner, "owner")
    found: list[Draft] = []
    while True:
        more = yield from provider._transact(Mode.READ, page, found[-1].id if found else "")
        found += more
        if len(more) < PAGE:
            return found


def erase(provider: Provider, owner: str) -> Flow[Erasure]:
    """Erase an owner's drafts, and their name from all that a provider keeps of its callers.

    A completion that is under way is waited for, unless its handler is what calls this. If this
    is cut short, call it again.
    """
    checks.name(owner, "owner")
    done, give_up = Erasure(), time.monotonic() + LONGEST_WAIT
    page = partial(_erase_page, owner=owner, own=handlers.worked_for())
    while (erased := (yield from provider._transact(Mode.SYNCED, page))) is not None:
        unknown = [draft for draft, status in erased.items() if status is Status.UNKNOWN]
        done = replace(done, drafts=done.drafts + len(erased), unknown=(*done.unknown, *unknown))
        if erased:
            continue
        if time.monotonic() > give_up:
            message = "A draft of this owner is still being completed. Erase again when it ends."
            raise Refused(Code.RUN_BUSY, message)
        yield Wait(0.05)
    if owner != EVERY:
        blanked = yield from provider._transact(
            Mode.SYNCED, lambda tx, now: forgetting.forget_caller(tx, owner, now)
        )
        done = replace(done, receipts=blanked)
    (yield CallFunction(provider._store.compact, (), {})).unwrap()
    return done


def _erase_page(tx: Tx, now: int, owner: str, own: set[str]) -> dict[str, Status] | None:
    """The drafts that it erased, or None if the owner has none left."""
    if not (ids := owners.drafts_of(tx, owner, "", PAGE)):
        return None
    rows = _locked(tx, ids)
    statuses = {held.id: records.status(tx, held) for held in rows}
    idle = [held for held in rows if statuses[held.id] is not Status.COMPLETING or held.id in own]
    _delete(tx, now, idle, "erased")
    return {held.id: statuses[held.id] for held in idle}


def prune(provider: Provider) -> Flow[int]:
    """Erase the drafts that are past their contract's ``retain``, and return how many."""
    erased = 0
    kept = yield from provider._transact(Mode.READ, lambda tx, now: owners.retentions(tx))
    for name in kept:
        while count := (yield from provider._transact(Mode.SYNCED, _prune_page, name)):
            erased += count
    if kept:  # Also for those that new drafts have pushed out.
        (yield CallFunction(provider._store.compact, (), {})).unwrap()
    return erased


def count_due(tx: Tx, now: int) -> int:
    kept = owners.retentions(tx).items()
    return sum(len(owners.unchanged_since(tx, name, now - age, now, 2**62)) for name, age in kept)


def prune_if_due(contract: Served, now: int) -> Flow[None]:
    """New drafts push out the old, a page at a time, so retention needs no scheduler."""
    if now < contract._next_prune:
        return
    contract._next_prune = now + SWEEP_EVERY
    provider = contract._provider
    try:
        for name in (yield from provider._transact(Mode.READ, _with_drafts_due)):
            if (yield from provider._transact(Mode.SYNCED, _prune_page, name)) == PAGE:
                contract._next_prune = now
    except StoreError as error:  # The draft was made, and its owner has to hear so.
        _log.warning("Old drafts could not be erased: %s", error)


def _with_drafts_due(tx: Tx, now: int) -> list[str]:
    """Of every contract, since a retired one gets no new drafts."""
    kept = owners.retentions(tx).items()
    return [name for name, age in kept if owners.unchanged_since(tx, name, now - age, now, 1)]


def _prune_page(tx: Tx, now: int, name: str) -> int:
    if (age := owners.retentions(tx).get(name)) is None:
        return 0
    rows = _locked(tx, owners.unchanged_since(tx, name, now - age, now, PAGE))
    # One may have changed before it was locked.
    old = [held for held in rows if held.updated <= now - age and held.status != Status.COMPLETING]
    _delete(tx, now, old, "pruned")
    tx.leaves_traces |= bool(old) and tx.database.serial
    return len(old)


def _locked(tx: Tx, ids: list[str]) -> list[Held]:
    for draft in ids:
        drafts.lock(tx, draft)
    return drafts.several(tx, ids)


def _delete(tx: Tx, now: int, rows: list[Held], what: str) -> None:
    for name, count in sorted(Counter(held.contract for held in rows).items()):
        records.of_contract(tx, name, "drafts", what, now, drafts=count)
    for held in rows:
        if held.status != Status.COMPLETED:  # It is counted as if it had never been opened.
            moves = drafts.originals(tx, held.id)
            tallies.add(tx, held.contract, "opened", moves[-1][1] if moves else held.created, -1)
        if held.status == Status.REVIEW_REQUIRED:
            tallies.add(tx, held.contract, "review", now, -1)
        owners.delete_draft(tx, held.id)
