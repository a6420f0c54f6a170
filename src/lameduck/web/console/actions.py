"""What an operator does, and the forms for it. Each action is one call of the operator API."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import cast

import msgspec
from starlette.responses import Response, StreamingResponse

from lameduck.core.codes import Code
from lameduck.core.drafts.draft import COMPLETE, Status
from lameduck.core.drafts.terms import Remedy
from lameduck.core.times import parse_time
from lameduck.errors import Refused
from lameduck.operator.operator import Retirement
from lameduck.operator.run_views import UNFINISHED
from lameduck.web.console.rendering import now
from lameduck.web.console.visit import ROWS, Done, PageRequest, Rendering, link

_LINES_AT_ONCE = 200


def resolve(visit: PageRequest) -> Done:
    run, key = visit.name("run"), visit.name("key")
    if _resolve(visit, run, key):
        said = f"Recorded that {key} happened. Entering the run again replays its result."
    else:
        said = f"Recorded that {key} did not happen. Entering the run again makes the call again."
    return Done(link("run", id=run), [said])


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
    visit.operator.resolve(run, key, happened=happened, result=value)
    return happened


def retire_form(visit: PageRequest) -> Rendering:
    name, operator = visit.exact("name"), visit.operator
    contract = operator.contract(name) if name and operator.is_contract(name) else None
    return Rendering("retire", name=name, contract=contract)


def preview(visit: PageRequest) -> Rendering:
    planned = _retire(visit, dry_run=True)
    # What is confirmed is the time that was shown, however long the operator reads.
    exact = {"name": planned.name, "deadline": planned.deadline.isoformat()}
    if (visit.typed("cutoff") or "").startswith("+"):
        exact["cutoff"] = planned.cutoff.isoformat()
    if (visit.typed("deadline") or "").lower() == "now":
        del exact["deadline"]
    waiting = [Status.OPEN, Status.REVIEW_REQUIRED]
    drafts = planned.window and visit.operator.drafts(planned.name, status=waiting, limit=10)
    return Rendering("preview", planned=planned, drafts=drafts, confirmed={**visit.fields, **exact})


def retire(visit: PageRequest) -> Done:
    done = _retire(visit, dry_run=False)
    return Done(_page_of(visit, done.name), [f"Set the end of {done.name}.", *done.warnings])


def _retire(visit: PageRequest, *, dry_run: bool) -> Retirement:
    name, operator = visit.exact("name") or visit.typed("other") or "", visit.operator
    contract = operator.is_contract(name)
    at = operator.now() if contract else now()
    cutoff, deadline = (visit.typed(field) for field in ("cutoff", "deadline"))
    if not deadline and not contract:
        raise ValueError(f"Give {name} a deadline.")
    return operator.retire(
        name,
        cutoff=parse_time(cutoff, at) if cutoff else None,
        deadline=parse_time(deadline, at) if deadline else None,
        successor=visit.typed("successor"),
        new=bool(visit.exact("new")),
        remedy=cast(Remedy | None, visit.exact("remedy")),
        reopen=bool(visit.exact("reopen")),
        dry_run=dry_run,
    )


def revoke_form(visit: PageRequest) -> Rendering:
    return _about(visit, "revoke")


def revoke(visit: PageRequest) -> Done:
    done = visit.operator.revoke(
        visit.name("name"),
        caller=visit.typed("caller"),
        reason=visit.typed("reason"),
        unsafe=bool(visit.exact("unsafe")),
    )
    if done.contract:
        said = [f"Closed {done.name} as unsafe. Its drafts can be exported or migrated."]
    else:
        said = [f"Revoked {done.name} for {done.caller or 'every caller'}."]
    if done.leased:
        said.append("Open leases are honoured until they end.")
    return Done(_page_of(visit, done.name), said)


def restore_form(visit: PageRequest) -> Rendering:
    return _about(visit, "restore")


def restore(visit: PageRequest) -> Done:
    done = visit.operator.restore(visit.name("name"), caller=visit.typed("caller"))
    said = [f"Restored {done.name}." if done.changed else "There was nothing to lift."]
    if still := sorted({one.capability for one in done.still}):
        said.append(f"Limits still stand under: {', '.join(still)}.")
    return Done(_page_of(visit, done.name), said)


def _about(visit: PageRequest, template: str) -> Rendering:
    name, operator = visit.name("name"), visit.operator
    contract = operator.contract(name) if operator.is_contract(name) else None
    return Rendering(
        template,
        name=name,
        contract=contract,
        standings=operator.standings(name) if contract else operator.capability(name).standings,
        affected=operator.runs(UNFINISHED, needing=name, limit=ROWS),
        leased=operator.leased(name),
    )


def _page_of(visit: PageRequest, name: str) -> str:
    return link("contract" if visit.operator.is_contract(name) else "capability", name=name)


def hand_off(visit: PageRequest) -> Done:
    handoff = visit.operator.handoff(visit.name("id"))
    return Done(link("run", id=handoff.run), ["The run is parked, and its handoff is signed."])


def download_handoff(visit: PageRequest) -> Response:
    run = visit.operator.run(visit.name("id"))
    if run.handoff is None:
        raise Refused(Code.NOT_FOUND, f"Run {run.id!r} has no handoff.")
    if visit.exact("as") == "markdown":
        text = run.handoff.markdown(run.way_on)
        return Response(f"{text}\n", 200, _saved(run.id, "handoff.md"), "text/markdown")
    return Response(run.handoff.to_json(), 200, _saved(run.id, "handoff.json"), "application/json")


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
