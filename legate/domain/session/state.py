"""Session state, which changes only by operations that can be applied again in another order."""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import Literal

from legate.domain.attachments import without_files
from legate.domain.errors import InvalidPrefixError, SerializationError
from legate.domain.values import Frozen, Json, canonical

State = Mapping[str, Json]


Op = Literal["set", "delete", "add", "append"]

SHARED = ("user", "app")
SCOPES = (*SHARED, "temp")


class Change(Frozen):
    """`seen` is the version of a shared scope on which the change was decided."""

    op: Op
    key: str
    value: Json = None
    seen: int | None = None

    @property
    def overwrites(self) -> bool:
        return self.op in ("set", "delete")


def shared_scope(key: str) -> str | None:
    scope, colon, _ = key.partition(":")
    return scope if colon and scope in SHARED else None


def unshared(changes: Iterable[Change]) -> tuple[Change, ...]:
    return tuple(change for change in changes if not shared_scope(change.key))


def check_key(key: object) -> str:
    if not isinstance(key, str) or not key:
        raise SerializationError(f"a state key is non-empty text, not {key!r}")
    scope, colon, name = key.partition(":")
    if colon and not (scope in SCOPES and name):
        raise InvalidPrefixError(
            f"the state key {key!r} has a bad prefix; write user:NAME, app:NAME or temp:NAME"
        )
    return key


def canonical_state(state: State, mask: Callable[[str], str] = str) -> dict[str, Json]:
    return {
        canonical(check_key(key), mask=mask): without_files(value, f"the state {key!r}", mask)
        for key, value in state.items()
    }


def as_changes(values: State) -> tuple[Change, ...]:
    return tuple(Change(op="set", key=key, value=value) for key, value in values.items())


def is_number(value: Json) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def apply(state: State, changes: Iterable[Change]) -> State:
    """The state after `changes`. The state given, and the values in it, are left as they are.

    Nothing fails here, since a recorded change must apply whatever a sibling did first:
    `add` and `append` start afresh on a value of another type, and so does a sum that overflows.
    """
    after = dict(state)
    for change in changes:
        old = after.get(change.key)
        match change.op:
            case "set":
                after[change.key] = change.value
            case "delete":
                after.pop(change.key, None)
            case "add":
                after[change.key] = _sum(old, change.value)
            case "append":
                after[change.key] = [*(old if isinstance(old, list) else ()), change.value]
    return after


def _sum(old: Json, amount: Json) -> Json:
    try:
        total = old + amount
        return total if is_number(old) and math.isfinite(total) else amount
    except (TypeError, OverflowError):
        return amount


def check_owned(key: str, user_id: str | None, what: str = "the state key") -> None:
    if user_id is None and shared_scope(key) == "user":
        raise InvalidPrefixError(f"{what} {key!r} needs a session that has a user_id")
