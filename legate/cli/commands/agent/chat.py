"""`legate agent chat`."""

import io
import shlex
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import typer

from legate.cli.app import open_backend, session_named
from legate.cli.commands.agent.decisions import decide
from legate.cli.commands.agent.execute import (
    AttachOption,
    SessionOption,
    UserOption,
    read_attachments,
    resolve_session,
)
from legate.cli.options import AgentName
from legate.cli.remote.options import command_prefix
from legate.cli.render.pending import print_choices, print_request
from legate.cli.render.result import (
    EXIT_STATUSES,
    json_of,
    print_answer,
    print_errors,
    print_progress,
    print_sleep,
    warning_of_ended_run,
)
from legate.cli.render.terminal import Screen, err, fail, out, print_error
from legate.domain.errors import ConflictError
from legate.formatting import wording
from legate.formatting.wording import short_id

if TYPE_CHECKING:
    from legate.application.results import Result
    from legate.cli.backend import Agent, Backend
    from legate.domain.attachments import Attachment
    from legate.projections.records import Event, MessageRow, Pending

_RECALLED_MESSAGES = 20
_RECALLED_CHARS = 1000
_PROMPT = "you> "


def chat(
    name: AgentName,
    attach: AttachOption = None,
    session_id: SessionOption = None,
    user_id: UserOption = None,
) -> None:
    """Talk with an agent. Each line is one message.

    End with exit, quit or Ctrl-D. Ctrl-C cancels the current turn.
    Attached files go with the first message.
    """
    screen, files = err if out.as_json else out, read_attachments(attach)
    with open_backend() as app, app.agents.get(name) as agent:
        session_id = resolve_session(app, session_id) or str(uuid.uuid4())
        err.hint(f"Chatting with {name}. End with exit, quit or Ctrl-D.")
        talk = _Chat(app, agent, session_id, user_id, screen, files)
        try:
            with suppress(EOFError):
                talk.run()
        finally:
            if out.as_json:
                out.json([json_of(app, result) for result in talk.results])
        for request in talk.waiting:
            err.warn(f"The session still waits on request {request.id}:")
            print_choices(request, err)
        if talk.results:
            again = ["agent", "chat", name, "--session-id", short_id(session_id)]
            err.hint(f"To go on: {command_prefix()} {shlex.join(again)}")
    statuses = [EXIT_STATUSES[result.status] for result in talk.results] or [0]
    raise typer.Exit(1 if 1 in statuses else 3 if talk.waiting else statuses[-1])


@dataclass
class _Chat:
    """A chat in progress. `results` holds the latest result of each of its runs."""

    app: "Backend"
    agent: "Agent"
    session_id: str
    user_id: str | None
    screen: Screen
    unsent: list["Attachment"]
    results: list["Result"] = field(default_factory=list)
    waiting: list["Pending"] = field(default_factory=list)

    def run(self) -> None:
        """Read and answer messages until an EOFError."""
        if sys.stdin.isatty():
            import readline  # noqa: F401  Importing it gives `input` editing and history.
        elif isinstance(sys.stdin, io.TextIOWrapper):
            sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict")
        if session_named(self.app, self.session_id):
            _print_history(self.app.sessions.messages(self.session_id), self.agent.name)
            self.waiting = self.app.pending.list(session_id=self.session_id)
        text = ""
        while True:
            try:
                if text:
                    self._turn(text)
                if not text or self.results[-1].status == "suspended":
                    self._decide_pending()
                elif self.waiting:
                    err.hint("An earlier request still waits. Enter asks about it.")
            except KeyboardInterrupt:
                if not sys.stdin.isatty():
                    raise
                self.waiting = self.waiting and self.app.pending.list(session_id=self.session_id)
                err.warn(" Left waiting." if self.waiting else " Cancelled.")
            text = _read(_PROMPT)

    def _turn(self, text: str) -> None:
        report, self.waiting = _RunCollector(self.agent.name), []
        user = ... if self.user_id is None else self.user_id
        files, self.unsent = self.unsent, []
        items = self.agent.stream(text, attachments=files, session_id=self.session_id, user_id=user)
        with warning_of_ended_run(self.app, self.session_id), closing(items):
            _print_turn(items, report, self.screen)
        self._keep(report.result(self.app))

    def _decide_pending(self) -> None:
        while self.waiting:
            if self.waiting[0].kind == "question" and self._is_guarded():
                print_request(self.waiting[0], err, choices=False)
                return  # The next message answers it, and is screened.
            try:
                result = decide(self.app, self.waiting[0], _read)
            except ConflictError as error:  # Someone else was quicker.
                print_error(str(error))
                self.waiting = self.app.pending.list(session_id=self.session_id)
                continue
            if not result:
                err.hint("Enter asks again. A new message leaves it waiting.")
                return
            print_answer(result, self.screen)
            self._keep(result)

    def _is_guarded(self) -> bool:
        events = self.app.sessions.events(self.session_id)
        hooks = {each.data.get("hook") for each in events if each.type == "callback.finished"}
        return not hooks.isdisjoint(("before_agent", "before_model"))

    def _keep(self, result: "Result") -> None:
        print_errors(result)
        print_sleep(result)
        self.results = [*(each for each in self.results if each.run_id != result.run_id), result]
        self.waiting = result.pending


