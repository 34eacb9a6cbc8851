"""The read model of saved agents: one row an agent, with its latest version."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, select

from legate.domain.agent.aggregate import (
    AgentDefined,
    AgentDefinition,
    AgentDeleted,
    AgentStarted,
    AgentStopped,
)
from legate.projections.tables import agents
from legate.store.rows import Recorded


def project(connection: Connection, events: Sequence[tuple[int, Recorded]]) -> None:
    """A deleted agent keeps its row, because its next version continues the numbering."""
    for position, recorded in events:
        changes: dict[str, Any]
        match event := recorded.event:
            case AgentDefined():
                latest = event.model_dump(mode="json", exclude_defaults=True)
                changes = {"latest": latest, "deleted": False}
            case AgentStopped() | AgentStarted():
                changes = {"stopped": isinstance(event, AgentStopped)}
            case AgentDeleted():
                changes = {"deleted": True, "stopped": False}
            case _:
                continue
        update = agents.update().where(agents.c.name == event.name).values(changes)
        if not connection.execute(update).rowcount and isinstance(event, AgentDefined):
            new = {"position": position, "name": event.name, "stopped": False}
            connection.execute(agents.insert().values(new | changes))


def read(connection: Connection, name: str | None = None) -> dict[str, AgentDefinition]:
    """Return all agents, or the named one, by name. Each has only its latest version."""
    query = select(agents) if name is None else select(agents).where(agents.c.name == name)
    return {
        row.name: AgentDefinition(
            row.name, [AgentDefined.model_validate(row.latest)], not row.deleted, row.stopped
        )
        for row in connection.execute(query)
    }
