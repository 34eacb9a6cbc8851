"""The dialog for choosing an agent or a persona to chat with, or creating one."""

import json

from rich.text import Text
from textual.app import ComposeResult
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Footer, OptionList, Static

from legate.application.app import Legate
from legate.cli.parsing import names_in
from legate.cli.tui.dialogs import Entry, form
from legate.cli.tui.notices import notifying_errors
from legate.cli.tui.personas import Persona, Personas
from legate.cli.tui.renderables import line
from legate.cli.tui.session_screen import SessionScreen
from legate.demo.tour import demo_model, load_recording
from legate.domain.errors import ConfigurationError, ConflictError
from legate.formatting.wording import dotted

_WELCOME = """\
Legate runs AI agents and records each step, so that you can see why one did something.

There is no agent here yet. Make one, or first step through a recorded run, which needs no key."""


class AgentPicker(ModalScreen[Persona | None]):
    BINDINGS = [
        ("escape", "dismiss(None)", "Close"),
        ("a", "new_agent", "New agent"),
        ("p", "new_persona", "New persona"),
        ("delete", "remove", "Delete persona"),
    ]

    def __init__(self, legate: Legate) -> None:
        super().__init__()
        self._legate = legate
        self._personas = Personas(legate)
        self._saved: list[Persona] = []
        self._choices: list[Persona] = []

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static()
            yield OptionList()
        yield Footer()

    def on_mount(self) -> None:
        self._fill()

    def _fill(self) -> None:
        agents = []
        with notifying_errors(self):
            agents = self._legate.agents.list()
            self._saved = self._personas.all()
        self._choices = [*self._saved, *(Persona(name=a.name, agent=a.name) for a in agents)]
        notes = [dotted(f"persona of {p.agent}", p.model, ", ".join(p.state)) for p in self._saved]
        notes += [
            dotted(
                "stopped" if a.status == "stopped" else None,
                a.description or a.model or a.definition.type,
            )
            for a in agents
        ]
        rows = [
            line(each.name).append(line(f"  {note}", "dim"))
            for each, note in zip(self._choices, notes, strict=True)
        ]
        intro = Text("Talk with", "bold") if agents else Text(_WELCOME)
        self.query_one(Static).update(intro)
        options = self.query_one(OptionList).clear_options()
        options.add_options([*rows, "Make an agent…", "Step through a recorded run"])
        options.highlighted = 0

    def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        event.stop()
        if not self.is_active:  # A second key, behind the one that left this screen.
            return
        if event.option_index < len(self._choices):
            self.dismiss(self._choices[event.option_index])
        elif event.option_index == len(self._choices):
            self.action_new_agent()
        else:
            with notifying_errors(self):
                session_id = load_recording(self._legate)[0]
                self.dismiss(None)
                self.app.push_screen(SessionScreen(self._legate, session_id))

    def action_new_agent(self) -> None:
        def save(values: dict[str, str]) -> Persona:
            name, tools = values["name"], names_in(values["tools"])
            if any(row.name == name for row in self._legate.agents.list()):
                raise ConflictError(f"there is already an agent {name!r}")
            keys = {"model": values["model"] or None, "instruction": values["instruction"]}
            self._legate.agents.save(name, tools=tools, **keys)
            return Persona(name=name, agent=name)

        entries = {
            "name": Entry("Name", "assistant"),
            "model": Entry(_model_label(self._legate), demo_model(self._legate)),
            "instruction": Entry("Instruction", "You are a helpful assistant."),
            "tools": Entry("Tools", "calculator, current_time"),
        }
        self.app.push_screen(form("New agent", entries, "Create", save), self._dismiss_with)

    def action_new_persona(self) -> None:
        def save(values: dict[str, str]) -> Persona:
            try:
                state = json.loads(values["state"] or "{}")
            except (ValueError, RecursionError) as error:
                raise ConfigurationError(f"the state is not JSON: {error}") from None
            if not isinstance(state, dict):
                raise ConfigurationError('the state is an object, such as {"language": "de"}')
            preset = {key: values[key] or None for key in ("model", "user_id")}
            persona = Persona(name=values["name"], agent=values["agent"], state=state, **preset)
            self._personas.add(persona)
            return persona

        chosen = self._highlighted()
        entries = {
            "name": Entry("Name"),
            "agent": Entry("Agent", chosen.agent if chosen else ""),
            "model": Entry("Model", example="the agent's own"),
            "user_id": Entry("User id", example="none"),
            "state": Entry("State that its sessions begin with", example='{"language": "de"}'),
        }
        self.app.push_screen(form("New persona", entries, "Save", save), self._dismiss_with)

    def action_remove(self) -> None:
        if (chosen := self._highlighted()) and any(chosen is each for each in self._saved):
            name = chosen.name
            asking = form(f"Delete {name}?", {}, "Delete", lambda _: self._personas.remove(name))
            self.app.push_screen(asking, lambda _: self._fill())

    def _highlighted(self) -> Persona | None:
        return next(iter(self._choices[self.query_one(OptionList).highlighted or 0 :]), None)

    def _dismiss_with(self, persona: Persona | None) -> None:
        if persona:
            self.dismiss(persona)


def _model_label(legate: Legate) -> str:
    if legate.config.model or not demo_model(legate).startswith("local/"):
        return "Model"
    return "Model: this local one is a 3.4 GB download. Or use gemini/…, openai/… or ollama/…"
