"""What an answer to ``tools/call`` shows, for the proxy and the client alike."""

import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.contracts import compare_call, effect_of
from lameduck.core.mcp import broken_rules, later_requests, lost_results, names
from lameduck.core.mcp.answers import (
    REFUSAL,
    Json,
    error_text,
    may_be_a_report,
    member,
    suspect_text,
)
from lameduck.core.mcp.plain_errors import is_whole_error
from lameduck.core.outcomes import Outcome
from lameduck.core.responses import Kind, Reading, Rule, Scope, times
from lameduck.core.responses.outcomes import outcome_of
from lameduck.core.responses.reading import LOSSES
from lameduck.core.responses.text import arguments as own
from lameduck.core.responses.text import parts, signs
from lameduck.core.responses.text.read import PASSED_ON, UNKNOWN, read_text

RATE_LIMITED = -32023
_LOST_FURTHER_ON = (-32000, -32001)
_WORKED = Reading(Kind.OK)
_LOST = Reading(Kind.TRANSIENT, reason="the answer was lost")
_LIMITED = Reading(Kind.RATE_LIMITED, Scope.OPERATION, refused=True, reason="error -32023")
_OWN_ACCOUNT = re.compile(r"token|api.?key|credential|credit|quota|plan\b|scope", re.IGNORECASE)
_COULD_NOT_READ = re.compile(
    r"(?:error|failed to|unable to) (?:read|get|fetch|retriev|download|scrap)", re.IGNORECASE
)
_OF_REFUSAL = {
    Code.RATE_LIMITED: Kind.RATE_LIMITED,
    Code.QUOTA_EXHAUSTED: Kind.QUOTA_EXHAUSTED,
    Code.CREDENTIAL_EXPIRED: Kind.CREDENTIAL_EXPIRED,
    Code.DENIED: Kind.DENIED,
    Code.TOOL_RETIRED: Kind.RETIRED,
    Code.TOOL_WITHDRAWN: Kind.RETIRED,
}


class ToolAnswer(NamedTuple):
    reading: Reading
    plain: bool = False
    """It is an error by its text only, and so may be content after all."""
    alone: bool = False
    """It quotes one of the call's arguments, and so says nothing of other calls."""
    stated: bool = False
    """It is the refusal of a server that runs Lameduck, which keeps its own standings."""
    after_write: bool = False
    """What was refused is a request about the record that the call had made."""

    @property
    def outcome(self) -> Outcome:
        return Outcome.LOST if self.after_write else outcome_of(self.reading)


WORKED = ToolAnswer(_WORKED)


def read_answer(answer: Json, *, now: datetime, rules: Iterable[Rule] = ()) -> Reading:
    """Say what a JSON-RPC answer to ``tools/call`` shows about the capability behind it.

    Your `rules` are tried before the built-in ones. Whatever is malformed in it is ignored.
    """
    if not isinstance(answer, dict):
        raise TypeError(f"Pass the JSON-RPC answer as a dict, not {type(answer).__name__}.")
    if now.utcoffset() is None:
        raise ValueError("now has no time zone. Pass an aware datetime: datetime.now(UTC).")
    return read_call(answer, now=now, rules=rules).reading


def read_call(
    answer: Json,
    *,
    now: datetime,
    rules: Iterable[Rule] = (),
    tool: Mapping[str, Any] | None = None,
    arguments: Mapping[str, Any] | None = None,
    seconds: float = 0,
) -> ToolAnswer:
    """`read_answer`, knowing the call and how long it took. ``answer`` is empty if none came."""
    result = member(answer, "result")
    if not answer:
        return ToolAnswer(_LOST)
    if "code" in (refusal := member(result, "_meta", REFUSAL)):
        return ToolAnswer(_of_refusal(refusal), stated=True)
    if result.get("resultType") == "input_required":
        return ToolAnswer(Reading(Kind.CALLER_ERROR, refused=True, reason="it asks the user"))
    text, plain = error_text(answer), False
    if text is None:
        text, plain = suspect_text(result), True
        if text is None or not is_whole_error(text):
            return WORKED
    tool, arguments = tool or {}, arguments or {}
    found = _read_error(answer, text, plain, tool, arguments, now=now, rules=rules, seconds=seconds)
    if plain and may_be_a_report(text):
        name = names.words_of(tool)
        writes = effect_of(tool) == "write" and not names.only_reads(name)
        is_lost = writes and found.outcome is Outcome.LOST and not names.passes_on(name, arguments)
        return found if is_lost else WORKED
    return found


