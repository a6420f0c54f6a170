"""The token that `lameduck login` got, for each request to one server."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from msgspec.structs import replace

from lameduck.core.codes import Code
from lameduck.core.responses import read_response
from lameduck.wire.login.token_file import TokenFile, asked_file, proxy_name
from lameduck.wire.saving import save_private
from lameduck.wire.upstream import Address, ServerError

if TYPE_CHECKING:
    from lameduck.wire.login.sdk import Grant


def grant_type() -> "type[Grant]":
    try:
        grant: type[Grant] = import_module("lameduck.wire.login.sdk").Grant
    except ImportError:
        why = "Signing in needs the oauth extra. Install lameduck[oauth]."
        raise ServerError(why, sent=False) from None
    return grant


class Bearer:
    """It reads the file each time, so another process's sign-in or refresh counts at once."""

    def __init__(self, address: Address) -> None:
        self._address, self._file = address, TokenFile(address.url)
        self._renewals: set[asyncio.Task[str | None]] = set()

    async def token(self, *, rejected: str | None = None) -> str | None:
        """None if the user has not signed in to this server."""
        if (fresh := self._file.fresh()) and fresh != rejected:
            return fresh
        if not self._file.exists():
            return None
        # A refresh that was cut short would lose the grant, whose old token is spent.
        renewal = asyncio.create_task(self._renew(rejected))
        self._renewals.add(renewal)
        renewal.add_done_callback(self._forget)
        if token := await asyncio.shield(renewal):
            return token
        raise self.must_sign_in()

    async def close(self) -> None:
        await asyncio.gather(*self._renewals, return_exceptions=True)

    def must_sign_in(self) -> ServerError:
        name = proxy_name(self._address.name or urlsplit(self._address.url).hostname or "")
        with suppress(OSError):  # So that `login` finds the server, whoever started it.
            url = self._address.url.encode()
            if not asked_file(name).exists() or asked_file(name).read_bytes() != url:
                save_private(asked_file(name), url)
        why = f"the user has to sign in, by running `lameduck login {name}`"
        challenge = [("WWW-Authenticate", 'Bearer error="invalid_token"')]
        reading = read_response(401, challenge, b"", now=datetime.now(UTC))
        said = f"{why} ({Code.CREDENTIAL_EXPIRED})" if self._file.exists() else why
        return ServerError(said, sent=False, reading=replace(reading, reason=why))

    async def _renew(self, rejected: str | None) -> str | None:
        grant = await asyncio.to_thread(grant_type)
        try:
            return await grant(self._address.url).renewed(rejected)
        except OSError as error:
            raise ServerError(f"cannot keep the new token: {error.strerror}", sent=False) from None

    def _forget(self, renewal: asyncio.Task[str | None]) -> None:
        self._renewals.discard(renewal)
        if not renewal.cancelled():
            renewal.exception()
