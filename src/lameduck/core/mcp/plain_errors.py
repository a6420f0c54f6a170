"""Errors that come as a result without ``isError``. Only one that is an error as a whole counts."""

import ast
import json
import re
from contextlib import suppress

_LARGEST_DOCUMENT = 64 * 1024
_LONGEST_PROSE = 1500
_MOST_LINES = 12
_LOG_LINE = re.compile(r"^\W{0,3}(?:error|warn|info|debug|fatal|\d{4}-\d\d-\d\d|\d\d:\d\d)", re.I)
_BODY = re.compile(r"<(?:!doctype|html)|[:-]\s{1,3}\{", re.IGNORECASE)
_RECORD = frozenset({"id", "_id", "uuid", "key", "created_at", "level"})
_PAYLOAD = ("data", "result", "results", "items", "rows", "content", "output")
_FAILED = ("error", "failed", "failure", "fail")


def is_whole_error(text: str) -> bool:
    """``text`` begins as an error does. It may yet be a log, a record or a list of them."""
    if text.lstrip()[:1] not in "[{":
        return _is_one_message(text)
    document = _parsed(text)
    if isinstance(document, list):
        # A report on a batch of one names what was asked. A row of a table may have any columns.
        [report] = document if len(document) == 1 else [None]
        return isinstance(report, dict) and _is_report(report)
    if isinstance(document, dict):
        document = _unwrapped(document)
    return isinstance(document, dict) and _is_envelope(document)


def _unwrapped(document: dict[str, object]) -> object:
    """A server may wrap every value, and put notes of its own beside it."""
    keys = [key for key in document if key in _RECORD or not str(key).startswith("_")]
    return document[keys[0]] if keys in (["result"], ["data"]) else document


def _parsed(text: str) -> object:
    """JSON, or a dictionary as Python prints it."""
    with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        if not text.startswith("{'"):
            return json.loads(text) if len(text) <= _LARGEST_DOCUMENT else None
        return ast.literal_eval(text) if len(text) <= _LONGEST_PROSE else None
    return None


def _is_one_message(text: str) -> bool:
    if _BODY.search(text, 0, 300):
        return not any(map(_LOG_LINE.match, text[:_LONGEST_PROSE].splitlines()[1:]))
    if len(text) > _LONGEST_PROSE:
        return False
    later = [line for line in text.strip().splitlines()[1:] if line]
    return len(later) < _MOST_LINES and not any(map(_LOG_LINE.match, later))


def _is_envelope(document: dict[str, object]) -> bool:
    if "stdout" in document or "stderr" in document:
        return False  # A command that failed was run well enough.
    if document.get("ok") is True or document.get("success") is True:
        return False
    if document.get("ok") is False or document.get("success") is False:
        return True
    if "error" in (document.get("object"), document.get("type")):
        return "message" in document or "error" in document
    if not _RECORD.isdisjoint(document):
        return False  # The record of a job that failed was read well enough.
    if str(document.get("status")).lower() in _FAILED:
        return True
    said = document.get("error") or document.get("errors")
    status = document.get("status", document.get("statusCode", document.get("status_code")))
    failed = str(status)[:1] in "45" and len(str(status)) == 3 and "message" in document
    return bool(said or failed) and not any(_has_data(document.get(key)) for key in _PAYLOAD)


def _has_data(value: object) -> bool:
    return any(value.values()) if isinstance(value, dict) else bool(value)


def _is_report(report: dict[str, object]) -> bool:
    asked = any(word in key for key in report for word in ("command", "request", "operation"))
    response = report.get("response", report)
    return asked and isinstance(response, dict) and _is_envelope(response)