def _read_error(
    answer: Json,
    text: str,
    plain: bool,
    tool: Mapping[str, Any],
    arguments: Mapping[str, Any],
    *,
    now: datetime,
    rules: Iterable[Rule],
    seconds: float,
) -> ToolAnswer:
    text, values, name = parts.tidy(text), own.values_of(arguments), names.words_of(tool)
    if plain and (any(text in value for value in values) or _is_content(tool, text, arguments)):
        return WORKED
    if "result" in answer and _is_output(name, text):
        return WORKED if plain else ToolAnswer(UNKNOWN)
    said = own.without_echoes(text, values)
    reading = _of_error(answer, said, now, rules)
    if reading.kind is Kind.TRANSIENT and not reading.refused:
        said = broken_rules.without_rules(said, tool, arguments)
        reading = _of_error(answer, said, now, rules)
    effect = "read" if names.only_reads(name) else effect_of(tool)
    if reading.kind is Kind.CALLER_ERROR:
        if effect == "write" and not names.passes_on(name, arguments):
            if reading is PASSED_ON:
                is_lost = lost_results.own_command_lost_it(said, name, now)
            else:
                is_lost = lost_results.hides_the_result(answer, said, tool, values, seconds)
            if is_lost:
                return ToolAnswer(_LOST, plain=plain)
        if tool and _is_invalid(tool, arguments, text):
            reading = replace(reading, refused=True)
    alone = reading.kind in LOSSES and _is_alone(reading, text, arguments, values)
    found = ToolAnswer(reading, plain=plain, alone=alone)
    if reading.refused and effect != "read":
        return _of_refused_write(found, name, said, arguments)
    return found


def _of_refused_write(
    found: ToolAnswer, name: str, text: str, arguments: Mapping[str, Any]
) -> ToolAnswer:
    """A refusal shows that nothing happened only if it met the call's first request."""
    unsure = found._replace(reading=replace(found.reading, refused=False))
    if later_requests.follows_the_write(name, text, arguments):
        return unsure._replace(after_write=True)
    # These meet whichever request comes first, and in many tools that is a read.
    meets_all = found.reading.kind in (Kind.CREDENTIAL_EXPIRED, Kind.TRANSIENT)
    if not meets_all and later_requests.may_follow_a_write(name, text, arguments):
        return unsure
    return found


def _is_content(tool: Mapping[str, Any], text: str, arguments: Mapping[str, Any]) -> bool:
    """A file or a page may hold anything, and a result without ``isError`` is what it holds."""
    name = names.words_of(tool)
    reads = effect_of(tool) == "read" or names.only_reads(name)
    if not reads or _COULD_NOT_READ.search(text, 0, 100):
        return False
    is_a_page = "url" in arguments and not _OWN_ACCOUNT.search(text)
    return is_a_page or names.gives_a_file(name, arguments)


def _is_output(name: str, text: str) -> bool:
    """A tool that runs things passes on what they print. Its own errors are a line or two."""
    return names.runs_things(name) and (text.count("\n") > 1 or "denied" in text.lower())


def _is_alone(reading: Reading, text: str, arguments: Mapping[str, Any], values: list[str]) -> bool:
    if signs.OUTSIDE.search(text):
        return True
    of_a_record = reading.kind in (Kind.DENIED, Kind.RETIRED)
    if "url" in arguments and reading.scope is Scope.URL:
        # The refusal may be that page's, unless it speaks of the server's own account.
        return not _OWN_ACCOUNT.search(text) or own.quotes(text, values, in_urls=False)
    return own.quotes(text, values, in_urls=of_a_record)


def _of_error(answer: Json, text: str, now: datetime, rules: Iterable[Rule]) -> Reading:
    error = member(answer, "error")
    reading = read_text(text, now=now, rules=rules)
    if error.get("code") == RATE_LIMITED:
        wait = member(error, "data").get("retryAfterMs")
        stated = isinstance(wait, int | float) and 0 < wait < 365 * 86400e3
        retry_at = times.after(now, wait / 1000) if wait and stated else reading.retry_at
        return replace(_LIMITED, retry_at=retry_at)
    if reading is UNKNOWN and error.get("code") in _LOST_FURTHER_ON:
        return _LOST
    # A server that calls another passes its error on as text.
    if reading is UNKNOWN and any(f"error {code}" in text for code in _LOST_FURTHER_ON):
        return _LOST
    return reading


def _of_refusal(refusal: Json) -> Reading:
    code, retry_at = str(refusal["code"]), refusal.get("retry_at")
    if code in (Code.OUTCOME_UNKNOWN, "ALREADY_COMPLETED"):
        return _LOST if code == Code.OUTCOME_UNKNOWN else _WORKED
    return Reading(
        next((kind for name, kind in _OF_REFUSAL.items() if name == code), Kind.CALLER_ERROR),
        refused=True,
        reason="the provider refused it",
        retry_at=times.date(retry_at) if isinstance(retry_at, str) else None,
    )


def _is_invalid(tool: Mapping[str, Any], arguments: Mapping[str, Any], text: str) -> bool:
    """Whether an error says that the arguments are invalid, and the tool's schema agrees."""
    if "valid" not in text.lower():
        return False
    faults = compare_call({**tool, "inputSchema": {}}, tool, arguments)
    return any(fault.severity == "breaking" for fault in faults)
