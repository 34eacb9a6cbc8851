"""Personas, which are one person's presets and so are kept beside the log, not in it."""

from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from legate.application.app import Legate, core_of
from legate.application.finding import ExactId
from legate.application.results import checked_id
from legate.cli.files import write_whole
from legate.domain.errors import ConfigurationError, NotFoundError
from legate.domain.names import unknown
from legate.domain.state import canonical_state, check_owned
from legate.domain.values import Frozen, Json, explain
from legate.models.registry import resolve_model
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
        self._file: Path = core_of(legate).settings.key_file.with_name("personas.json")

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
        """The saved one, or else the agent as it is."""
        agents = [Persona(name=row.name, agent=row.name) for row in self._legate.agents.list()]
        known = {each.name: each for each in (*agents, *self.all())}
        if name not in known:
            raise NotFoundError(unknown("persona or agent", name, known))
        return known[name]

    def behind(self, session: SessionRow) -> Persona:
        """The one whose model the session used last, so that its history goes to no other."""
        used = [call.model for call in self._legate.sessions.usage(ExactId(session.id))[-1:]]
        for each in self.all():
            if (
                each.agent == session.agent
                and each.model
                and resolve_model(each.model).name in used
            ):
                return each
        return Persona(name=session.agent, agent=session.agent)

    def add(self, persona: Persona) -> None:
        checked_id("persona", persona.name)
        self._legate.agents.status(persona.agent)
        if persona.model:
            resolve_model(persona.model)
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
