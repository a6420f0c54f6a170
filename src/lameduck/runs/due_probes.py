"""When a run's probes are due."""

from collections.abc import Collection

from lameduck.capabilities.access import Access
from lameduck.capabilities.probes import Watch
from lameduck.core.evidence import FIRST_BACK_OFF
from lameduck.core.times import SECOND
from lameduck.effects.flow import Flow
from lameduck.runs.admission import Request
from lameduck.runs.session import Session

_GLANCE = 0.2
"""Seconds that entering a run waits for the probes of what it does not need."""


def for_needs(
    session: Session, added: Collection[str] = (), *, everything: bool = False
) -> Flow[None]:
    """Look at what the run needs, or has ``added``. With ``everything``, glance at the rest."""
    probes, entry, now = session.access.probes, session.entry, session.access.clock.now()
    needed = probes.among(added or session.plan.totals)
    due = [w for w in needed if w.name not in entry.probed or w.older_than(w.max_age, now)]
    yield from look(session, due)
    if everything:
        others = [watch for watch in probes.watches.values() if watch not in needed]
        due = [watch for watch in others if watch.older_than(watch.every, now)]
        yield from probes.look(due, entry.loop, _GLANCE)


def before_call(session: Session, request: Request) -> list[Watch]:
    """Those to look at before a call."""
    probes, now, group = session.access.probes, session.access.clock.now(), request.group
    writes = request.effect != "read"
    watches: Collection[Watch] = probes.of(request.capability)
    if group and not group.admitted:
        writes = True
        needs = session.plan.totals if group.needs is None else group.needs
        watches = probes.among([request.capability, *needs, *group.undo])
    if probes.failing and writes and not request.unplanned:
        needed = probes.among(session.plan.totals)
        watches = {*watches, *(watch for watch in needed if watch.name in probes.failing)}
    return [watch for watch in watches if _due(session, watch, writes, now)]


def look(session: Session, due: Collection[Watch]) -> Flow[None]:
    session.entry.probed.update(watch.name for watch in due)
    yield from session.access.probes.look(due, session.entry.loop)


def _due(session: Session, watch: Watch, writes: bool, now: int) -> bool:
    failing = session.access.probes.failing
    strict = writes or (watch.name in failing and session.plan.policy.require_monitoring)
    age = watch.max_age if strict else watch.every
    if watch.saw and not watch.saw.granted:  # Else a real call would be let through to test it.
        age = min(watch.max_age, FIRST_BACK_OFF)
    return watch.name not in session.entry.probed or watch.older_than(age, now)


def aged(access: Access, capability: str, now: int) -> bool:
    """The store may have kept a write waiting for longer than its evidence lasts."""
    for watch in access.probes.of(capability):
        if watch.older_than(SECOND, now) and watch.older_than(watch.max_age, now):
            return True
    return False
