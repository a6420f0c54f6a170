"""A contract as tools, the same for MCP, HTTP and WebMCP."""

import re
from hashlib import sha256
from typing import Any, NamedTuple

from lameduck.core.codes import Code
from lameduck.core.drafts.shape import Schema, rewrite
from lameduck.core.drafts.terms import Phase, Terms, version_of
from lameduck.core.standing import Source, Standing
from lameduck.core.times import moment, show_time

DRAFT, EXPORT = "draft", "export"
VERBS = (DRAFT, "resume", "update", "confirm", "complete")

_NAME = re.compile(rf"({'|'.join(VERBS)})_(.+)_v([1-9][0-9]{{0,8}})|{EXPORT}_(.+)")
_ID = {"type": "string", "description": "The id that the draft was given when it was made."}
_REVISION = {
    "type": "string",
    "description": "The draft's revision as you last saw it. If it has changed, nothing is done.",
}
_SAYS = {
    DRAFT: "Start a new {noun} draft, and get its id. Nothing is sent until {complete} is called.",
    "resume": "Read a draft that was made under {contract}.",
    "update": "Replace all the fields of a draft that was made under {contract}.",
    "confirm": "Accept a draft that was migrated to {contract}, once its owner has reviewed it. "
    "Give a payload only to correct it.",
    "complete": "Send a draft that was made under {contract}. Asking twice sends it once.",
    EXPORT: "Get a copy of any {noun} draft, even one that can no longer be sent.",
}


class Name(NamedTuple):
    verb: str
    noun: str
    version: int | None = None
    """None for export, which outlives every version."""

    def __str__(self) -> str:
        return f"{self.verb}_{self.noun}" + (f"_v{self.version}" if self.version else "")


def parse(name: str) -> Name | None:
    found = _NAME.fullmatch(name) if len(name) <= 128 else None
    if found is None:
        return None
    return Name(EXPORT, found[4]) if found[4] else Name(found[1], found[2], int(found[3]))


def name_of(verb: str, terms: Terms) -> Name:
    return Name(verb, terms.noun, None if verb == EXPORT else version_of(terms.name))


def digest(name: Name, contract: str, revision: str) -> str:
    about = "" if name.verb == EXPORT else f"{contract} {revision}"
    return sha256(f"{name} {about}".encode()).hexdigest()[:32]


def definition(verb: str, terms: Terms, schema: Schema, closed: str | None) -> dict[str, Any]:
    """As MCP lists a tool. ``closed`` is said first, for a model that sees no `_meta`."""
    words = {"noun": terms.noun, "contract": terms.name, "complete": name_of("complete", terms)}
    own = schema.get("description") if verb == DRAFT else None
    return {
        "name": str(name_of(verb, terms)),
        "description": " ".join(filter(None, [closed, own, _SAYS[verb].format(**words)])),
        "inputSchema": schema if verb == DRAFT else _with_id(verb, schema),
        "annotations": {
            "readOnlyHint": verb in ("resume", EXPORT),
            "idempotentHint": verb != DRAFT,
            "destructiveHint": verb in ("update", "confirm", "complete"),
            "openWorldHint": verb == "complete",
        },
    }


def arguments_of(verb: str) -> tuple[list[str], list[str]]:
    """The names that a tool for an existing draft takes, and those that it needs."""
    takes = ["draft_id", "payload"] if verb in ("update", "confirm") else ["draft_id"]
    needs = takes if verb == "update" else ["draft_id"]
    return [*takes, "revision"] if verb in ("update", "confirm", "complete") else takes, needs


def _with_id(verb: str, schema: Schema) -> Schema:
    takes, needs = arguments_of(verb)
    properties: dict[str, Any] = {"draft_id": _ID}
    shared = {}
    if "payload" in takes:
        inner = properties["payload"] = rewrite(schema, _moved_down)
        inner.pop("$id", None)
        shared = {key: inner.pop(key) for key in _AT_THE_ROOT if key in inner}
    if "revision" in takes:
        properties["revision"] = _REVISION
    closed = {"required": needs, "additionalProperties": False}
    return {"type": "object", "properties": properties, **closed, **shared}


_AT_THE_ROOT = ("$defs", "definitions", "$schema")


def _moved_down(node: Schema) -> Schema:
    ref = node.get("$ref")
    if isinstance(ref, str) and re.match(r"#(?:$|/(?!\$defs/|definitions/))", ref):
        return node | {"$ref": f"#/properties/payload{ref[1:]}"}
    return node


def standing(verb: str, terms: Terms, successor: str | None, now: int) -> Standing:
    """What a caller should plan by. A tool for new work ends at the cutoff.

    The others carry no cutoff, since a draft may be finished by a run that never used them before.
    """
    source, phase = Source.PROVIDER.value, terms.phase(now)
    if verb == EXPORT or (terms.deadline is None and phase is not Phase.CLOSED):
        return Standing(source=source)
    after = None if verb == DRAFT else f"its drafts can be kept with {name_of(EXPORT, terms)}"
    if phase is Phase.CLOSED:
        since = f"closed as unsafe at {show_time(terms.closed or now)}"
        reason = "; ".join(filter(None, [since, terms.reason, after]))
        return Standing(source=source, granted=False, reason=reason, successor=successor)
    assert terms.cutoff is not None and terms.deadline is not None
    end, passed = (terms.cutoff, terms.passed) if verb == DRAFT else (terms.deadline, phase.over)
    end = min(end, now) if passed else end
    return Standing(
        source=source,
        deprecated=True,
        cutoff=moment(end) if verb == DRAFT else None,
        deadline=moment(end),
        loss=Code.DEPRECATED if verb == DRAFT else None,
        reason=after and f"after that, {after}",
        successor=successor,
    )
