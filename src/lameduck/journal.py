"""Commit the intent, call, commit the outcome: for a run's steps and for a draft's completion."""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.masks import scrubbed, without
from lameduck.core.outcomes import Outcome
from lameduck.core.receipts import Kind, new_sha256, run_chain
from lameduck.core.secrets.known import KnownSecrets
from lameduck.core.steps import TRANSITIONS, UNDO, UNDONE_BY, UNSETTLED, State, Step
from lameduck.effects.flow import Result
from lameduck.errors import NothingHappened, Refused
from lameduck.store import receipts, runs, steps
from lameduck.store.database import Tx
from lameduck.store.values import codec, results

_INTENT, _OUTCOME = Kind.INTENT.value, Kind.OUTCOME.value
_UNTIL_KNOWN = codec.UNTIL_KNOWN


def intend(tx: Tx, step: Step, *, used: bool, **more: Any) -> None:
    """Record that a call is about to be made. ``used`` says that its key has a row already."""
    facts = _call(step)
    facts.update(more)
    step.seq = receipts.append(tx, step.chain, _INTENT, step.started, facts, unique=True)
    steps.put(tx, step, replace=used)
    if step.key.startswith(UNDO):
        steps.set_state(tx, step.chain, step.key.removeprefix(UNDO), State.UNDOING)
    elif used:
        steps.delete(tx, step.chain, UNDO + step.key)


def conclude(tx: Tx, step: Step, now: int, by: str = "call") -> int:
    """Record the state, result and error that ``step`` holds. Returns the receipt's number."""
    facts = {"key": step.key, "intent": step.seq, "state": step.state, "by": by}
    if step.result is not None:
        facts["result"] = payload_digest(step, step.result)
    if step.arguments == b"" or (step.arguments or b"").startswith(_UNTIL_KNOWN):
        facts |= _let_go(tx, step)
    seq = receipts.append(tx, step.chain, _OUTCOME, now, facts, unique=by == "call")
    steps.settle(tx, step)
    if step.key.startswith(UNDO) and (state := UNDONE_BY.get(State(step.state))):
        steps.set_state(tx, step.chain, step.key.removeprefix(UNDO), state)
    return seq


def _let_go(tx: Tx, step: Step) -> dict[str, Any]:
    """Drop arguments that were only kept until the outcome is known. Returns facts for `verify`."""
    body = steps.payload(tx, step, "arguments") or b""
    if not body.startswith(_UNTIL_KNOWN):
        return {}
    if step.state not in UNSETTLED:
        steps.replace_arguments(tx, step, None)
        was_readable = not body.startswith(_UNTIL_KNOWN + b'"')
        tx.leaves_traces |= was_readable and tx.database.serial
        return {"kept": None}
    # Whoever settles it may be another user or on another host, and lack this one's key.
    body = codec.readable_until_known(body)
    steps.replace_arguments(tx, step, body)
    return {"kept": payload_digest(step, body)}


def conclude_read(tx: Tx, step: Step, now: int, *, used: bool) -> None:
    """A read needs no intent, so one receipt holds the call and its outcome."""
    facts = _call(step)
    facts["state"] = step.state
    if step.result is not None:
        facts["result"] = payload_digest(step, step.result)
    step.seq = receipts.append(tx, step.chain, _OUTCOME, now, facts, unique=True)
    steps.put(tx, step, replace=used)


def outcome_of(result: Result) -> Outcome:
    """What the end of a function shows, if nothing else is known."""
    if result.error is None:
        return Outcome.WORKED
    if not result.started or isinstance(result.error, NothingHappened):
        return Outcome.REFUSED
    return Outcome.FAILED if isinstance(result.error, Exception) else Outcome.CANCELLED


def keep_result(step: Step, value: Any, known: KnownSecrets | None = None) -> None:
    """A result that cannot be stored does not erase the fact that it happened."""
    try:
        body, names = codec.dump(value, results.WRITER), f"{step.key} {step.tool}".lower()
        has_sign = codec.may_hold_secret(body) or results.BYTES in body
        if has_sign or (known and known.written) or results.TELLING.search(names):
            body = results.protected(body, known, step.key, step.tool)
        step.result, step.error = body, None
    except Exception as error:
        why = str(error) if isinstance(error, codec.Unstorable) else type(error).__name__
        step.result, step.error = None, scrubbed(why)


