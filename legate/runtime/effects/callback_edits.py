"""The copies that callbacks are given. An edit of one takes effect or is refused, never lost."""

from copy import deepcopy
from dataclasses import replace
from typing import Any, Generic, TypeVar

from legate.domain.errors import ConfigurationError
from legate.domain.messages import NO_SETTINGS, Reply, Request
from legate.domain.values import Json

T = TypeVar("T")

_FIXED = ("model", "tools", "output_schema", "temperature", "settings")


class Copy(Generic[T]):
    """A `value` for one callback, which must not be able to change what the record says."""

    def __init__(self, original: T) -> None:
        self.original = original
        self.value = self._copied()

    def outcome(self, returned: Any) -> Any:
        """What the callback returned, or else the value if it was edited in place."""
        return self.value if returned is None and self.value != self.original else returned

    def _copied(self) -> T:
        return deepcopy(self.original)


class ArgumentsCopy(Copy[Json]):
    """A call's arguments. They are fixed, as the model goes on from the call that it made."""

    def outcome(self, returned: Any) -> Any:
        if returned is None and self.value != self.original:
            raise ConfigurationError(
                "it changed `arguments` in place, which cannot change the call; raise or return a "
                "result to stop the call, set the value in the tool itself, or edit a copy"
            )
        return returned


class RequestCopy(Copy[Request]):
    """A model's request, of which the system prompt and the messages can be replaced."""

    def outcome(self, returned: Any) -> Any:
        if isinstance(returned, Reply):
            return returned
        if isinstance(returned, str) and self.value != self.original:
            raise ConfigurationError("it edited the request and returned text; return a Request")
        if not isinstance(request := super().outcome(returned), Request):
            return request
        for name in _FIXED:
            given = getattr(request, name)
            is_left_out = given in (None, (), "", NO_SETTINGS)
            if not is_left_out and _plain(given) != _plain(getattr(self.original, name)):
                raise ConfigurationError(
                    f"it changed the request's `{name}`, but only `system` and `messages` can "
                    "change; set the rest on the agent"
                )
        # A known message is recorded as a range, and is known by its identity.
        known = {id(copy): message for copy, message in self._messages if copy == message}
        return replace(request, messages=[known.get(id(each), each) for each in request.messages])

    def _copied(self) -> Request:
        request = self.original
        self._messages = [(deepcopy(m) if m.calls or m.opaque else m, m) for m in request.messages]
        return replace(
            request,
            messages=[copy for copy, _ in self._messages],
            tools=deepcopy(request.tools),
            output_schema=deepcopy(request.output_schema),
        )


def _plain(value: object) -> object:
    return tuple(value) if isinstance(value, list) else value
