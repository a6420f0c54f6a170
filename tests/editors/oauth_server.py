"""The SDK's authorization server and an MCP server behind it, in a thread."""

import asyncio
import secrets
import socket
import threading
import time

import uvicorn
from mcp.server import MCPServer
from mcp.server.auth import provider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthToken
from mcp.types import ToolAnnotations

from tests.proxy.harness import until


class Accounts:
    """It consents at once. Refresh tokens rotate, and a second use of one ends every grant."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.refreshes, self.lifetime = [], 0, 3600
        self.down = False

    def end_grants(self):
        self.access.clear()
        self.refresh.clear()

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = secrets.token_hex()
        fields = params.model_dump(exclude={"state", "scopes"})
        self.scopes = params.scopes
        self.codes[code] = provider.AuthorizationCode(
            code=code, scopes=[], expires_at=time.time() + 60, client_id=client.client_id, **fields
        )
        return provider.construct_redirect_uri(
            str(params.redirect_uri), code=code, state=params.state
        )

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self._issue(client, code.resource)

    async def load_refresh_token(self, client, token):
        if self.down:
            raise ConnectionError("the accounts are out of reach")
        if token not in self.refresh:
            self.end_grants()
        return self.refresh.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        self.refreshes += 1
        await asyncio.sleep(0.3)  # Time for other windows to try the same.
        return self._issue(client, token.resource)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.end_grants()

    def _issue(self, client, resource):
        access, refresh = secrets.token_hex(), secrets.token_hex()
        self.issued += [access, refresh]
        shared = {"client_id": client.client_id, "scopes": [], "resource": resource}
        self.access[access] = provider.AccessToken(token=access, **shared)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **shared)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)


class Crm:
    def __init__(self, registers=True):
        self.accounts, self.added = Accounts(), []
        listener = socket.create_server(("127.0.0.1", 0))
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self.url = f"{origin}/mcp"
        auth = AuthSettings(
            issuer_url=origin,
            resource_server_url=self.url,
            validate_token_resource=True,
            client_registration_options=ClientRegistrationOptions(enabled=registers),
            revocation_options=RevocationOptions(enabled=True),
        )
        server = MCPServer("crm", auth=auth, auth_server_provider=self.accounts, log_level="ERROR")

        @server.tool()
        def add(name: str) -> str:
            self.added.append(name)
            return "added"

        @server.tool(annotations=ToolAnnotations(read_only_hint=True))
        def find() -> str:
            return "found"

        config = uvicorn.Config(
            server.streamable_http_app(), log_level="critical", timeout_graceful_shutdown=1
        )
        self._web = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._web.run, args=([listener],), daemon=True)
        self._thread.start()
        until(lambda: self._web.started)

    def close(self):
        self._web.should_exit = True
        self._thread.join()
