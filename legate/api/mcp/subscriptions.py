"""Telling subscribers that a resource has changed. Any process can change one, so this polls."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

import mcp_types as types
from mcp.server.subscriptions import InMemorySubscriptionBus, ListenHandler, ResourceUpdated
from mcp.shared.exceptions import MCPError

from legate.api.mcp.calls import Context, connection_of
from legate.api.mcp.resources import Resources

_POLL_S = 0.5
_MAX_WATCHED = 100


class Subscriptions:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._listeners: set[ListenHandler] = set()

    async def subscribe(
        self, ctx: Context, params: types.SubscribeRequestParams
    ) -> types.EmptyResult:
        connection, uri = connection_of(ctx), params.uri
        if "watched" not in connection.state:
            connection.exit_stack.callback(_stop, connection.state.setdefault("watched", {}))
        watched: dict[str, asyncio.Task[None]] = connection.state["watched"]
        _check_count(len({*watched, uri}))
        seen = await self._resources.version(uri)
        if uri not in watched:
            tell = partial(ctx.session.send_resource_updated, uri)
            watched[uri] = asyncio.create_task(self._watch(uri, seen, tell))
        return types.EmptyResult()

    async def unsubscribe(
        self, ctx: Context, params: types.UnsubscribeRequestParams
    ) -> types.EmptyResult:
        if task := connection_of(ctx).state.get("watched", {}).pop(params.uri, None):
            task.cancel()
        return types.EmptyResult()

    async def listen(
        self, ctx: Context, params: types.SubscriptionsListenRequestParams
    ) -> types.SubscriptionsListenResult:
        """From protocol 2026-07-28, a subscription is one request that stays open."""
        uris = params.notifications.resource_subscriptions or []
        _check_count(len(uris))
        bus, watched = InMemorySubscriptionBus(), {}
        self._listeners.add(listener := ListenHandler(bus))
        try:
            versions = {uri: await self._resources.version(uri) for uri in uris}
            for uri, seen in versions.items():
                tell = partial(bus.publish, ResourceUpdated(uri=uri))
                watched[uri] = asyncio.create_task(self._watch(uri, seen, tell))
            # Changes to lists are not told, so the acknowledgement must not promise them.
            only = types.SubscriptionFilter(resource_subscriptions=uris)
            return await listener(ctx, params.model_copy(update={"notifications": only}))
        finally:
            self._listeners.discard(listener)
            _stop(watched)

    def close(self) -> None:
        """End the open subscriptions, for which a stopping server would wait in vain."""
        for listener in self._listeners:
            listener.close()

    async def _watch(self, uri: str, seen: object, tell: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(_POLL_S)
            if (now := await self._resources.version(uri)) != seen:
                seen = now
                await tell()


def _check_count(count: int) -> None:
    if count > _MAX_WATCHED:
        raise MCPError(types.INVALID_PARAMS, f"a client can watch {_MAX_WATCHED} resources at most")


def _stop(watched: dict[str, asyncio.Task[None]]) -> None:
    for task in watched.values():
        task.cancel()
