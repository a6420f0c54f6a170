"""Whether two requests differ only in ids and times that were generated between them.

No shape tells a fresh UUID from the next customer's. It is fresh if its bytes were just drawn.
"""

import re
from base64 import urlsafe_b64encode
from calendar import timegm
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple
from uuid import UUID

_SHORTEST_ID = 6
_LONGEST_TIME = 40
_AT_ONCE = 512
_ROUNDING = 2
_DAY = 86_400
_LONGEST_EXPIRY = 3660 * _DAY
"""A number that would lie further ahead is no time, but a phone's, an order's or a bar code."""
_UUID_EPOCH = -12_219_292_800
_TIME = re.compile(
    rb"(?P<uuid>[\da-f]{8}-[\da-f]{4}-[17][\da-f]{3}-[89ab][\da-f]{3}-[\da-f]{12})"
    rb"|(?P<date>20\d\d(?:[-/]?\d\d){2}[T _-]?\d\d(?:[:-]?\d\d){2})"
    rb"|(?P<clock>\d\d:\d\d:\d\d)"
    rb"|(?<!\d)(?P<epoch>\d{10})(?:\d{3}){0,3}(?!\d)"
)


class Built(NamedTuple):
    text: bytes
    """The request, as `rebuilt.unpacked` gives it."""
    at: float
    """In seconds, by the program's own clock."""


def spellings(drawn: bytes) -> bytes:
    """Random bytes as `uuid` and `secrets` write them."""
    digits = drawn.hex()
    if len(drawn) == 16:
        made = UUID(bytes=drawn, version=4)
        digits += f"|{made}|{made.hex}"
    return f"{digits}|{digits.upper()}|".encode() + urlsafe_b64encode(drawn)


def is_rebuilt(old: Built, new: Built, fresh: bytes) -> bool:
    """``fresh`` holds the `spellings` of what was drawn. A generated value keeps its length."""
    if len(old.text) != len(new.text):
        return False
    reached = 0
    for at in _differences(old.text, new.text):
        if at >= reached:
            reached = _end_of_id(new.text, at, fresh) or _end_of_time(old, new, at)
            if not reached:
                return False
    return True


def _differences(old: bytes, new: bytes) -> Iterator[int]:
    for start in range(0, len(new), _AT_ONCE):
        end = min(start + _AT_ONCE, len(new))
        if old[start:end] != new[start:end]:
            yield from (at for at in range(start, end) if old[at] != new[at])


def _end_of_id(text: bytes, at: int, fresh: bytes) -> int:
    for end in range(min(at + _SHORTEST_ID, len(text)), max(at, _SHORTEST_ID - 1), -1):
        if text[end - _SHORTEST_ID : end] in fresh:
            return end
    return 0


def _end_of_time(old: Built, new: Built, at: int) -> int:
    """It has moved on by no more than the clock has, in any time zone, and is not history."""
    for found in _TIME.finditer(new.text, max(at - _LONGEST_TIME, 0), at + _LONGEST_TIME):
        earlier = _TIME.match(old.text, *found.span())
        if found.start() <= at < found.end() and earlier and earlier.lastgroup == found.lastgroup:
            with suppress(ValueError):
                then, now = _seconds(earlier, new.at), _seconds(found, new.at)
                oldest = old.at if found["uuid"] else old.at - _DAY
                is_a_number = found["epoch"] and now > new.at + _LONGEST_EXPIRY
                has_kept_pace = 0 <= now - then <= new.at - old.at + _ROUNDING
                if now >= oldest and has_kept_pace and not is_a_number:
                    return found.end()
    return 0


def _seconds(time: re.Match[bytes], today: float) -> float:
    if time["epoch"]:
        return int(time["epoch"])
    if time["uuid"]:
        made = UUID(time["uuid"].decode())
        return made.time / 1e7 + _UUID_EPOCH if made.version == 1 else (made.int >> 80) / 1e3
    *date, hours, minutes, seconds = map(int, re.findall(rb"\d\d", time[0]))
    midnight = timegm((2000 + date[1], date[2], date[3], 0, 0, 0)) if date else today
    return midnight + 3600 * hours + 60 * minutes + seconds
