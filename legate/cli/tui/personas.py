"""Personas: one person's presets for the chat, kept in a file and not in the log."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from legate.application.app import Legate
from legate.application.results import ExactId, checked_id
from legate.cli.files import write_whole
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.session.state import canonical_state, check_owned
from legate.domain.validation import unknown
from legate.domain.values import Frozen, Json, explain
from legate.projections.records import SessionRow


class Persona(Frozen):
    """An agent, perhaps on another `model`, whose sessions begin with this user and state."""

    name: str
    agent: str
    model: str | None = None
    user_id: str | None = None
    state: dict[str, Json] = {}


_FILE = TypeAdapter(list[Persona])


class Personas:
    def __init__(self, legate: Legate) -> None:
        self._legate = legate
        self._file: Path = legate.config.key_file.with_name("personas.json")

    def all(self) -> list[Persona]:
        try:
            return _FILE.validate_json(self._file.read_text("utf-8-sig"))
        except FileNotFoundError:
            return []
        except ValidationError as error:
            raise ConfigurationError(f"{self._file}: {explain(error)}") from None
        except (OSError, UnicodeDecodeError) as error:
            raise ConfigurationError(f"{self._file} cannot be read: {error}") from None

    def named(self, name: str) -> Persona:
        """The saved persona of this name, or else one that stands for the agent of this name."""
        agents = [Persona(name=row.name, agent=row.name) for row in self._legate.agents.list()]
        known = {each.name: each for each in (*agents, *self.all())}
        if name not in known:
            raise NotFoundError(unknown("persona or agent", name, known))
        return known[name]

    def of_session(self, session: SessionRow) -> Persona:
        """The persona with the session's latest model, so that no other model gets its history."""
        used = [call.model for call in self._legate.sessions.usage(ExactId(session.id))[-1:]]
        for each in self.all():
            model = each.model if each.agent == session.agent else None
            if model and self._legate.agents.model_name(model) in used:
                return each
        return Persona(name=session.agent, agent=session.agent)

    def add(self, persona: Persona) -> None:
        checked_id("persona", persona.name)
        self._legate.agents.status(persona.agent)
        if persona.model:
            self._legate.agents.model_name(persona.model)
        for key in canonical_state(persona.state):
            check_owned(key, persona.user_id)
        if any(each.name == persona.name for each in self.all()):
            raise ConfigurationError(f"there is already a persona {persona.name!r}")
        self._write([*self.all(), persona])

    def remove(self, name: str) -> None:
        self._write([each for each in self.all() if each.name != name])

    def _write(self, personas: list[Persona]) -> None:
        self._file.parent.mkdir(0o700, parents=True, exist_ok=True)
        content = _FILE.dump_json(personas, indent=2, exclude_defaults=True)
        write_whole(self._file, f"{content.decode()}\n")
