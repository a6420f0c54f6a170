"""Finds the machine codes, the message and the hints in an error's body."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from lameduck.core.responses import graphql, times

LARGEST_BODY = 256 * 1024
_MOST_NODES = 256
_LONGEST_CODE = 200
_LONGEST_MESSAGE = 2000
# A refusal inside a success has no data to speak of, so its marker comes early.
_HEAD = 2048
_MARKER = re.compile(rb'"(?:errors"\s*:\s*\[|ok"\s*:\s*false)')

_CODES = frozenset(
    {"code", "Code", "type", "__type", "status", "reason", "error", "error_code", "errorCode"}
    | {"quotaId", "quota_limit"}
)
_MESSAGES = frozenset(
    {"message", "Message", "title", "error", "errors", "error_description", "detail"}
)
_NESTED = frozenset(
    {"error", "Error", "errors", "details", "violations", "metadata", "innerError", "innererror"}
    | {"extensions", "cost", "parameters", "detail", "response"}
)
_WAITS = ("retry_after", "retryAfter", "retryDelay", "retry_after_seconds", "resets_in_seconds")
_WAITS_IN_MILLISECONDS = ("retry_after_ms", "retryAfterMs")
_RESETS = ("resets_at", "reset_at", "resetAt", "resetsAt", "reset_time", "resetTime")
# Fields in which the error of a batch counts or lists what it did carry out.
_DONE = re.compile(
    r"(?:(?:num|total|n|items|records|rows)_?)?(?:created|updated|deleted|inserted|imported|sent"
    r"|processed|written|succeeded|success(?:es|ful)?)(?:_?(?:count|ids|items|records))?",
    re.IGNORECASE,
)
_ITEMS = ("results", "items", "responses", "records", "data")
_PARTLY = re.compile(r"\bpartial(?:ly)?[ _-]?(?:write|succe|fail|appl|complet|process)", re.I)
_UNKNOWN = re.compile(
    r"not.?found|not exist|no such|no endpoints|no longer|(?:unknown|invalid|not a valid).model",
    re.IGNORECASE,
)
_XML = re.compile(r"<(Code|Message)>([^<]*)<")


@dataclass(slots=True)
class Error:
    """What a body says went wrong."""

    codes: list[str] = field(default_factory=list)
    message: str = ""
    wait: float | None = None
    needed: str = ""
    resets: str = ""
    status: int | None = None
    """The HTTP status that it quotes."""
    partial: bool = False
    """Some of the request may have been carried out."""

    def add_code(self, code: str) -> None:
        # AWS writes `namespace#Code`, `Code:documentation` and `Code;Sender`.
        code = code[:_LONGEST_CODE].rpartition("#")[2].partition(":")[0].partition(";")[0]
        if code:
            self.codes.append(code)

    def says_is_unknown(self, name: str) -> bool:
        """Whether it names a thing, such as a model, and says that there is none."""
        quoted = re.search(rf"(?<![\w-]){re.escape(name[:_LONGEST_CODE])}(?![\w-])", self.message)
        if any("model_not_found" in code for code in self.codes):
            return True
        return bool(quoted and _UNKNOWN.search(" ".join([self.message, *self.codes])))

    def add_message(self, text: str) -> None:
        self.message = f"{self.message}\n{text[:_LONGEST_MESSAGE]}"[: 2 * _LONGEST_MESSAGE]


def of_failure(body: bytes, first_field: str | None = None) -> Error:
    """Read the body of a response whose status already says that it failed."""
    document = _json(body)
    if isinstance(document, dict | list):
        return _search(document, first_field)
    error = Error()
    text = body[:_HEAD].decode(errors="replace")
    for tag, content in _XML.findall(text):
        (error.add_code if tag == "Code" else error.add_message)(content)
    if not error.codes:
        error.add_message(text)
    error.partial = bool(_PARTLY.search(error.message))
    return error


def of_success(body: bytes, first_field: str | None = None) -> Error | None:
    """The error inside a success, if it comes in Slack's envelope or in GraphQL's."""
    if not _MARKER.search(body, 0, _HEAD) or not isinstance(document := _json(body), dict):
        return None
    slack = document.get("ok") is False and isinstance(document.get("error"), str)
    return _search(document, first_field) if slack or graphql.failed(document) else None


def _json(body: bytes) -> object:
    # Not msgspec, which refuses the lone surrogate that a message cut short may end in.
    try:
        return json.loads(body) if len(body) <= LARGEST_BODY else None
    except (ValueError, RecursionError):
        return None


def _search(document: object, first_field: str | None) -> Error:
    error = Error()
    nodes = [document]
    for node in nodes:
        if isinstance(node, list):
            nodes.extend(node[: max(_MOST_NODES - len(nodes), 0)])
        elif isinstance(node, dict):
            for key, value in node.items():
                if isinstance(value, str):
                    if key in _CODES:
                        error.add_code(value)
                    if key in _MESSAGES:
                        error.add_message(value)
                elif key in ("code", "status") and isinstance(value, int) and 400 <= value < 600:
                    error.status = error.status or value
                elif key in _NESTED and len(nodes) < _MOST_NODES:
                    nodes.append(value)
            if error.wait is None:
                error.wait = _wait(node)
            if isinstance(node.get("needed"), str):
                error.needed = node["needed"][:_LONGEST_MESSAGE]
            stated = (node[name] for name in _RESETS if node.get(name))
            error.resets = error.resets or str(next(stated, ""))[:64]
    said = " ".join([error.message, *error.codes])
    error.partial = bool(_PARTLY.search(said)) or _did_some(document, first_field)
    return error


def _did_some(document: object, first_field: str | None) -> bool:
    if not isinstance(document, dict):
        return _any_worked(document)
    if graphql.failed(document):
        return graphql.may_have_run(document, first_field)
    if document.get("data") and graphql.failed({**document, "data": None}):
        return True  # With part of the data there, part of the request worked.
    counted = any(_DONE.fullmatch(name) and _is_some(value) for name, value in document.items())
    return counted or any(_any_worked(document.get(name)) for name in _ITEMS)


def _is_some(value: object) -> bool:
    """A count or a list. A larger number is the time at which something was created."""
    return 0 < value < 10**9 if isinstance(value, int) else isinstance(value, list) and bool(value)


def _any_worked(items: object) -> bool:
    return isinstance(items, list) and any(isinstance(it, dict) and _worked(it) for it in items)


def _worked(item: dict[str, Any]) -> bool:
    status = str(item.get("status", item.get("statusCode", item.get("code", "")))).lower()
    if status in ("200", "201", "202", "204", "ok", "success", "created"):
        return True
    if "success" in item or "ok" in item:
        return item.get("success", item.get("ok")) is True
    complains = any(item.get(name) for name in (*_CODES, *_MESSAGES))
    return bool(item.get("id") or item.get("data")) and not complains


def _wait(node: dict[str, Any]) -> float | None:
    if isinstance(throttle := node.get("throttleStatus"), dict):  # Shopify's leaky bucket
        cost = _amount(node.get("requestedQueryCost"))
        left, rate = (
            _amount(throttle.get("currentlyAvailable")),
            _amount(throttle.get("restoreRate")),
        )
        return max(cost - left, 0) / rate if cost and left is not None and rate else None
    for name in (*_WAITS, *_WAITS_IN_MILLISECONDS):
        if name in node and (amount := _amount(node[name])) is not None:
            return amount / 1000 if name in _WAITS_IN_MILLISECONDS else amount
    return None


def _amount(value: object) -> float | None:
    return times.duration(str(value)[:40]) if isinstance(value, str | int | float) else None
