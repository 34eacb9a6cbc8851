"""The variables that a template sees, fetched one at a time as it uses them."""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, Literal, NamedTuple

from legate.domain.session.state import SCOPES, State
from legate.domain.templates.sandbox import Variables
from legate.domain.values import MAX_BYTES, Json


class Query(NamedTuple):
    """Asks for the value at a path through the variables, or for its keys."""

    wants: Literal["value", "keys"]
    path: tuple[str | int, ...]


class Found(NamedTuple):
    """The answer to a query. A `view` is a mapping whose entries need queries of their own."""

    kind: Literal["value", "view", "missing"]
    value: Json = None


def variables(state: State, own_keys: State, **given: Json) -> Variables:
    """Build a template's variables. A key of the session's hides a scope of the same name."""
    scopes = {scope: _Scope(state, f"{scope}:") for scope in SCOPES}
    return {**scopes, **own_keys, **given, "state": state}


def look_up(variables: Variables, query: Query) -> Found:
    value: Any = variables
    try:
        for key in query.path:
            value = value[key]
    except (KeyError, AttributeError):
        return Found("missing")
    if query.wants == "keys":
        return Found("value", list(value))
    is_lazy = isinstance(value, Mapping) and not isinstance(value, dict)
    return Found("view") if is_lazy else Found("value", value)


class View(Mapping[str, Any]):
    """Variables that `fetch` supplies on first use, perhaps from another process."""

    def __init__(self, fetch: Callable[[Query], Found], path: tuple[str | int, ...] = ()) -> None:
        self._fetch = fetch
        self._path = path
        self._values: dict[str, Any] = {}

    def __getitem__(self, key: str) -> Any:
        if not isinstance(key, str | int) or len(str(key)) > MAX_BYTES:
            raise KeyError(key)
        if key not in self._values:
            kind, value = self._fetch(Query("value", path := (*self._path, key)))
            if kind == "missing":
                raise KeyError(key)
            self._values[key] = View(self._fetch, path) if kind == "view" else value
        return self._values[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return repr(dict(self))

    @cached_property
    def _keys(self) -> list[str]:
        return list(self._fetch(Query("keys", self._path)).value)


class _Scope(Mapping[str, Json]):
    """A view of the state's keys that have a prefix. Shared scopes are read only when used."""

    def __init__(self, state: State, prefix: str) -> None:
        self._state = state
        self._prefix = prefix

    def __getitem__(self, key: str) -> Json:
        return self._state[f"{self._prefix}{key}"]

    def __iter__(self) -> Any:
        return (k.removeprefix(self._prefix) for k in self._state if k.startswith(self._prefix))

    def __len__(self) -> int:
        return len(list(iter(self)))
