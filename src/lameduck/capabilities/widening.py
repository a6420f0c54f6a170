"""Repeated refusals become a loss, by the rules in `core/streaks.py`, at every entry point.

A caller's streaks come with its view, so a call that has none needs no transaction here.
"""

from msgspec.structs import replace

from lameduck.capabilities.access import Access
from lameduck.core import streaks as rules
from lameduck.core.codes import Code
from lameduck.core.receipts import capability_chain
from lameduck.core.standing import Source, Standing
from lameduck.core.streaks import Streak, Subjects
from lameduck.effects.flow import Flow, transact
from lameduck.store import standings, streaks
from lameduck.store.database import Mode, Tx
from lameduck.store.values import arguments


def refused(
    access: Access,
    subjects: Subjects,
    loss: Standing,
    *,
    alone: bool = False,
    names_operation: bool = False,
) -> Flow[tuple[str, Standing] | None]:
    """Count a refusal. Returns the capability and the loss to report, once there is one.

    The refusal is about its call ``alone`` if it quotes an argument or a record. If it
    ``names_operation``, as one about a model does, three of the very same call lose the operation.
    """
    subjects = _as_stored(subjects)

    def count(tx: Tx) -> dict[str, Streak]:
        streaks.lock(tx, access.caller)
        known = streaks.of_caller(tx, access.caller)
        changed = rules.extend(known, subjects, loss, access.clock.now(), alone=alone)
        for subject, streak in changed.items():
            streaks.put(tx, access.caller, subject, streak)
        if len(known) + len(changed) > rules.MOST_KEPT:
            streaks.keep_latest(tx, access.caller)
        _publish(tx, access)
        return changed

    changed = yield from transact(access.store, Mode.WRITE, count)
    return rules.widest_loss(changed, subjects, loss, names_operation=names_operation)


def worked(access: Access, subjects: Subjects) -> Flow[None]:
    """A success ends the streaks of all that the call belongs to."""
    return _end(access, _keys(access, subjects))


def failed(access: Access, subjects: Subjects) -> Flow[None]:
    """An ordinary error shows only that this call is no longer refused."""
    return _end(access, _keys(access, subjects)[:1])


def _as_stored(subjects: Subjects) -> Subjects:
    if subjects.given is None:
        return subjects
    return subjects._replace(call=arguments.protected(subjects.call, subjects.given()), given=None)


def _keys(access: Access, subjects: Subjects) -> tuple[str, str, str]:
    """A call is searched for secrets only if there is a streak that it may belong to."""
    return (_as_stored(subjects) if access.last_view.streaks else subjects).keys


def _end(access: Access, keys: tuple[str, ...]) -> Flow[None]:
    def delete(tx: Tx) -> None:
        streaks.lock(tx, access.caller)
        for key in keys:
            streaks.delete(tx, access.caller, key)
        _publish(tx, access)

    if not access.last_view.streaks.isdisjoint(keys):
        yield from transact(access.store, Mode.WRITE, delete)


def holding(access: Access, subjects: Subjects) -> Flow[Streak | None]:
    """The streak that holds this one call back. Otherwise the call is counted as another try."""
    key = _keys(access, subjects)[0]

    def count(tx: Tx) -> Streak | None:
        streaks.lock(tx, access.caller)
        streak, now = streaks.of_caller(tx, access.caller).get(key), access.clock.now()
        if streak is None or streak.holds(now):
            return streak
        streaks.put(tx, access.caller, key, streak.tried(now))
        return None

    if key not in access.last_view.streaks:
        return None
    return (yield from transact(access.store, Mode.WRITE, count))


def doubt(access: Access, service: str) -> Flow[None]:
    """The credential may be a new one, so let the next call test what the old one met.

    ``service`` ends in ``*``, and stands for all capabilities that it covers.
    """

    def find(tx: Tx) -> list[tuple[str, str]]:
        return sorted(
            (name, one.standing.source)
            for name, found in access.view(tx).by_name.items()
            if name.startswith(service[:-1])
            for one in found
            if one.standing.kind == Source.ANSWER
            and one.standing.lost in (Code.CREDENTIAL_EXPIRED, Code.DENIED, Code.QUOTA_EXHAUSTED)
        )

    def make_due(tx: Tx) -> None:
        for name, source in losses:
            tx.lock(capability_chain(name))
            if loss := standings.get(tx, access.caller, name, source):
                standings.put(tx, replace(loss, retry=access.clock.now()))

    if losses := (yield from transact(access.store, Mode.READ, find)):
        yield from transact(access.store, Mode.WRITE, make_due)


def _publish(tx: Tx, access: Access) -> None:
    standings.revise(tx)
    access.view(tx)
