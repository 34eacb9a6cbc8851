"""The SDK's server, with a handler for each request."""

import asyncio
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from typing import Any

import mcp_types as types
from mcp.server.context import CallNext, HandlerResult
from mcp.server.lowlevel import Server
from mcp.shared.exceptions import MCPError

from legate import __version__
from legate.api.mcp import results
from legate.api.mcp.calls import Calls, Context, Outcome
from legate.api.mcp.connections import connection_of
from legate.api.mcp.resources import Resources
from legate.api.mcp.watching import Watching
from legate.application.actors import acting_as
from legate.application.offering import Offered, Offering, runs_tool
from legate.domain.errors import ConfigurationError, LegateError, NotFoundError
from legate.domain.values import Json

Paging = types.PaginatedRequestParams | None


class LegateServer(Server[Any]):
    def __init__(self, offering: Offering, resources: Mapping[str, Callable[..., Any]]) -> None:
        self._offering = offering
        self._masker = offering.core.masker
        self._calls = Calls(self._masker)
        self._resources = Resources(offering, resources)
        self.watching = Watching(self._resources)
        super().__init__(
            "legate",
            version=__version__,
            lifespan=self._lifespan,
            get_tool_input_schema=offering.schema_of,  # Or each call would list all the tools.
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
            on_list_resources=lambda _, page: self._resources.list(page.cursor if page else None),
            on_list_resource_templates=self._list_templates,
            on_read_resource=self._read,
            on_completion=lambda _, params: self._resources.complete(params),
            on_subscribe_resource=self.watching.subscribe,
            on_unsubscribe_resource=self.watching.unsubscribe,
            on_subscriptions_listen=self.watching.listen,
        )
        self.add_request_handler("logging/setLevel", types.SetLevelRequestParams, _set_level)
        self.middleware.append(self._explain)

    def get_capabilities(self, *args: Any, **kwargs: Any) -> types.ServerCapabilities:
        """The SDK assumes that a server with subscriptions also tells when a list changes."""
        return (
            super()
            .get_capabilities(*args, **kwargs)
            .model_copy(
                update={
                    "tools": types.ToolsCapability(list_changed=False),
                    "resources": types.ResourcesCapability(subscribe=True, list_changed=False),
                }
            )
        )

    @asynccontextmanager
    async def _lifespan(self, _: object) -> AsyncIterator[None]:
        try:
            yield
        finally:
            await self._calls.close()
            await self._offering.close()

    async def _explain(self, ctx: Context, call_next: CallNext) -> HandlerResult:
        """The SDK would hide the message of any error but its own."""
        try:
            return await call_next(ctx)
        except LegateError as error:
            is_clients = isinstance(error, NotFoundError | ConfigurationError)
            code = types.INVALID_PARAMS if is_clients else types.INTERNAL_ERROR
            raise MCPError(code, self._masker()(str(error))) from None

    async def _list_tools(self, ctx: Context, page: Paging) -> types.ListToolsResult:
        offered, mask = await asyncio.to_thread(self._offering.offered), self._masker()
        return types.ListToolsResult(
            tools=[results.tool_of(o.spec, mask) for o in offered.values()]
        )

    async def _call_tool(self, ctx: Context, params: types.CallToolRequestParams) -> Outcome:
        if params.request_state is not None:
            return await self._calls.go_on(ctx, params)
        offered = await asyncio.to_thread(self._offering.find, params.name)
        with acting_as(f"mcp:{ctx.request.state.actor}" if ctx.request else "mcp"):
            return await self._calls.start(ctx, self._run(offered, params.arguments or {}))

    async def _run(self, offered: Offered, arguments: dict[str, Json]) -> types.CallToolResult:
        try:
            result = await self._offering.call(offered, arguments)
            return results.result_of(result, runs_tool(result.agent), self._masker())
        except LegateError as error:
            return results.failure(self._masker()(str(error)))

    async def _list_templates(
        self, ctx: Context, page: Paging
    ) -> types.ListResourceTemplatesResult:
        return self._resources.templates()

    async def _read(
        self, ctx: Context, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        return types.ReadResourceResult(contents=[await self._resources.read(params.uri)])


async def _set_level(ctx: Context, params: types.SetLevelRequestParams) -> types.EmptyResult:
    connection_of(ctx).state["level"] = params.level
    return types.EmptyResult()
