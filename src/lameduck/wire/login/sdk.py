"""The MCP SDK's OAuth client. Its store lets one process refresh while the others wait."""

import shutil
from collections.abc import Mapping, Sequence

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    ServerSettings,
    UserAuth,
    authorize_in_browser,
)

from lameduck.api.stores import make_private_folder
from lameduck.core.masks import scrubbed
from lameduck.wire.login.token_file import TokenFile
from lameduck.wire.upstream import ServerError

_EARLY = 30
"""Seconds before its end at which a token is renewed, unless that is over half of its life."""


class Grant:
    def __init__(self, url: str, scopes: Sequence[str] = ()) -> None:
        self._url, self._file = url, TokenFile(url)
        store = FileOAuthStore(self._file.folder, encryption_key=None)
        settings = {url: ServerSettings(scopes=scopes or None)}
        self._app = OAuthApp("Lameduck", store=store, server_settings=settings)

    @property
    def _auth(self) -> UserAuth:
        return self._app.auth(self._url, user_id="lameduck")

    async def sign_in(self, challenge_headers: Mapping[str, str], timeout: float) -> None:
        make_private_folder(self._file.folder)
        refusal = httpx2.Response(401, headers=challenge_headers)
        try:
            challenge = Challenge.from_response(refusal, self._url)
            await authorize_in_browser(self._auth, challenge, timeout=timeout)
            await self._copy()
        except PreRegistrationRequiredError:
            raise ServerError(
                "The server admits only clients that were registered with it beforehand. "
                "Give it a token in a header instead."
            ) from None
        except OAuthError as error:
            raise ServerError(f"Could not sign in: {scrubbed(str(error))}") from None

    async def sign_out(self) -> bool:
        """Says whether the server revoked the tokens too."""
        try:
            return await self._auth.delete_tokens()
        except OAuthError:
            return False
        finally:
            shutil.rmtree(self._file.folder)

    async def renewed(self, rejected: str | None) -> str | None:
        """None if only a person can mend the grant."""
        try:
            await self._auth.get_access_token(rejected_token=rejected)
            return await self._copy()
        except AuthorizationRequiredError:
            return None
        except OAuthError as error:
            why = f"the sign-in could not be refreshed for now: {scrubbed(str(error))}"
            raise ServerError(why, sent=False) from None

    async def _copy(self) -> str | None:
        if not (tokens := await self._auth.get_tokens()):
            return None
        ends = tokens.expires_at
        renew_at = ends and ends - min(_EARLY, (ends - tokens.issued_at) / 2)
        self._file.write(tokens.access_token, renew_at)
        return tokens.access_token
