"""A lifecycle's tools, with no transport: what each mount lists, and what each call answers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from datetime import datetime
from typing import Any
from uuid import UUID

from msgspec import Struct, to_builtins
from msgspec.structs import asdict

from lameduck.core import checks
from lameduck.core.codes import Code
from lameduck.core.drafts import states, tools
from lameduck.core.drafts.draft import Draft, Status
from lameduck.core.drafts.payload import as_json
from lameduck.core.drafts.states import INVALID_REQUEST, NOTHING_HAPPENED, Act
from lameduck.core.drafts.terms import Terms
from lameduck.core.drafts.tools import DRAFT, EXPORT, Name
from lameduck.core.leases import NOT_OFFERED
from lameduck.core.masks import scrubbed
from lameduck.core.standing import Standing
from lameduck.core.times import moment
from lameduck.drafts import completing, discovering, editing, lease_tool
from lameduck.drafts.discovering import Offer
from lameduck.drafts.plain.admitting import seconds_to_wait
from lameduck.drafts.provider import Provider, Served, refused
from lameduck.effects import flow
from lameduck.effects.awaiting import drive
from lameduck.effects.flow import Flow, Result
from lameduck.errors import NothingHappened, Refused, StoreError

Owner = Callable[[Any], str | int | UUID | Awaitable[str | int | UUID | None] | None]
"""Says whose request this is, or None for nobody's."""

_log = logging.getLogger("lameduck")


class NoUsableOwner(ValueError):
    """The application's ``owner=`` is at fault, and nothing was done."""


class OfferedTool(Struct, frozen=True):
    definition: dict[str, Any]
    """Its name, description, inputSchema and annotations."""
    contract: str
    """The digest for a caller to echo."""
    standing: Standing


class ToolRequest(Struct, frozen=True):
    name: str
    owner: str | None
    """From the authenticated request. None if there is nobody."""
    arguments: Any
    contract: object = None
    key: object = None
    lease: Any = None


class Reply(Struct, frozen=True):
    body: dict[str, Any]
    """The draft as JSON or, if ``refused``, the code, message, successor and any first result."""
    refused: bool
    standing: Standing | None = None
    cutoff: datetime | None = None
    wait: int | None = None
    """Seconds until a refused call may be tried again."""


async def owner_of(owner: Owner, request: Any) -> str | None:
    """Ask the application's function, which may block or be async. Raises `NoUsableOwner`."""
    found = (await drive(_ask(owner, request))).unwrap()
    if found in (None, ""):
        return None
    if isinstance(found, str | int | UUID) and not isinstance(found, bool):
        try:
            return checks.name(found if isinstance(found, str) else str(found), "it")
        except ValueError as error:
            why = str(error).partition(":")[0]  # The rest quotes it.
    else:
        why = f"it is of type {type(found).__name__}"
    message = f"owner= must return a user's id as text, an integer or a UUID, or None, but {why}."
    _log.error(message)
    raise NoUsableOwner(message)


def _ask(owner: Owner, request: Any) -> Flow[Result]:
    outcome: Result = yield flow.CallFunction(owner, (request,), {})
    return outcome


