"""What an operator does to runs, drafts and changes. Each action is one call of `Operator`."""

import json
import re
from collections.abc import Iterator
from itertools import islice

import msgspec
from starlette.responses import Response, StreamingResponse

from lameduck.core.codes import Code
from lameduck.core.drafts.draft import COMPLETE
from lameduck.errors import Refused
from lameduck.web.console.visit import Done, PageRequest, link

_LINES_AT_ONCE = 200


def resolve(visit: PageRequest) -> Done:
    run, key = visit.name("run"), visit.name("key")
    happened = _resolve(visit, run, key)
    follows = visit.operator.run(run).once_resolved(happened=happened)
    outcome = "happened" if happened else "did not happen"
    return Done(link("run", id=run), [f"Recorded that {key} {outcome}. {follows}"])


def resolve_draft(visit: PageRequest) -> Done:
    outcome = "happened" if _resolve(visit, visit.name("id"), COMPLETE) else "did not happen"
    return Done(link("draft", id=visit.name("id")), [f"Recorded that the completion {outcome}."])


def _resolve(visit: PageRequest, run: str, key: str) -> bool:
    if (outcome := visit.exact("outcome")) not in ("happened", "did-not-happen"):
        raise ValueError("Say whether it happened.")
    happened, result = outcome == "happened", visit.typed("result")
    if result and not happened:
        raise ValueError("What did not happen has no result. Empty that field, or choose again.")
    try:
        value = msgspec.json.decode(result) if result else None
    except (msgspec.DecodeError, RecursionError) as error:
        advice = 'Text needs its quotes, as in "ch_1".'
        raise ValueError(f"The result is not JSON ({error}). {advice}") from None
    seen = int(sent) if (sent := visit.exact("seen")) else None
    visit.operator.resolve(run, key, happened=happened, result=value, seen=seen)
    return happened


def acknowledge(visit: PageRequest) -> Done:
    name = visit.name("name")
    # The contract of a tool that was removed is empty.
    if not visit.operator.acknowledge(name, new=visit.fields.get("new", "")):
        raise Refused(Code.OUT_OF_DATE, f"That change of {name} was already acknowledged.")
    return Done(link(""), [f"Acknowledged that change of {name}."])


def hand_off(visit: PageRequest) -> Done:
    handoff = visit.operator.handoff(visit.name("id"))
    return Done(link("run", id=handoff.run), ["The run is parked, and its handoff is signed."])


def download_handoff(visit: PageRequest) -> Response:
    run = visit.operator.run(visit.name("id"))
    if run.handoff is None:
        raise Refused(Code.NOT_FOUND, f"Run {run.id!r} has no handoff.")
    handoff = visit.operator.handoff(run.id)
    if visit.exact("as") == "markdown":
        text = handoff.markdown(run.way_on)
        return Response(f"{text}\n", 200, _saved(run.id, "handoff.md"), "text/markdown")
    return Response(handoff.to_json(), 200, _saved(run.id, "handoff.json"), "application/json")


def export(visit: PageRequest) -> Response:
    name = visit.operator.contract(visit.name("name")).name
    drafts = visit.operator.export(name, unmasked=bool(visit.exact("unmasked")))

    def chunks() -> Iterator[str]:
        while some := list(map(msgspec.to_builtins, islice(drafts, _LINES_AT_ONCE))):
            for fields in some:
                del fields["value"]
            yield "".join(f"{json.dumps(fields)}\n" for fields in some)

    return StreamingResponse(chunks(), 200, _saved(name, "drafts.jsonl"), "application/jsonl")


def _saved(name: str, ending: str) -> dict[str, str]:
    plain = re.sub("[^A-Za-z0-9@]+", "-", name)[:80].strip("-") or "run"
    return {"Content-Disposition": f'attachment; filename="{plain}-{ending}"'}
