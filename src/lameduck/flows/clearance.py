"""A verdict that need not be worked out again.

If nothing limits any of a run's needs, the verdict on a call depends only on the standings and on
whether the evidence is fresh. Most steps are like that.
"""

from typing import TYPE_CHECKING

from msgspec import Struct

from lameduck.core.downgrade import fresh
from lameduck.core.steps import RunState
from lameduck.core.verdict import Verdict
from lameduck.flows.access import View
from lameduck.store.database import Tx

if TYPE_CHECKING:
    from lameduck.flows.session import Session


class Clearance(Struct):
    verdict: Verdict
    view: View
    totals: dict[str, int]


def keep(tx: Tx, session: "Session", capability: str, revision: str, verdict: Verdict) -> None:
    """Remember the verdict on a lone call that has been admitted and booked."""
    view = session.access.view(tx, revision)
    _, volatile, limits = view.of(capability)
    if volatile or limits or session.limited(view):
        return
    if not verdict.findings and not session.policy.require_monitoring:
        session.clearances[capability] = Clearance(verdict, view, session.totals)
        tx.on_rollback.append(session.clearances.clear)


def recall(session: "Session", capability: str, revision: str, now: int) -> Verdict | None:
    kept, access = session.clearances.get(capability), session.access
    if (
        kept
        and kept.view is access.last_view
        and kept.view.revision == revision
        and kept.totals is session.totals
        and not access.failing
        and session.state == RunState.RUNNING
        and fresh(access.histories[capability].answered_by(now), session.policy, now)
    ):
        return kept.verdict
    return None
