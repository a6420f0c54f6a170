"""Logs, spans and metrics. They hold names, codes and times, and never a message or a value.

OpenTelemetry is used only once the application has set it up. What a transaction did is told
after its commit, outside the store's locks and in the context of whoever asked for it.
"""

import logging
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

from msgspec.structs import asdict

from lameduck.core.evidence import Evidence
from lameduck.core.handoff import Handoff
from lameduck.core.steps import State, Step
from lameduck.core.times import SECOND, micros
from lameduck.core.verdict import Action, Verdict
from lameduck.errors import Refused, StoreError
from lameduck.store import runs, standings
from lameduck.store.database import Mode, Row, Tx
from lameduck.store.store import Store

if TYPE_CHECKING:
    from opentelemetry.metrics import CallbackOptions, Observation

_log = logging.getLogger("lameduck")
_log.addHandler(logging.NullHandler())
_stores: WeakSet[Store] = WeakSet()

_METRICS = "opentelemetry.metrics"
_PROVIDERS = (("opentelemetry.trace", "get_tracer_provider"), (_METRICS, "get_meter_provider"))
_STATES = ("open", "review_required", "unknown", "expired", "completed", "migrated")
_EVENTS = ("opened", "resumed", "rejected", "late", "exported")
_SECONDS = (0.001, 0.01, 0.05, 0.1, 0.5, 1, 5, 10, 30, 60, 300, 1800, 3600, 86400)


class _Instruments:
    """The API hands these over to an SDK that is set up later."""

    def __init__(self) -> None:
        from opentelemetry import context, metrics, trace

        self.context, self.trace, self.tracer = context, trace, trace.get_tracer("lameduck")
        meter = metrics.get_meter("lameduck")
        count, gauge = meter.create_counter, meter.create_observable_gauge
        timer = partial(meter.create_histogram, explicit_bucket_boundaries_advisory=_SECONDS)
        self.verdicts = count("lameduck.verdicts", "{verdict}", "Verdicts, per capability")
        self.losses = count("lameduck.losses", "{loss}", "Capabilities lost, cut or changed")
        self.parkings = count("lameduck.parkings", "{run}", "Times that a run was parked")
        self.steps = timer("lameduck.step.duration", "s", "From a call's verdict to its outcome")
        self.blind = timer("lameduck.loss.detection_time", "s", "Since the last good evidence")
        parked = partial(_observe, runs.count_parked, ("code",))
        gauge("lameduck.runs.parked", [parked], "{run}", "Runs that are parked now")
        drafts = partial(_observe, partial(_counts, _STATES), ("contract", "state"))
        gauge("lameduck.drafts", [drafts], "{draft}", "Drafts in each state now")
        requests = partial(_observe, partial(_counts, _EVENTS), ("contract", "event"))
        gauge("lameduck.draft.events", [requests], "{event}", "Totals since the contract began")


_instruments = cache(_Instruments)


def _otel() -> _Instruments | None:
    """None until an SDK is set up. Many libraries import the API, whose providers do nothing."""
    if "opentelemetry" not in sys.modules:
        return None
    for module, getter in _PROVIDERS:
        provider = getattr(sys.modules.get(module), getter, None)
        if provider and not type(provider()).__module__.startswith(module):
            return _instruments()
    return None


def _named(**facts: object) -> dict[str, Any]:
    return {f"lameduck.{name}": str(fact) for name, fact in facts.items() if fact is not None}


def watch(store: Store) -> None:
    """Count what the store holds whenever metrics are collected."""
    _stores.add(store)
    if _METRICS in sys.modules:
        _instruments()


def _counts(fields: Sequence[str], tx: Tx) -> list[Row]:
    from lameduck.store import contracts, tallies

    now, rows = tx.now(), list[Row]()
    for terms in contracts.every(tx):
        counts = asdict(tallies.counts(tx, terms.name, terms.phase(now)))
        # Each draft is in one state, so that the states can be summed.
        counts["review_required"] = min(counts["review_required"], counts["open"])
        counts["open"] -= counts["review_required"]
        rows += [(terms.name, field, counts[field]) for field in fields]
    return rows


def _observe(
    count: Callable[[Tx], list[Row]], names: Sequence[str], _: "CallbackOptions"
) -> Iterator["Observation"]:
    from opentelemetry.metrics import Observation

    for store in {store.name: store for store in list(_stores)}.values():
        try:
            rows = store.transact(Mode.READ, count)
        except StoreError:
            _log.debug("Counting failed", exc_info=True)
            continue
        for *labels, number in rows:
            about = dict(zip(names, labels, strict=True))
            yield Observation(number, _named(store=store.name, **about))


