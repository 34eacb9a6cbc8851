"""Refuse a new attachment that no model would be shown."""

from collections.abc import Iterator, Mapping

from legate.domain.agent.definition import WORKFLOWS
from legate.domain.attachments import Attachment
from legate.domain.errors import ConfigurationError
from legate.domain.session.requests import RunRequest
from legate.runtime.attachments import media_types_of, takes
from legate.runtime.environment import BoundAgent


def check_attachments(team: BoundAgent, request: RunRequest) -> None:
    """Raise unless the agent takes each attachment. In a workflow, one step that does is enough."""
    for attachment in request.attachments:
        steps = _steps(team.members, request.transfer_to or team.name)
        reasons = [_refusal(step, attachment) for step in steps]
        if reasons and all(reasons):
            what = repr(attachment.name) if attachment.name else "the attachment"
            raise ConfigurationError(f"{what} is {attachment.media_type}, and {reasons[0]}")


def _steps(members: Mapping[str, BoundAgent], name: str) -> Iterator[BoundAgent]:
    definition = members[name].blueprint.definition
    if definition.type not in WORKFLOWS:
        yield members[name]
        return
    for child in definition.children.values():
        yield from _steps(members, child)


def _refusal(agent: BoundAgent, attachment: Attachment) -> str | None:
    if agent.blueprint.definition.type == "a2a":
        return f"agent {agent.name!r} passes only a message's text to its remote agent"
    if not agent.model or takes(agent.model, attachment):
        return None
    kinds = ", ".join(media_types_of(agent.model))
    taken = f"{kinds} and text files" if kinds else "only text files"
    return f"the model {agent.model.name} of agent {agent.name!r} cannot take it: it takes {taken}"
