"""What a running tool knows of its call, and its view of the session's state."""

import copy
from collections.abc import Iterator, MutableMapping
from dataclasses import dataclass

from legate.domain import state as states
from legate.domain.errors import SerializationError
from legate.domain.state import Change, State
from legate.domain.values import Json, canonical, to_json


class ToolState(MutableMapping[str, Json]):
    """The session's state. Changes commit with the tool's result, and are dropped if it fails."""

    def __init__(self, state: State) -> None:
        self._state = state
        self._changes: list[Change] = []
        self._lent: dict[str, Json] = {}

    def __getitem__(self, key: str) -> Json:
        if key not in self._lent:
            self._lent[key] = copy.deepcopy(self._state[key])
        return self._lent[key]

    def __setitem__(self, key: str, value: Json) -> None:
        self._change(Change(op="set", key=states.check_key(key), value=_stored(key, value)))
        self._lent[key] = value

    def __delitem__(self, key: str) -> None:
        if key not in self._state:
            raise KeyError(key)
        self._change(Change(op="delete", key=key))

    def __iter__(self) -> Iterator[str]:
        return iter(self._state)

    def __len__(self) -> int:
        return len(self._state)

    def add(self, key: str, amount: float = 1) -> None:
        """Add to a number, from 0. Unlike `+=`, this loses nothing beside a parallel call."""
        amount = _stored(key, amount)
        if not (states.is_number(amount) and states.is_number(self.get(key, 0))):
            raise SerializationError(f"the state {key!r} and what is added to it must be numbers")
        self._keep_edit(key)
        self._change(Change(op="add", key=states.check_key(key), value=amount))

    def append(self, key: str, item: Json) -> None:
        """Append to a list, from empty. This loses nothing beside a parallel call."""
        if not isinstance(self.get(key, []), list):
            raise SerializationError(f"the state {key!r} is not a list")
        self._keep_edit(key)
        self._change(Change(op="append", key=states.check_key(key), value=_stored(key, item)))

    def _finish(self) -> list[Change]:
        for key in list(self._lent):
            self._keep_edit(key)
        return self._changes

    def _keep_edit(self, key: str) -> None:
        """Turn an edit in place, such as `state["cart"].pop()`, into a change."""
        if key in self._lent:
            value = _stored(key, self._lent[key])
            if to_json(value) != to_json(self._state[key]):
                self._change(Change(op="set", key=key, value=value))

    def _change(self, change: Change) -> None:
        self._lent.pop(change.key, None)
        self._changes.append(change)
        self._state = states.apply(self._state, [change])


def _stored(key: str, value: object) -> Json:
    return canonical(value, f"the state {key!r}")


def changes_of(state: ToolState) -> list[Change]:
    """All that a tool has changed, once it has returned."""
    return state._finish()


@dataclass(frozen=True, slots=True)
class ToolContext:
    """Given to a tool that has a parameter of this type.

    `idempotency_key` is unique to the call, and the same if that call has to run again.
    """

    app_name: str
    agent: str
    user_id: str | None
    session_id: str
    run_id: str
    idempotency_key: str
    state: ToolState
