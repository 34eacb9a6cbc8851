"""What an agent tells A2A clients about itself."""

from typing import Any

from a2a import types as a2a
from a2a.server.request_handlers.response_helpers import agent_card_to_dict

from legate import __version__
from legate.domain.agent.definition import Definition

_VERSIONS = ("1.0", "0.3")
_MODES = ("text/plain", "application/json")
_FILES = ("image/*", "audio/*", "application/pdf")


def card_of(agent: Definition, url: str) -> dict[str, Any]:
    """Make an agent's card, which shows neither its instruction nor its tools."""
    name = agent.name
    description = agent.description or f"The agent {name}."
    bearer = a2a.HTTPAuthSecurityScheme(scheme="bearer")
    card = a2a.AgentCard(
        name=name,
        description=description,
        version=__version__,
        supported_interfaces=[
            a2a.AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version=version)
            for version in _VERSIONS
        ],
        capabilities=a2a.AgentCapabilities(streaming=True, push_notifications=False),
        security_schemes={"bearer": a2a.SecurityScheme(http_auth_security_scheme=bearer)},
        security_requirements=[a2a.SecurityRequirement(schemes={"bearer": a2a.StringList()})],
        default_input_modes=(*_MODES, *_FILES),
        default_output_modes=_MODES,
        skills=[a2a.AgentSkill(id=name, name=name, description=description, tags=["legate"])],
    )
    return agent_card_to_dict(card)
