"""Asking the server whether it takes a request's credential."""

import os

from multidict import CIMultiDict
from yarl import URL

from lameduck.core.mcp.answers import member
from lameduck.proxy.http.visit import Backend
from lameduck.wire import eras, frames
from lameduck.wire.frames import Frame
from lameduck.wire.http import headers
from lameduck.wire.http.endpoint import Answer, answers
from lameduck.wire.upstream import ServerError

_OF_ONE_MESSAGE = ("mcp-name", "mcp-method", "mcp-param-", "last-event-id", "idempotency-key")


async def objection(
    backend: Backend, sent: CIMultiDict[str], query: URL | None, frame: Frame
) -> Answer | None:
    """None if the server lists its tools to this caller. Else its answer, as if to ``frame``."""
    request_id, own_id = f"lameduck-{os.urandom(8).hex()}", frame.message.get("id")
    request = frames.request(request_id, "tools/list", eras.envelope(frame.message))
    sending = CIMultiDict(p for p in sent.items() if not p[0].lower().startswith(_OF_ONE_MESSAGE))
    sending.update({**headers.POSTING, **headers.mirrored(request.message, {})})
    try:
        async with backend.request("POST", sending, request.data, query) as answer:
            found = [one.message async for one in answer.messages() if answers(one, request_id)]
    except ServerError as error:
        return Answer.of(frames.error(own_id, frames.INTERNAL_ERROR, str(error)), 502)
    if found:
        if "result" in found[0] or member(found[0], "error").get("code") == frames.METHOD_NOT_FOUND:
            return None
        body = frames.encode({**found[0], "id": own_id})
        if answer.stream is not None:
            return Answer.of(Frame({}, body))
        return Answer(answer.status, answer.headers, body)
    if answer.status >= 400:
        return Answer(answer.status, answer.headers, answer.body)
    return Answer.of(frames.error(own_id, frames.INTERNAL_ERROR, str(answer.failure())), 502)