class Toolset:
    def __init__(self, life: Provider) -> None:
        if not isinstance(life, Provider):
            raise TypeError(f"Mount a lameduck.Lifecycle or an AsyncLifecycle, not {life!r:.80}")
        self._life = life
        self._running: set[asyncio.Task[Any]] = set()

    async def listing(self, owner: str | None) -> list[OfferedTool]:
        """What is on offer, newest version first."""
        return (await self.overview(owner))[0]

    async def overview(self, owner: str | None) -> tuple[list[OfferedTool], dict[str, Standing]]:
        """The listing, and the standing of each tool that is left out of it as closed."""
        known, served = await drive(discovering.catalogue(self._life, owner)), self._life._served
        return [self._tool(known, *offer) for offer in known.offered(served)], known.closed(served)

    @property
    def has_contracts(self) -> bool:
        return bool(self._life._served)

    def may_have(self, name: str) -> Name | None:
        """The server's other tools are told apart without the store."""
        parsed = tools.parse(name)
        nouns = (served._noun for served in self._life._served.values())
        return parsed if parsed and parsed.noun in nouns else None

    async def find(self, name: str) -> OfferedTool | None:
        """Any tool that answers, listed or not."""
        if (parsed := self.may_have(name)) is None:
            return None
        known = await drive(discovering.catalogue(self._life, None, parsed))
        terms = known.named(parsed)
        return self._tool(known, parsed.verb, terms) if terms else None

    def _served(self, terms: Terms) -> Served:
        return self._life._served.get(terms.name) or discovering.stand_in(self._life, terms)

    def _tool(self, known: Offer, verb: str, terms: Terms) -> OfferedTool:
        form = self._served(terms)._shape
        shut = states.at_gate(Act.OPEN, terms, known.now) if verb == DRAFT else None
        closed = shut and _advice(known, verb, terms, refused(shut))["message"]
        return OfferedTool(
            tools.definition(verb, terms, form.schema, closed),
            tools.digest(tools.name_of(verb, terms), terms.name, form.revision),
            known.standing(verb, terms),
        )

    async def call(self, call: ToolRequest) -> Reply | None:
        """None if the tool is not this lifecycle's. A caller who hangs up does not cut it short."""
        name = self.may_have(call.name)
        if name is None and call.name != lease_tool.NAME:
            return None
        task = asyncio.create_task(drive(self._answer(name, call) if name else self._lease(call)))
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        try:
            return await asyncio.shield(task)
        except StoreError:
            _log.exception("%s could not use the store", call.name)
            message = "The provider's store failed. Ask again, with the same idempotency key."
            code = Code.OUTCOME_UNKNOWN if name else NOT_OFFERED
            return Reply({"code": code, "message": message}, True)

    def _lease(self, call: ToolRequest) -> Flow[Reply | None]:
        try:
            lease = yield from lease_tool.answer(self._life, _owner(call), call.arguments)
        except Refused as refusal:
            known = yield from discovering.catalogue(self._life, None)
            return Reply(
                _advice(known, DRAFT, None, refusal), True, wait=seconds_to_wait(refusal, known.now)
            )
        return Reply(lease, False)

    def _answer(self, name: Name, call: ToolRequest) -> Flow[Reply | None]:
        known = yield from discovering.catalogue(self._life, call.owner, name)
        if (terms := known.named(name)) is None:
            return None
        body, refusal = {}, None
        try:
            body = yield from self._do(name, terms, call)
        except Refused as raised:
            refusal = raised
        if refusal or known.imposed:
            known = yield from discovering.catalogue(self._life, call.owner, name)
            terms = known.terms[terms.name]
        standing = known.standing(name.verb, terms)
        cutoff = None if name.verb == EXPORT or terms.cutoff is None else moment(terms.cutoff)
        if refusal is None:
            return Reply(body, False, standing, cutoff)
        body = _advice(known, name.verb, terms, refusal)
        return Reply(body, True, standing, cutoff, seconds_to_wait(refusal, known.now))

    def _do(self, name: Name, terms: Terms, call: ToolRequest) -> Flow[dict[str, Any]]:
        owner, arguments, lease = _owner(call), call.arguments, call.lease
        key = _name(call.key, "The idempotency key")
        served = self._served(terms)
        if name.verb == EXPORT:
            draft = _arguments(name, terms, arguments)["draft_id"]
            return _shown((yield from editing.export(self._life, owner, draft)))
        yield from self._check_digest(name, served, call.contract)
        if name.verb == DRAFT:
            return _shown(
                (yield from editing.open_draft(served, owner, arguments, key=key, lease=lease))
            )
        arguments = _arguments(name, terms, arguments)
        draft, payload = arguments["draft_id"], arguments.get("payload")
        if name.verb == "resume":
            return _shown((yield from editing.resume(served, owner, draft, lease=lease)))
        seen = _name(arguments.get("revision"), "The revision")
        if name.verb == "complete":
            outcome = yield from completing.complete(served, owner, draft, key, lease, seen)
            return _completed(served, draft, outcome)
        change = editing.update if name.verb == "update" else editing.confirm
        changing = change(served, owner, draft, payload, key=key, lease=lease, revision=seen)
        return _shown((yield from changing))

    def _check_digest(self, name: Name, served: Served, echoed: object) -> Flow[None]:
        """Another release's revision of the same contract will do: they mean the same."""
        if echoed is None or echoed == tools.digest(name, served.name, served._shape.revision):
            return
        revisions = yield from discovering.revisions(self._life, served.name)
        if not any(echoed == tools.digest(name, served.name, one) for one in revisions):
            raise Refused(
                Code.CONTRACT_CHANGED,
                f"This call was planned for another contract than {name} has now, so it was not "
                "made. List the tools again, and call by the new definition.",
            )


