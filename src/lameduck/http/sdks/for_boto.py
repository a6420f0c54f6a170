"""boto3 and botocore, through the events of a client."""

import re
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import msgspec
from botocore.exceptions import ConnectionClosedError

from lameduck.core.codes import Code
from lameduck.core.raised import never_connected
from lameduck.core.responses.requests import HttpRequest
from lameduck.effects.blocking import drive
from lameduck.errors import Refused
from lameduck.http.attachment import READ, Attachment, conclude
from lameduck.http.refusals import also
from lameduck.runs.http.replies import Reply

_EXCHANGE, _IN_VAIN = "lameduck", "lameduck_in_vain"
_READS = re.compile(r"(?:BatchGet|Describe|Get|Head|List)[A-Z]|(?:Query|Scan)$")
"""Most services take these as a POST."""
_ERRORS: dict[str, str] = {
    Code.RATE_LIMITED: "ThrottlingException",
    Code.QUOTA_EXHAUSTED: "ServiceQuotaExceededException",
    Code.CREDENTIAL_EXPIRED: "ExpiredTokenException",
}


def attach(client: Any, link: Attachment) -> None:
    client = getattr(client.meta, "client", client)  # of a resource
    if not link.claim(client):
        return
    events, service = client.meta.events, client.meta.service_model.service_id.hyphenize()
    # Once for each try, after it is signed. What `before-send` raises would be retried.
    events.register_last("request-created", partial(_admit, client, link))
    events.register_first(f"response-received.{service}", _conclude)
    events.register_first(f"needs-retry.{service}", _forbid_retry)
    events.register_first(f"after-call-error.{service}", _break_off)


def _admit(client: Any, link: Attachment, request: Any, operation_name: str, **_: Any) -> None:
    def describe() -> HttpRequest:
        prepared = request.prepare()
        body = prepared.body.encode() if isinstance(prepared.body, str) else prepared.body
        # Many services have one URL for all of their operations.
        headers = [(name, str(value)) for name, value in prepared.headers.items()]
        headers.append(("x-amz-target", operation_name))
        return HttpRequest(
            request.method, prepared.url, headers, body if isinstance(body, bytes) else None
        )

    method = READ if _READS.match(operation_name) else request.method
    exchange = link.begin(method, urlsplit(request.url).netloc, describe)
    drive(exchange.admit(partial(_disguise, client, operation_name, request.url)))
    request.context[_EXCHANGE] = exchange


def _conclude(
    context: Any, response_dict: Any, parsed_response: Any, exception: Exception | None, **_: Any
) -> None:
    if not (exchange := context.pop(_EXCHANGE, None)):
        return
    if exception and never_connected(exception):
        exchange.unsent(exception)
    elif exception:
        exchange.lost()
        context[_IN_VAIN] = not exchange.may_be_resent
    else:
        status, headers = response_dict["status_code"], response_dict["headers"]
        # As botocore has parsed it, whether it came as JSON, XML or CBOR.
        body = msgspec.json.encode(parsed_response.get("Error"), enc_hook=str)
        context[_IN_VAIN] = drive(conclude(exchange, status, headers, headers, body))


def _forbid_retry(request_dict: Any, **_: Any) -> bool | None:
    return False if request_dict["context"].pop(_IN_VAIN, False) else None


def _break_off(context: Any, **_: Any) -> None:
    """The response could not be parsed."""
    if exchange := context.pop(_EXCHANGE, None):
        exchange.lost()


def _disguise(client: Any, operation: str, url: str, refused: Refused, reply: Reply) -> Refused:
    if reply.status is None:
        return also(refused, ConnectionClosedError(endpoint_url=url))
    error = {"Code": _ERRORS.get(refused.code, "AccessDeniedException"), "Message": refused.message}
    if not reply.made_up:
        with suppress(msgspec.DecodeError):
            error = msgspec.json.decode(reply.body, type=dict[str, Any])
    kind = client.exceptions.from_code(error.get("QueryErrorCode") or error.get("Code"))
    about = {"HTTPStatusCode": reply.status, "HTTPHeaders": dict(reply.headers), "RequestId": ""}
    parsed = {"Error": error, "ResponseMetadata": {**about, "RetryAttempts": 0}}
    return also(refused, kind(parsed, operation))
