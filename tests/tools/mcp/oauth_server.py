"""An MCP server that is its own OAuth provider, on the SDK's routes. Its secrets hold MARKER."""

import asyncio
import itertools
import threading
import time
from urllib.parse import parse_qsl

import httpx
from mcp.server import MCPServer
from mcp.server.auth import provider as oauth
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthToken
from starlette.responses import JSONResponse

from tests.api.serving import client_of


class Site:
    """`documents` replaces what a path answers. `heard` has each request's path and token."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.documents, self.heard, self.grants = {}, [], []
        self.lifetime, self.account = 3600, None
        self._numbers = itertools.count()
        self._built = threading.Event()

    def build(self, origin):
        self.origin, self.url = origin, f"{origin}/mcp"
        settings = AuthSettings(
            issuer_url=origin,
            resource_server_url=self.url,
            validate_token_resource=True,
            required_scopes=["notes"],
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
        self.server = MCPServer("notes", auth=settings, auth_server_provider=self)

        @self.server.tool()
        def whoami() -> str:
            token = get_access_token()
            return f"{token.subject} {token.token}"

        self.app = self.server.streamable_http_app()
        self._built.set()

    async def __call__(self, scope, receive, send):
        if scope["type"] == "lifespan":
            return await self._lifespan(receive, send)
        path = scope["path"]
        self.heard.append((path, dict(scope["headers"]).get(b"authorization", b"").decode()))
        if path in self.documents:
            return await JSONResponse(*self.documents[path])(scope, receive, send)

        async def noting():
            message = await receive()
            if path == "/token" and message.get("body"):
                self.grants.append(dict(parse_qsl(message["body"].decode())))
            return message

        return await self.app(scope, noting, send)

    async def _lifespan(self, receive, send):
        await receive()
        await asyncio.to_thread(self._built.wait)  # Its settings need the port that it was given.
        async with self.server.session_manager.run():
            await send({"type": "lifespan.startup.complete"})
            await receive()
        await send({"type": "lifespan.shutdown.complete"})

    def document(self, path):
        with client_of(self.origin) as http:
            return http.get(path).json()

    def consent(self, url, account):
        """Be the person at the consent page. Gives the URL that they are redirected to."""
        self.account = account
        return httpx.get(url, trust_env=False, verify=False).headers["location"]

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client_info):
        self.clients[client_info.client_id] = client_info

    async def authorize(self, client, params):
        code = f"MARKER-code-{next(self._numbers)}"
        self.codes[code] = oauth.AuthorizationCode(
            code=code,
            client_id=client.client_id,
            subject=self.account,
            expires_at=time.time() + 600,
            **params.model_dump(exclude={"state"}),
        )
        return oauth.construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client, authorization_code):
        return self.codes.pop(authorization_code, None)

    async def load_refresh_token(self, client, refresh_token):
        return self.refresh.pop(refresh_token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, authorization_code):
        return self._issue(authorization_code)

    async def exchange_refresh_token(self, client, refresh_token, scopes):
        return self._issue(refresh_token)

    def _issue(self, grant):
        access, refresh = (f"MARKER-token-{next(self._numbers)}" for _ in range(2))
        about = grant.model_dump(include={"client_id", "scopes", "resource", "subject"})
        self.access[access] = oauth.AccessToken(token=access, **about)
        self.refresh[refresh] = oauth.RefreshToken(token=refresh, **about)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=self.lifetime)
