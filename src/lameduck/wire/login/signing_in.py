"""Asks a server how to sign in to it, and does so in the user's browser."""

import asyncio

from lameduck.wire import eras, frames
from lameduck.wire.http import headers
from lameduck.wire.http.endpoint import Endpoint
from lameduck.wire.login.bearer import grant_type
from lameduck.wire.login.token_file import SignInOptions
from lameduck.wire.upstream import Address, ServerError

_PATIENCE = 30
_CLIENT = {"name": "lameduck", "version": "1"}
_HELLO = {"protocolVersion": eras.LEGACY, "capabilities": {}, "clientInfo": _CLIENT}


async def sign_in(address: Address, options: SignInOptions, timeout: float) -> None:
    if "authorization" in map(str.lower, address.headers):
        raise ServerError("Its entry has an Authorization header. Remove that to sign in instead.")
    grant = grant_type()(address.url, options)
    challenge = await _challenge(address)
    try:
        await grant.sign_in(challenge or {}, timeout)
    except ServerError as error:
        if challenge is not None:
            raise
        raise ServerError(
            f"The server did not ask for a sign-in, and may need none. {error}"
        ) from None


async def _challenge(address: Address) -> dict[str, str] | None:
    """None if it lets anyone connect. It may still want a token for some of its tools."""
    hello = frames.Frame.of({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": _HELLO})
    endpoint = Endpoint(address)
    try:
        async with (
            asyncio.timeout(_PATIENCE),
            endpoint.request("POST", headers.POSTING, hello.data) as answer,
        ):
            stated = ", ".join(answer.headers.getall("WWW-Authenticate", []))
            return {"WWW-Authenticate": stated} if answer.challenges else None
    except TimeoutError:
        raise ServerError(f"{endpoint.shown} did not answer in {_PATIENCE} seconds.") from None
    finally:
        await endpoint.close()
