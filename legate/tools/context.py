"""The context that a running tool is given, and its view of the session's state."""

import asyncio
import copy
from collections.abc import Callable, Iterator, MutableMapping
from dataclasses import dataclass, field
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from legate.auth.access import Access
from legate.domain.attachments import Attachment, without_files
from legate.domain.errors import SerializationError
from legate.domain.session import state as states
from legate.domain.session.state import Change, Op, State
from legate.domain.values import Json, canonical, to_json

Deps_co = TypeVar("Deps_co", covariant=True, default=Any)

ReadScope = Callable[[str], tuple[int, State]]
"""Returns the current version and contents of a shared scope."""


class ToolState(MutableMapping[str, Json]):
    """The session's state. Changes commit with the tool's result, and are dropped if it fails.

    A shared scope is read when one of its keys is first used. `check` is given each key and value
    that is read, and may raise.
    """

    def __init__(
        self,
        state: State,
        read_scope: ReadScope = lambda _: (0, {}),
        user_id: str | None = None,
        check: Callable[[str, Json], None] | None = None,
    ) -> None:
        self._check = check
        self._state = state
        self._read_scope = read_scope
        self._user_id = user_id
        self._seen: dict[str, int] = {}
        self._changes: list[Change] = []
        self._copies: dict[str, Json] = {}

    def __getitem__(self, key: str) -> Json:
        if key not in self._copies:
            value = self._load(key)[key]
            if self._check:
                self._check(key, value)
            self._copies[key] = copy.deepcopy(value)
        return self._copies[key]

    def __contains__(self, key: object) -> bool:
        return key in self._load(key)

    def __setitem__(self, key: str, value: Json) -> None:
        self._change("set", key, _stored(key, value))
        self._copies[key] = value

    def __delitem__(self, key: str) -> None:
        if key not in self._load(key):
            raise KeyError(key)
        self._change("delete", key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._load(*(f"{scope}:" for scope in states.SHARED)))

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __repr__(self) -> str:
        return repr(dict(self))

    def clear(self) -> None:
        """Delete the session's own keys. Shared ones are deleted only by name."""
        for key in [key for key in self._state if not states.shared_scope(key)]:
            del self[key]

    def add(self, key: str, amount: float = 1) -> None:
        """Add to a number, from 0. Unlike `+=`, this loses nothing beside a parallel call."""
        amount = _stored(key, amount)
        if not (states.is_number(amount) and states.is_number(self._load(key).get(key, 0))):
            raise SerializationError(f"the state {key!r} and what is added to it must be numbers")
        self._keep_edit(key)
        self._change("add", key, amount)

    def append(self, key: str, item: Json) -> None:
        """Append to a list, from empty. This loses nothing beside a parallel call."""
        if not isinstance(self._load(key).get(key, []), list):
            raise SerializationError(f"the state {key!r} is not a list")
        self._keep_edit(key)
        self._change("append", key, _stored(key, item))

    def _finish(self) -> list[Change]:
        for key in list(self._copies):
            self._keep_edit(key)
        return self._changes

    def _keep_edit(self, key: str) -> None:
        """Turn an edit in place, such as `state["cart"].pop()`, into a change."""
        if key in self._copies:
            value = _stored(key, self._copies[key])
            if to_json(value) != to_json(self._state[key]):
                self._change("set", key, value)

    def _load(self, *keys: object) -> State:
        for key in keys:
            scope = states.shared_scope(key) if isinstance(key, str) else None
            if scope and scope not in self._seen:
                self._seen[scope], values = self._read_scope(scope)
                self._state = {**self._state, **values}
        return self._state

    def _change(self, op: Op, key: str, value: Json = None) -> None:
        states.check_owned(states.check_key(key), self._user_id)
        self._load(key)
        change = Change(
            op=op, key=key, value=value, seen=self._seen.get(states.shared_scope(key) or "")
        )
        self._copies.pop(key, None)
        self._changes.append(change)
        self._state = states.apply(self._state, [change])


def _stored(key: str, value: object) -> Json:
    return without_files(value, f"the state {key!r}")


def changes_of(state: ToolState, mask: Callable[[str], str]) -> tuple[Change, ...]:
    """Return the changes that a finished tool made to the state, with secrets masked."""
    return tuple(
        Change.model_validate(
            {
                **dict(each),
                "key": canonical(each.key, mask=mask),
                "value": canonical(each.value, mask=mask),
            }
        )
        for each in state._finish()
    )


@dataclass(frozen=True)
class Withheld:
    """Stands for dependencies that may not be used. `refuse` raises when they are asked for."""

    refuse: Callable[[], object]


@dataclass(frozen=True, slots=True)
class ToolContext(Generic[Deps_co]):
    """Given to callbacks, and to a tool or an approval rule that has a parameter of this type.

    `input` is what the agent was asked, and `attachments` are the files that came with it.
    `earlier_attachments` are the other files of the user's earlier messages, oldest first.
    `idempotency_key` is unique to the call, and the same if that call has to run again.
    """

    app_name: str
    agent: str
    user_id: str | None
    session_id: str
    run_id: str
    input: str
    idempotency_key: str
    state: ToolState
    _access: Access = field(repr=False)
    _loop: asyncio.AbstractEventLoop = field(default_factory=asyncio.get_running_loop, repr=False)
    _connections: list[str] = field(default_factory=list, repr=False)
    _lost: set[str] = field(default_factory=set, repr=False)
    attachments: tuple[Attachment, ...] = ()
    earlier_attachments: tuple[Attachment, ...] = ()
    _deps: Any = field(default=None, repr=False)

    @property
    def deps(self) -> Deps_co:
        """What the agent's `deps` factory gave, and None if there is no factory."""
        if type(self._deps) is Withheld:
            self._deps.refuse()
        return cast(Deps_co, self._deps)

    @property
    def http(self) -> Any:
        """A guarded `httpx` client that adds mapped credentials: async in async code."""
        from legate.tools.http.client import client_for

        return client_for(self._access, self._loop, self._lost)

    def secret(self, credential: str, field: str | None = None) -> str:
        """A value of a stored credential: by default its key, token or password."""
        return self._access.secret(credential, field)


def access_of(context: ToolContext) -> Access:
    return context._access


def connections_of(context: ToolContext) -> list[str]:
    """The ids of the connections to an MCP server that the call has been sent on, in order."""
    return context._connections


def lost_requests_of(context: ToolContext) -> set[str]:
    """The writes of `context.http` that got no answer, whatever the tool made of that."""
    return context._lost