class Span:
    """A span if the application traces, else nothing. It is the current one inside ``with``."""

    def __init__(self, span: Any = None) -> None:
        self._span = span

    def __enter__(self) -> None:
        if self._span:
            otel = _instruments()
            self._outer = otel.context.get_current()
            otel.context.attach(otel.trace.set_span_in_context(self._span))

    def __exit__(self, *_: object) -> None:
        # Not `detach`, which fails if a run is left in another task than it was entered in.
        if self._span and (otel := _instruments()).trace.get_current_span() is self._span:
            otel.context.attach(self._outer)

    def end(self, *, failed: bool = False, **facts: object) -> None:
        if self._span:
            self._span.set_attributes(_named(**facts))
            if failed:
                self._span.set_status(_instruments().trace.StatusCode.ERROR)
            self._span.end()


NO_SPAN = Span()


def _start(name: str, **facts: object) -> Span:
    if not (otel := _otel()):
        return NO_SPAN
    return Span(otel.tracer.start_span(f"lameduck.{name}", attributes=_named(**facts)))


def entering(run: str) -> Span:
    """A run's span, which is the current one until `left`."""
    span = _start("run", run=run)
    span.__enter__()
    return span


def left(span: Span, state: str, error: BaseException | None) -> None:
    span.__exit__()
    code = error.code if isinstance(error, Refused) else None
    span.end(failed=error is not None, state=state, code=code)


def admitted(run: str, step: Step) -> Span:
    if not _otel():
        return NO_SPAN
    return _start("step", run=run, step=step.key, capability=step.capability, effect=step.effect)


def concluded(span: Span, step: Step) -> None:
    if otel := _otel():
        span.end(failed=step.state != State.DONE, state=step.state)
        seconds = max((step.ended or 0) - step.started, 0) / SECOND
        otel.steps.record(seconds, _named(capability=step.capability, state=step.state))


def judged(tx: Tx, run: str, verdict: Verdict) -> None:
    """A verdict is being acted on."""
    if verdict.action is not Action.PROCEED or _otel() or _log.isEnabledFor(logging.DEBUG):
        tx.on_commit.append(partial(_judged, run, verdict))


def _judged(run: str, verdict: Verdict) -> None:
    answer = {"action": verdict.action, "code": verdict.code}
    if otel := _otel():
        for name, ending in verdict.deprecation.items():
            both = {"deprecation": ending, "downgrade": verdict.downgrade[name]}
            otel.verdicts.add(1, _named(capability=name, **answer, **both))
    if verdict.action is not Action.PROCEED:
        about = {"run": run, "capability": verdict.findings[0].capability, **answer}
        _tell("verdict", logging.INFO, about)
    elif _log.isEnabledFor(logging.DEBUG):
        _write("verdict", logging.DEBUG, {"run": run, **answer})


def changed(tx: Tx, old: Evidence | None, new: Evidence, now: int, answered: int | None) -> None:
    """A standing is being replaced. ``answered`` is when this process last saw a call work."""
    before, after = old.standing if old else None, new.standing
    if after.lost and not (before and before.lost == after.lost):
        code: str = after.lost
    elif after.cut_from is not None and not (before and before.cut_from == after.cut_from):
        code = "QUOTA_CUT"
    elif before and before.contract and after.contract not in (None, before.contract):
        code = "CONTRACT_CHANGED"
    else:
        return
    good = None
    if after.observed and not (before and before.lost):
        seen = micros(before.observed_at) if before and before.observed_at else None
        stored = standings.history(tx, new.capability, new.caller)[0]
        good = max(filter(None, (seen, stored, answered)), default=None)
    seconds = None if good is None else max(now - good, 0) / SECOND
    about = {"capability": new.capability, "code": code, "source": after.kind}
    tx.on_commit.append(partial(_lost, about, seconds))


def _lost(about: dict[str, Any], seconds: float | None) -> None:
    if otel := _otel():
        otel.losses.add(1, _named(**about))
        if seconds is not None:
            otel.blind.record(seconds, _named(**about))
    _tell("loss", logging.WARNING, about | {"detection_time": seconds})


def parking(tx: Tx, handoff: Handoff) -> None:
    """A run that was not parked is being parked."""
    tx.on_commit.append(partial(_parked, handoff))


def _parked(handoff: Handoff) -> None:
    if otel := _otel():
        otel.parkings.add(1, _named(code=handoff.code))
    about = {"run": handoff.run, "code": handoff.code, "successor": handoff.successor}
    retry = handoff.retry_at and handoff.retry_at.isoformat()
    _tell("parked", logging.WARNING, about | {"retry_at": retry})


def _tell(event: str, level: int, facts: dict[str, Any]) -> None:
    _start(event, **facts).end()
    _write(event, level, facts)


def _write(event: str, level: int, facts: dict[str, Any]) -> None:
    known = {name: str(fact) for name, fact in facts.items() if fact is not None}
    text = " ".join(f"{name}={fact!r}" for name, fact in known.items())
    _log.log(level, "%s %s", event, text, extra=_named(event=event, **known))