def _owner(call: ToolRequest) -> str:
    if call.owner is None:
        raise Refused(Code.DENIED, "Drafts belong to their owners. Sign in, and call again.")
    return call.owner


def _name(given: Any, what: str) -> str | None:
    try:
        return None if given is None else checks.name(given, what)
    except (TypeError, ValueError) as error:
        raise Refused(INVALID_REQUEST, f"{error}.") from None


def _arguments(name: Name, terms: Terms, given: Any) -> Mapping[str, Any]:
    takes, needs = tools.arguments_of(name.verb)
    fits = isinstance(given, Mapping) and set(needs) <= given.keys() <= set(takes)
    if not fits or not isinstance(given["draft_id"], str):
        fault = f"{name} takes {', '.join(takes)}, and draft_id is a string"
        if name.verb == EXPORT:
            raise Refused(INVALID_REQUEST, f"{fault}.")
        raise refused(states.invalid(terms.name, fault))
    arguments: Mapping[str, Any] = given
    return arguments


def _completed(served: Served, draft: str, outcome: Result) -> dict[str, Any]:
    error = outcome.error
    if error is None:
        done = {"id": draft, "contract": served.name, "status": Status.COMPLETED.value}
        return done | {"result": as_json(outcome.value)}
    if not isinstance(error, Exception) or (isinstance(error, Refused) and not outcome.started):
        raise error
    if isinstance(error, NothingHappened):
        why = scrubbed(str(error)).rstrip(".") or "it failed"
        raise Refused(NOTHING_HAPPENED, f"Draft {draft} was not sent ({why}). It is still open.")
    _log.error("Completing draft %s of %s failed", draft, served.name, exc_info=error)
    if not outcome.started:
        raise Refused(NOTHING_HAPPENED, f"Draft {draft} was not sent. It is still open.")
    raise refused(states.unknown(draft))


def _shown(draft: Draft) -> dict[str, Any]:
    fields = asdict(draft) | {"result": as_json(draft.result), "owner": None}
    shown: dict[str, Any] = to_builtins({k: v for k, v in fields.items() if v not in (None, ())})
    return shown


def _told(refusal: Refused) -> dict[str, Any]:
    body: dict[str, Any] = {"code": str(refusal.code), "message": refusal.message}
    if refusal.retry_at:
        body["retry_at"] = to_builtins(refusal.retry_at)
    return body


def refusal_body(refusal: Refused, successor: str | None) -> dict[str, Any]:
    """For an ordinary route or tool."""
    body = _told(refusal)
    if successor:
        body |= {"message": f"{refusal.message} Use {successor} instead.", "successor": successor}
    return body


def _advice(known: Offer, verb: str, terms: Terms | None, refusal: Refused) -> dict[str, Any]:
    """A refusal that speaks of tools, where the lifecycle's own speaks of contracts."""
    body = _told(refusal)
    if terms and refusal.code == states.REVIEW_REQUIRED:
        reading, confirming = tools.name_of("resume", terms), tools.name_of("confirm", terms)
        body["message"] += f" Call {reading}, then {confirming}."
    elif terms and refusal.code == states.DRAFT_CHANGED:
        body["message"] += f" Call {tools.name_of('resume', terms)}."
    elif refusal.code == states.ALREADY_COMPLETED:
        body["result"] = as_json(refusal.result)
    if refusal.successor:
        same = refusal.code == states.CONTRACT_MISMATCH
        body["successor"] = known.tool_of(refusal.successor, verb if same else DRAFT)
        if body["successor"] != refusal.successor:
            body["message"] += f" Its tool is {body['successor']}."
    if terms and refusal.code in (states.EXPIRED, states.CLOSED):
        body["message"] += f" To get a copy, call {tools.name_of(EXPORT, terms)}."
    return body
