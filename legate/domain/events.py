"""The base of all events, and the tombstones. Each aggregate declares its own events.

Topics, field names and defaults are the stored format: a field at its default is not written.
To change an event, raise its `schema_version` and add an upcaster for the version before.
"""

from collections.abc import Callable
from typing import Any, ClassVar, Self

from legate.domain.values import Frozen, Json, canonical

TOPICS: dict[str, type["DomainEvent"]] = {}
UPCASTERS: dict[tuple[str, int], Callable[[dict[str, Json]], dict[str, Json]]] = {}
"""For a topic and a schema version, the function that gives the next version's fields."""


class DomainEvent(Frozen):
    topic: ClassVar[str]
    schema_version: ClassVar[int] = 1

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "topic" in vars(cls):
            TOPICS[cls.topic] = cls

    def masked(self, mask: Callable[[str], str]) -> Self:
        """The event with every secret in its texts masked."""
        return self.model_validate(canonical(self, mask=mask))


class Erased(DomainEvent):
    """A tombstone: the one event with no seal, as its stream's key is destroyed with it."""


class SessionErased(Erased):
    topic = "session.erased"


class UserErased(Erased):
    topic = "user.erased"


class SecretErased(Erased):
    topic = "secret.erased"


class PlanErased(Erased):
    topic = "plan.erased"


class InvariantsErased(Erased):
    topic = "invariant.erased"


class RequestErased(Erased):
    topic = "request.erased"


class PrincipalErased(Erased):
    topic = "principal.erased"


TOMBSTONES: dict[str, type[Erased]] = {
    kind.topic: kind
    for kind in (
        SessionErased,
        UserErased,
        SecretErased,
        PlanErased,
        InvariantsErased,
        RequestErased,
        PrincipalErased,
    )
}
