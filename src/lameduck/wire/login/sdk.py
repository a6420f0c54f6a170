"""The MCP SDK's OAuth client. Its store lets one process refresh while the others wait."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import httpx2
from mcp.client.oauth import (
    AuthorizationRequiredError,
    Challenge,
    FileOAuthStore,
    OAuthApp,
    OAuthError,
    OAuthSteps,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StepContext,
    UserAuth,
    authorize_in_browser,
)

from lameduck.api.stores import make_private_folder
from lameduck.core.masks import printable, scrubbed
from lameduck.wire.login.token_file import SignInOptions, TokenFile
from lameduck.wire.upstream import ServerError

REDIRECT_URI = "http://127.0.0.1:38417/callback"
"""For a client that the user has registered, which needs one that stays the same."""
_EARLY = 30
"""Seconds before its end at which a token is renewed, unless that is over half of its life."""


class Grant:
    def __init__(self, url: str, options: SignInOptions | None = None) -> None:
        self._url, self._file = url, TokenFile(url)
        self._options = options or self._file.options()

    @cached_property
    def _auth(self) -> UserAuth:
        options = self._options
        settings = ServerSettings(scopes=options.scopes or None)
        if options.client_id and options.issuer:
            client = RegisteredClient(
                issuer=options.issuer,
                client_id=options.client_id,
                client_secret=options.client_secret,
            )
            redirect = options.redirect_uri or REDIRECT_URI
            settings = replace(
                settings, client=client, redirect_uri=redirect, allow_fixed_redirect_uri=True
            )
        store = FileOAuthStore(self._file.folder, encryption_key=None)
        app = OAuthApp("Lameduck", store=store, server_settings={self._url: settings})
        return app.auth(self._url, user_id="lameduck")

    async def sign_in(self, challenge_headers: Mapping[str, str], timeout: float) -> None:
        make_private_folder(self._file.folder)
        refusal = httpx2.Response(401, headers=challenge_headers)
        try:
            challenge = Challenge.from_response(refusal, self._url)
            if self._options.client_id and not self._options.issuer:
                found = await OAuthSteps().discover(
                    StepContext(server_url=self._url, challenge=challenge)
                )
                self._options.issuer = found.authorization_server.issuer
            await authorize_in_browser(self._auth, challenge, timeout=timeout)
            self._file.keep_options(self._options)
            await self._copy()
        except PreRegistrationRequiredError as error:
            raise ServerError(
                "The server admits only clients that were registered beforehand. Register an app "
                f"with {printable(error.issuer)}, with the redirect URI {REDIRECT_URI}, and sign "
                "in again with --client-id ID. If it has a secret, add --client-secret-from VAR."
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
