"""An MCP server and its authorization server, both the SDK's, each on a loopback port of its own."""

import secrets
import socket
import threading
import time

import uvicorn
from mcp.server.auth import provider, routes, settings
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthToken
from pydantic import AnyHttpUrl
from starlette.applications import Starlette


class Accounts:
    """The user consents at once, unless told to deny. A refresh token works once."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.grants, self.presented = [], [], []
        self.denies, self.lifetime = False, 3600

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        if self.denies:
            raise provider.AuthorizeError("access_denied")
        code = secrets.token_hex(8)
        self.codes[code] = provider.AuthorizationCode(
            **params.model_dump() | {"scopes": []},
            code=code,
            client_id=client.client_id,
            expires_at=time.time() + 600,
        )
        return provider.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def exchange_authorization_code(self, client, code):
        return self._issue(client, "code")

    async def exchange_refresh_token(self, client, token, scopes):
        return self._issue(client, "refresh")

    async def verify_token(self, token):
        self.presented.append(token)
        return self.access.get(token)

    def _issue(self, client, grant):
        access, refresh = secrets.token_hex(12), secrets.token_hex(12)
        self.access[access] = provider.AccessToken(token=access, client_id=client.client_id, scopes=[])
        self.refresh[refresh] = provider.RefreshToken(token=refresh, client_id=client.client_id, scopes=[])
        self.issued += [access, refresh]
        self.grants.append(grant)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)

    def revoke(self):
        self.access.clear()
        self.refresh.clear()


class Protected:
    def __init__(self, registers=True):
        self.accounts = Accounts()
        listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
        self.issuer, origin = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in listeners)
        self.url = f"{origin}/mcp"
        auth = settings.AuthSettings(
            issuer_url=self.issuer, resource_server_url=AnyHttpUrl(self.url), validate_token_resource=False
        )
        server = MCPServer("wiki", token_verifier=self.accounts, auth=auth, log_level="CRITICAL")

        @server.tool()
        def whoami(context: Context) -> str:
            """Gives its token away, with nothing around it that would mark it as one."""
            return f"you are {context.request_context.request.headers['authorization'].split()[1]}"

        options = settings.ClientRegistrationOptions(enabled=registers)
        pages = routes.create_auth_routes(self.accounts, auth.issuer_url, client_registration_options=options)
        self._running = []
        for app, listener in zip(
            [Starlette(routes=pages), server.streamable_http_app()], listeners, strict=True
        ):
            web = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
            self._running.append(
                (web, thread := threading.Thread(target=web.run, args=[[listener]], daemon=True))
            )
            thread.start()

    def close(self):
        for web, thread in self._running:
            web.should_exit = True
            thread.join()