class _RunCollector:
    """Builds a run's result from its events, and prints its calls on standard error."""

    _end: "Event"

    def __init__(self, agent: str) -> None:
        from legate.domain.messages import NO_USAGE

        self._agent = agent
        self._usage = NO_USAGE

    def add(self, event: "Event") -> None:
        from legate.domain.messages import Usage

        if event.type in ("run.finished", "run.suspended"):
            self._end = event
        elif event.type in ("model.responded", "model.failed", "tool.finished"):
            self._usage += Usage(**event.data.get("reply", event.data)["usage"])
        print_progress(event)

    def result(self, app: "Backend") -> "Result":
        from legate.application.results import Result

        end, data = self._end, self._end.data
        run = end.session_id, end.run_id or "", self._agent, self._usage
        pending = app.pending.list(session_id=end.session_id)
        wakes_at = app.sessions.get(end.session_id).wakes_at
        if end.type == "run.finished":
            answer, status, error = data["answer"], data["status"], data["error"]
            return Result(answer, status, error, *run, data["best_effort"], pending, wakes_at)
        return Result(None, "suspended", data["needs"], *run, None, pending, wakes_at)


def _read(prompt: str) -> str:
    interactive = sys.stdin.isatty()
    try:
        text = input(prompt if interactive else "").strip()
    except UnicodeDecodeError:
        fail("standard input is not UTF-8 text")
    except EOFError:
        if interactive:
            err.line()
        raise
    if text.lower() in ("exit", "quit"):
        raise EOFError
    return text


def _print_turn(items: Iterator["Event | str"], report: _RunCollector, screen: Screen) -> None:
    mid_line = False
    for item in items:
        if isinstance(item, str):
            screen.write(item)
            mid_line = not item.endswith("\n") if item else mid_line
            continue
        if mid_line:
            screen.line()
            mid_line = False
        report.add(item)


def _print_history(messages: Sequence["MessageRow"], agent: str) -> None:
    messages = [
        message
        for message in messages
        if message.role != "tool" and message.text and not message.child
    ]
    if (earlier := len(messages) - _RECALLED_MESSAGES) > 0:
        err.hint(f"… {wording.count(earlier, 'earlier message')}")
    for message in messages[-_RECALLED_MESSAGES:]:
        speaker = _PROMPT if message.role == "user" else f"{agent}> "
        cut = "…" if len(message.text) > _RECALLED_CHARS else ""
        err.text(speaker + message.text[:_RECALLED_CHARS] + cut, "dim")
