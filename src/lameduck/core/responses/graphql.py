"""GraphQL, where a POST may be a read, and an error may come after a mutation has run."""

import re
from typing import Any

_DOCUMENT = re.compile(r"\s*(?:#[^\n]*\n\s*)*(?:\{|(?:query|mutation|subscription|fragment)\b)")
_MUTATION = re.compile(r"\bmutation\b")
_FIRST_FIELD = re.compile(r"\s*mutation\b[^{#]*\{\s*(\w+)")
_ERROR_FIELDS = frozenset({"message", "type", "extensions"})


def is_document(text: str) -> bool:
    return "{" in text and bool(_DOCUMENT.match(text))


def only_reads(document: str) -> bool:
    return not _MUTATION.search(document)


def first_field(document: str) -> str | None:
    """The name under which the first of a document's mutations is answered."""
    found = _FIRST_FIELD.match(document)
    return found[1] if found else None


def failed(answer: dict[str, Any]) -> bool:
    """Whether this is GraphQL's envelope, with errors and no data."""
    errors, data = answer.get("errors"), answer.get("data")
    return (
        answer.keys() <= {"data", "errors", "extensions"}
        and isinstance(errors, list)
        and bool(errors)
        and all(isinstance(error, dict) and _ERROR_FIELDS & error.keys() for error in errors)
        and (data is None or (isinstance(data, dict) and all(v is None for v in data.values())))
    )


def may_have_run(answer: dict[str, Any], first: str | None) -> bool:
    """Whether a field of a `failed` answer may have been carried out.

    An error below a field comes after that field ran, and its null can spread over all the data.
    """
    paths = [error["path"] for error in answer["errors"] if error.get("path")]
    if not paths:
        return False
    if any(not isinstance(path, list) or len(path) > 1 for path in paths):
        return True
    # Mutations run in turn, so with no data only an error in the first shows that none did.
    fields = answer.get("data") or [first]
    return not {str(path[0]) for path in paths}.issuperset(fields)
