"""Recording a standing, with the receipts that a change calls for."""

from collections.abc import Iterable

from msgspec.structs import replace

from lameduck import telemetry
from lameduck.core.codes import Code
from lameduck.core.evidence import QUICK_TRIES, Evidence, gist, learn, parts, schedule
from lameduck.core.receipts import Kind, capability_chain
from lameduck.core.standing import EVERY, Source, Standing
from lameduck.core.times import micros
from lameduck.store import receipts, standings
from lameduck.store.database import Tx


def record(
    tx: Tx, caller: str, capability: str, standing: Standing, now: int, answered: int | None = None
) -> None:
    """Replace what the standing's source said before. An unchanged standing leaves no receipt."""
    tx.lock(capability_chain(capability))
    for part in parts(standing):
        old = standings.get(tx, caller, capability, part.source)
        new = learn(old, capability, caller, part, now)
        if old and gist(old.standing) == gist(new.standing):
            standings.put(tx, replace(new, folded=old.folded + 1))
        else:
            standings.put(tx, new)
            _changed(tx, old, new, now)
            telemetry.changed(tx, old, new, now, answered)
        if part.kind == Source.PROBE and part.granted and part.remaining != 0:
            _doubt_answers(tx, new, now, mended=bool(old and not old.standing.granted))


def forget(tx: Tx, evidence: Evidence, now: int, by: str) -> None:
    """Drop what one source said."""
    tx.lock(capability_chain(evidence.capability))
    standings.delete(tx, evidence)
    _changed(tx, evidence, Evidence(evidence.capability, evidence.caller, Standing(source=by)), now)


def overturn(tx: Tx, losses: Iterable[Evidence], now: int) -> None:
    """A call worked, so the observed losses that it was let through no longer hold."""
    for loss in losses:
        tx.lock(capability_chain(loss.capability))
        held = standings.get(tx, loss.caller, loss.capability, loss.standing.source)
        if held is None or held.standing.granted or held.tries > loss.tries:
            continue
        if held.standing.kind == Source.ANSWER:
            forget(tx, held, now, Source.ANSWER)
        else:
            mended = replace(held.standing, granted=True, loss=None, reason=None, retry_at=None)
            record(tx, held.caller, held.capability, mended, now)


def _doubt_answers(tx: Tx, probe: Evidence, now: int, *, mended: bool) -> None:
    """Let one call test a loss that a call met and the probe does not see."""
    loss = standings.get(tx, probe.caller, probe.capability, Source.ANSWER)
    if loss is None or loss.standing.lost == Code.RATE_LIMITED:
        return
    # A server goes on listing its tools whatever has become of the credential behind them.
    lists = probe.standing.source != Source.PROBE or probe.capability.endswith(f"/{EVERY}")
    if mended or (loss.tries < QUICK_TRIES and loss.standing.retry_at is None and not lists):
        standings.put(tx, replace(loss, retry=now))


def _changed(tx: Tx, old: Evidence | None, new: Evidence, now: int) -> None:
    standings.revise(tx)
    standings.mention(tx, new.capability, new.caller)
    chain, before = capability_chain(new.capability), old.standing if old else None
    about = {"caller": new.caller, "source": new.standing.source}
    perceived, effective = gist(before), gist(new.standing)
    if new.standing.kind == Source.PROBE:
        seen = {"saw": effective, "unchanged_before": old.folded if old else 0}
        receipts.append(tx, chain, Kind.MONITORING, now, about | seen)
    if schedule(before) != schedule(new.standing):
        end = {"in_progress": new.standing.withdrawing, "was": schedule(before)}
        receipts.append(tx, chain, Kind.SCHEDULE, now, about | schedule(new.standing) | end)
    if any(
        perceived.get(field) != effective.get(field)
        for field in ("lost", "limit", "per", "cut_from", "contract")
    ):
        delta = {
            "perceived": perceived,
            "effective": effective,
            "reason": new.standing.reason,
            "perceived_at": micros(before.observed_at) if before and before.observed_at else None,
        }
        receipts.append(tx, chain, Kind.DELTA, now, about | delta, signed=True)
    receipts.seal(tx, chain)
