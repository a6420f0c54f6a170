"""Receives pushed notices (RFC 8935)."""

import logging

from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from lameduck.api.notices.receiver import Receiver
from lameduck.core.notices import LARGEST_NOTICE, Rejected
from lameduck.errors import StoreError


def routes(receiver: Receiver | None) -> list[Route]:
    """``POST /notices``. The signature is the only credential, so any Host and Origin will do."""

    async def push(request: Request) -> Response:
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > LARGEST_NOTICE:
                    raise Rejected(
                        "invalid_request", f"A notice is at most {LARGEST_NOTICE} bytes."
                    )
            if receiver is None:
                raise Rejected("invalid_issuer", "This receiver trusts no issuer.")
            await run_in_threadpool(receiver.receive, bytes(body))
        except ClientDisconnect:
            return Response(status_code=400)
        except Rejected as refusal:
            answer = {"err": refusal.err, "description": str(refusal)}
            return JSONResponse(answer, 400, {"Content-Language": "en"})
        except (OSError, StoreError) as error:
            logging.getLogger("lameduck").warning("A notice has to be sent again. %s", error)
            return Response(status_code=503, headers={"Retry-After": "10"})
        return Response(status_code=202)

    return [Route("/notices", push, methods=["POST"])]
