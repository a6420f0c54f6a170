"""The response that stands in for the service's when a request is held back."""

import json
import math
from collections.abc import Callable, Mapping
from datetime import datetime
from types import MappingProxyType
from typing import NamedTuple

from lameduck.core.codes import Code
from lameduck.errors import Refused

_STATUSES: Mapping[str, int] = {
    Code.RATE_LIMITED: 429,
    Code.QUOTA_EXHAUSTED: 429,
    Code.CREDENTIAL_EXPIRED: 401,
    Code.TOOL_RETIRED: 410,
    Code.TOOL_WITHDRAWN: 410,
    Code.DEPRECATED: 410,
    Code.HANDOFF_REQUIRED: 410,
}


class Reply(NamedTuple):
    status: int | None
    """None if the service's last answer was lost on the way."""
    body: bytes = b""
    headers: Mapping[str, str] = MappingProxyType({})
    made_up: bool = False
    """The body is Lameduck's, since this process has not seen the service's."""


Disguise = Callable[[Refused, Reply], Refused]
"""Gives a refusal the type that a client's library raises for such a reply."""


def reply_for(refused: Refused, earlier: Reply | None, now: datetime) -> Reply:
    """The service's ``earlier`` refusal again, if this process saw one."""
    if earlier and earlier.status is None:
        return earlier
    status = _STATUSES.get(refused.code, 403)
    if earlier and earlier.status and earlier.status >= 400:
        status = earlier.status
    error = {"type": refused.code, "code": refused.code, "message": refused.message}
    body = earlier.body if earlier and earlier.body else json.dumps({"error": error}).encode()
    headers = {"content-type": "application/json", "x-should-retry": "false"}
    if refused.retry_at:
        headers["retry-after"] = str(max(math.ceil((refused.retry_at - now).total_seconds()), 0))
    return Reply(status, body, headers, made_up=not (earlier and earlier.body))
