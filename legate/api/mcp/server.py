"""The SDK's server, with a handler for each request."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import mcp_types as types
from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError

from legate import __version__
from legate.api.mcp import results
from legate.api.mcp.calls import Calls, Context, Outcome, connection_of
from legate.api.mcp.resources import Resources
from legate.api.mcp.subscriptions import Subscriptions
from legate.application.actors import acting_as
from legate.application.app import Legate
from legate.application.protocols.mcp import McpCatalog, McpTool, runs_tool
from legate.domain.errors import ConfigurationError, LegateError, NotFoundError
from legate.domain.values import Json

Paging = types.PaginatedRequestParams | None


class LegateServer(Server[Any]):
    def __init__(self, app: Legate, catalog: McpCatalog) -> None:
        self._catalog = catalog
        self._masker = catalog.masker
        self._calls = Calls(self._masker)
        self._resources = Resources(app, catalog)
        self.subscriptions = Subscriptions(self._resources)
        super().__init__(
            "legate",
            version=__version__,
            lifespan=self._lifespan,
            get_tool_input_schema=catalog.schema_of,  # Or each call would list all the tools.
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=lambda _, page: self._resources.list(page.cursor if page else None),
            on_list_resource_templates=lambda _, page: self._resources.templates(),
            on_read_resource=lambda _, params: self._resources.read(params.uri),
            on_completion=lambda _, params: self._resources.complete(params),
            on_subscribe_resource=self.subscriptions.subscribe,
            on_unsubscribe_resource=self.subscriptions.unsubscribe,
            on_subscriptions_listen=self.subscriptions.listen,
        )
        self.add_request_handler("logging/setLevel", types.SetLevelRequestParams, _set_level)
        self.middleware.append(self._explain)

    def get_capabilities(self, *args: Any, **kwargs: Any) -> types.ServerCapabilities:
        """Declare no list notifications, which the SDK assumes if there are subscriptions."""
        capabilities = super().get_capabilities(*args, **kwargs)
        capabilities.tools = types.ToolsCapability(list_changed=False)
        capabilities.resources = types.ResourcesCapability(subscribe=True, list_changed=False)
        return capabilities

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await self._calls.close()
            await self._catalog.close()

    async def _explain(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """Turn Legate's errors into the SDK's, as it hides the message of any other."""
        try:
            return await call_next(ctx)
        except LegateError as error:
            is_clients = isinstance(error, NotFoundError | ConfigurationError)
            code = types.INVALID_PARAMS if is_clients else types.INTERNAL_ERROR
            raise MCPError(code, self._masker()(str(error))) from None

    async def _list_tools(self, ctx: Context, page: Paging) -> types.ListToolsResult:
        tools, mask = await asyncio.to_thread(self._catalog.tools), self._masker()
        return types.ListToolsResult(tools=[results.tool_of(t.spec, mask) for t in tools.values()])

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> Outcome:
        if params.request_state is not None:
            return await self._calls.resume(ctx, params)
        offered = await asyncio.to_thread(self._catalog.find, params.name)
        actor = ctx.request.state.actor if ctx.request else None
        with acting_as(f"mcp:{actor}" if actor else "mcp"):
            return await self._calls.start(ctx, self._run(offered, params.arguments or {}, actor))

    async def _run(
        self, offered: McpTool, arguments: dict[str, Json], actor: str | None
    ) -> types.CallToolResult:
        try:
            result = await self._catalog.call(offered, arguments, actor)
            files = await asyncio.to_thread(self._catalog.files_of, result)
            return results.result_of(result, files, runs_tool(result.agent), self._masker())
        except LegateError as error:
            return results.failure(self._masker()(str(error)))


async def _set_level(ctx: Context, params: types.SetLevelRequestParams) -> types.EmptyResult:
    connection_of(ctx).state["level"] = params.level
    return types.EmptyResult()