def keep_error(step: Step, error: BaseException, secrets: Iterable[str] = ()) -> None:
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    step.result, step.error = None, scrubbed(without(text, secrets))


def still_open(owner: str | None, step: Step, shared: bool) -> bool:
    """Else the answer is late: the chain may have been sealed, and nobody would seal it again."""
    return owner == step.owner or (shared and owner is not None)


def conclude_again(tx: Tx, step: Step, shared: bool, after: Callable[[Tx], object] | None) -> None:
    """Write an outcome that the database lost in a crash. A shared run replays no reads."""
    tx.lock(step.chain)
    held, now = steps.get(tx, step.chain, step.key), step.ended or 0
    run = step.chain.removeprefix(run_chain(""))
    is_same_try = held is not None and (held.seq, held.owner) == (step.seq, step.owner)
    if step.effect == "read":
        owner = None if shared else runs.owner(tx, run)
        if owner == step.owner and (held is None or held.seq < step.seq):
            conclude_read(tx, step, now, used=held is not None)
    elif held and is_same_try and held.state in UNSETTLED and held.state != step.state:
        conclude(tx, step, now)
        if not still_open(runs.owner(tx, run), step, shared):
            receipts.seal(tx, step.chain)
        if after:
            after(tx)


def abandon(tx: Tx, chain: str, now: int, *, dead_only: bool = False) -> list[Step]:
    """Intents that will get no outcome from their owner become unknown."""
    tx.lock(chain)
    lost = steps.in_state(tx, chain, State.STARTED)
    if dead_only:
        lost = [step for step in lost if not tx.alive(step.owner)]
    for step in lost:
        step.state, step.error = State.UNKNOWN.value, "Its owner stopped before the answer came."
        conclude(tx, step, now, by="recovery")
    if lost:
        receipts.append(tx, chain, Kind.IN_FLIGHT, now, manifest(lost, "unknown"))
    return lost


def manifest(calls: list[Step], becomes: str) -> dict[str, Any]:
    return {"calls": [about(step) | {"result": becomes} for step in calls]}


def resolve(tx: Tx, chain: str, key: str, happened: bool, value: Any, now: int, by: str) -> Step:
    """Settle an unknown step, or supply a result that could not be stored or cannot be read."""
    tx.lock(chain)
    step = steps.get(tx, chain, key)
    if step is None:
        raise Refused(Code.NOT_FOUND, f"There is no step {key!r} in {chain}.")
    if step.state == State.STARTED and tx.alive(step.owner):
        raise Refused(Code.RUN_BUSY, f"Step {key!r} is still under way. Wait for its answer.")
    state = State.DONE if happened else State.NOT_DONE
    body = steps.payload(tx, step, "result")
    has_result = body is not None and not results.is_locked(body)
    final = step.state == State.DONE and (has_result or not happened)
    final = final or step.state in (State.UNDOING, State.FAILED)
    if final or state not in TRANSITIONS[State(step.state)]:
        raise Refused(
            Code.STEP_MISMATCH, f"Step {key!r} is {step.state.replace('_', ' ')}, not unknown."
        )
    step = replace(step, state=state.value, result=None, ended=step.ended or now)
    if happened:
        keep_result(step, value)
    conclude(tx, step, now, by)
    return step


def void(tx: Tx, step: Step, now: int) -> None:
    """A read or a refused call in an undone group runs afresh, as a new attempt."""
    tx.lock(step.chain)
    step = replace(step, state=State.NOT_DONE.value, attempt=step.attempt + 1, result=None)
    step.arguments = steps.payload(tx, step, "arguments")
    steps.put(tx, step, replace=True)
    conclude(tx, step, now, by="undo")


def payload_digest(step: Step, payload: bytes) -> str:
    """Salted by the step's intent, and checked by `verify` for as long as the payload is kept."""
    digest = new_sha256()
    digest.update(step.digest.encode())
    digest.update(payload)
    return digest.hexdigest()[:32]


def _call(step: Step) -> dict[str, Any]:
    facts = about(step)
    if step.arguments is not None:
        facts["kept"] = payload_digest(step, step.arguments)
    return facts


def about(step: Step) -> dict[str, Any]:
    return {
        "key": step.key,
        "attempt": step.attempt,
        "capability": step.capability,
        "tool": step.tool,
        "effect": step.effect,
        "owner": step.owner,
        "arguments": payload_digest(step, b""),
    }
