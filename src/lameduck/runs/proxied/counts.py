"""Refusals, losses and restarts, as `lameduck report` counts them."""

from lameduck.core.codes import LOSSES, Code
from lameduck.core.drafts.states import ALREADY_COMPLETED
from lameduck.core.receipts import Kind
from lameduck.effects.flow import include
from lameduck.runs.proxied import lifetime
from lameduck.runs.proxied.lifetime import ProxiedRun
from lameduck.store import receipts, relay
from lameduck.store.database import Tx


def loss(tx: Tx, run: ProxiedRun, capability: str, now: int) -> None:
    """Once, until a call to it works again."""
    if (once := ("lost", capability)) not in run.session.entry.noted:
        include(tx, run.session.entry.noted, once)
        relay.count(tx, run.server, run.caller, now, "losses")


def refused(tx: Tx, run: ProxiedRun, capability: str, code: str, counted: bool = False) -> None:
    """Record a refusal. A ``counted`` call was sent, and has been finished."""
    session, now = run.session, run.access.clock.now()
    session.fence(tx)
    facts = {"action": "refused", "capability": capability, "code": code}
    if receipts.append(tx, session.chain, Kind.HANDLING, now, facts) % lifetime.TRIM_EVERY == 0:
        lifetime.trim(tx, session, now)
    relay.count(tx, run.server, run.caller, now, "refused")
    if not counted:
        relay.count(tx, run.server, run.caller, now, "calls")
    if code in (ALREADY_COMPLETED, Code.OUTCOME_UNKNOWN):
        relay.count(tx, run.server, run.caller, now, "repeats_prevented")
    elif code in LOSSES and code != Code.CONTRACT_CHANGED:
        loss(tx, run, capability, now)


def restarted(tx: Tx, run: ProxiedRun) -> None:
    relay.count(tx, run.server, run.caller, run.access.clock.now(), "restarts")
