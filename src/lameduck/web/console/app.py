"""The console as an ASGI application: it turns each request into a page."""

import os
import secrets
from collections import OrderedDict
from collections.abc import Callable
from importlib.resources import files
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from lameduck.core.codes import Code
from lameduck.errors import LameduckError, Refused, StoreError
from lameduck.operator.operator import Operator
from lameduck.web.console import actions, pages, retiring
from lameduck.web.console.door import Door
from lameduck.web.console.rendering import render
from lameduck.web.console.visit import Done, PageRequest, Rendering

Handler = Callable[[PageRequest], Rendering | Done | Response]

_GET: dict[str, Handler] = {
    "": pages.overview,
    "runs": pages.runs,
    "run": pages.run,
    "jobs": pages.jobs,
    "report": pages.report,
    "step": pages.step,
    "receipts": pages.receipts,
    "capabilities": pages.capabilities,
    "capability": pages.capability,
    "change": pages.change,
    "contracts": pages.contracts,
    "contract": pages.contract,
    "versions": pages.versions,
    "drafts": pages.drafts,
    "draft": pages.draft,
    "find": pages.find,
    "handoff": actions.download_handoff,
    "retire": retiring.retire_form,
    "preview": retiring.preview,
    "cancel": retiring.cancel_form,
    "revoke": retiring.revoke_form,
    "restore": retiring.restore_form,
}
_POST: dict[str, Handler] = {
    "step": actions.resolve,
    "draft": actions.resolve_draft,
    "handoff": actions.hand_off,
    "acknowledge": actions.acknowledge,
    "retire": retiring.retire,
    "revoke": retiring.revoke,
    "restore": retiring.restore,
    "cancel": retiring.cancel,
    "export": actions.export,
}
_FORM_OF: dict[Handler, Callable[[PageRequest], Rendering]] = {
    actions.resolve: pages.step,
    actions.resolve_draft: pages.draft,
    retiring.preview: retiring.retire_form,
    retiring.retire: retiring.retire_form,
    retiring.revoke: retiring.revoke_form,
    retiring.restore: retiring.restore_form,
    retiring.cancel: retiring.cancel_form,
}
"""Where a refusal is shown, beside what was typed."""
_DECIDED = ("seen", "outcome", "cutoff", "deadline", "successor")
"""The fields that rest on what a form showed, and are asked anew once that has changed."""
_IN_A_FORM = {
    "add --new": "tick “It is new”",
    "say so with --reopen (reopen=True)": "tick “Reopen it”",
    "--remedy export or --remedy migration": "choose a remedy",
}
"""What a refusal says of a command's options, and the same for a form."""
_STATIC = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}
_LARGEST_FORM = 2**20
_MOST_MESSAGES = 100


class Console:
    """``app`` serves it to whoever opens ``/?token=`` with ``token``, on loopback or ``host``."""

    def __init__(self, operator: Operator, host: str = "localhost") -> None:
        self._operator = operator
        self._messages = OrderedDict[str, list[str]]()
        """Kept here, so that a link cannot make the console say anything."""
        root = f"/{secrets.token_urlsafe(9)}/"
        routes = [
            Route("/static/{name}", _static),
            Route(root + "{page:path}", self._serve, methods=["GET", "POST"]),
        ]
        self.app = Door(Starlette(routes=routes), root, host)
        self.token = self.app.token

    async def _serve(self, request: Request) -> Response:
        fields = dict(request.query_params)
        if request.method == "POST":
            fields |= await _form(request)
        said = self._messages.pop(fields.get("done", ""), [])
        page, visit = request.path_params["page"], PageRequest(self._operator, fields)
        handler = (_POST if request.method == "POST" else _GET).get(page, pages.missing)
        answer = await run_in_threadpool(self._answer, handler, visit, said)
        if isinstance(answer, Response):
            return answer
        if not answer.said:
            return RedirectResponse(answer.to, 303)
        self._messages[key := os.urandom(6).hex()] = answer.said
        if len(self._messages) > _MOST_MESSAGES:
            self._messages.popitem(last=False)
        return RedirectResponse(f"{answer.to}{'&' if '?' in answer.to else '?'}done={key}", 303)

    def _answer(self, handler: Handler, visit: PageRequest, said: list[str]) -> Done | Response:
        status, problem = 200, None
        try:
            if any("\0" in value for value in visit.fields.values()):
                visit = PageRequest(visit.operator, {})
                raise ValueError("A field holds a NUL character.")
            answer = handler(visit)
        except (LameduckError, ValueError) as error:
            status, problem = _status(error), _problem(error)
            if isinstance(error, Refused) and error.code == Code.OUT_OF_DATE:
                kept = {name: text for name, text in visit.fields.items() if name not in _DECIDED}
                visit = PageRequest(visit.operator, kept)
            answer = _form_again(handler, visit) or Rendering("error", status=status)
        if not isinstance(answer, Rendering):
            return answer
        frame = {"store": self._operator.store, "fields": visit.fields, "said": said}
        return render(answer.template, frame | {"problem": problem} | answer.values, status)


def _form_again(action: Handler, visit: PageRequest) -> Rendering | None:
    try:
        return _FORM_OF[action](visit) if action in _FORM_OF else None
    except (LameduckError, ValueError):
        return None


def _problem(error: Exception) -> str:
    message: str = getattr(error, "message", str(error))
    for option, field in _IN_A_FORM.items():
        message = message.replace(option, field)
    return message


def _status(error: Exception) -> int:
    if isinstance(error, Refused):
        return 404 if error.code == Code.NOT_FOUND else 409
    return 503 if isinstance(error, StoreError) else 400


async def _form(request: Request) -> dict[str, str]:
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > _LARGEST_FORM:
                raise HTTPException(413, f"A form is at most {_LARGEST_FORM:,} bytes.")
    except ClientDisconnect:
        raise HTTPException(400) from None
    return dict(parse_qsl(body.decode(errors="replace")))


def _static(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _STATIC:
        raise HTTPException(404)
    body = files(__package__).joinpath("static", name).read_bytes()
    return Response(body, media_type=_STATIC[name], headers={"Cache-Control": "max-age=60"})
