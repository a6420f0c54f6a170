"""The traits of what a program makes in order to send it: a mail, a request, a buffer, a file."""

import io
from hashlib import sha256
from typing import Any

from lameduck.core.patterns import regex

_DRAWN = regex(r"[\da-f-]{32}")
"""A UUID in a file's name, as that of a scratch copy has."""
_STAMPED = (b"%PDF", b"PK\x03\x04", b"\x1f\x8b")
"""How a PDF, a zip or an office document, and a gzip begin. Each notes when it was made."""
_REQUESTS = {
    ("httpx", "Request"): ("url", "_content"),
    ("requests", "Request"): ("url", "params", "json", "data"),
    ("requests", "PreparedRequest"): ("url", "body"),
    ("urllib", "Request"): ("_full_url", "_data"),
    ("googleapiclient", "HttpRequest"): ("uri", "body"),
}
"""By package and class, the attributes that hold a request's address and then its content."""


def of(value: Any) -> dict[str, Any] | None:
    """None for anything else. What is empty is left out, as a tool may be about to fill it."""
    kind = type(value)
    package = str(kind.__module__).partition(".")[0]
    if is_mail(value):
        found = _of_mail(value)
    elif names := _REQUESTS.get((package, kind.__name__)):
        found = _of_request(vars(value), *names)
    elif isinstance(value, io.BytesIO | io.StringIO):
        found = {"content": _lasting(value.getvalue())}
    elif kind is memoryview:
        found = {"content": _lasting(value.tobytes())}
    elif isinstance(value, io.IOBase) and "r" in str(getattr(value, "mode", "")):
        path = getattr(value, "name", None)
        is_lasting = isinstance(path, str) and not _DRAWN.search(path)
        found = {"path": path if is_lasting else None}
    else:
        return None
    return {name: item for name, item in found.items() if item}


def is_mail(value: Any) -> bool:
    return str(type(value).__module__).startswith("email.") and hasattr(value, "get_all")


def _of_mail(mail: Any) -> dict[str, Any]:
    """Its recipients. Its subject and its text may hold the day's date."""
    from email.utils import getaddresses

    return {"recipients": sorted(address for _, address in getaddresses(mail.get_all("to", [])))}


def _of_request(held: dict[str, Any], url: str, *content: str) -> dict[str, Any]:
    found = {"method": held.get("method"), "url": str(held[url])}
    for name in content:
        item = held.get(name)
        is_multipart = isinstance(item, bytes) and item.startswith(b"--")  # Its boundary is drawn.
        if isinstance(item, str | bytes | dict) and not is_multipart:
            found[name.lstrip("_")] = _lasting(item)
    return found


def _lasting(content: Any) -> Any:
    """Text stays, for its credentials to be left out. Searching other bytes only takes long."""
    if not isinstance(content, bytes):
        return content
    if content.startswith(_STAMPED):
        from lameduck.core.responses import rebuilt

        content = rebuilt.without_stamps(content)
    try:
        content.decode()
    except UnicodeDecodeError:
        return sha256(content).digest()
    return content
