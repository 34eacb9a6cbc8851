"""`legate demo`: one run, then its timeline, its replay and its proof."""

import shlex
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from legate.cli.app import open_app
from legate.cli.options import flag
from legate.cli.render.terminal import Screen, err, out, print_error
from legate.formatting.wording import count, short_id

if TYPE_CHECKING:
    from legate.application.app import Legate


def demo(
    recorded: Annotated[bool, flag("--recorded", "Use a recording, and download nothing.")] = False,
) -> None:
    """Run a small job, then show, replay and verify its record."""
    from legate.cli.render.timeline import print_timeline
    from legate.demo.tour import did_the_job

    screen = err if out.as_json else out
    with open_app() as app:
        session_id, model = _recording(app, screen) if recorded else _live(app, screen)
        if not out.as_json:
            _heading(screen, "2. Every step is an event in the log")
            print_timeline(app, session_id, hints=False)

        _heading(screen, "3. Replay: the same run again, with no model loaded and no tool called")
        replay = app.sessions.replay(session_id)
        if replay.ok:
            screen.line(("Identical", "good"), ": each request, call and answer is as recorded.")
        for divergence in replay.divergences:
            screen.line(("Diverged", "bad"), f" at event {divergence.seq}: {divergence.cause}")

        _heading(screen, "4. Verify: each event is sealed, and chained to the one before")
        verification = app.audit.verify()
        if verification.ok:
            screen.line(("Intact", "good"), f": {count(verification.events, 'event')} checked.")
        else:
            screen.line(("Altered", "bad"), ": `legate audit verify` says where.")

        _next_steps(app, session_id, screen)
        if not (correct := did_the_job(app, session_id)):
            print_error(f"{model} did not get the job right; the timeline shows what it did")
        if out.as_json:
            facts = {"session_id": session_id, "model": model, "recorded": recorded}
            answer = app.sessions.messages(session_id)[-1].text if correct else None
            proof = {"replay": replay, "verification": verification}
            out.json(facts | {"correct": correct, "answer": answer} | proof)
    raise typer.Exit(0 if correct and replay.ok and verification.ok else 1)


def _live(app: "Legate", screen: Screen) -> tuple[str, str]:
    from legate.cli.render.result import print_progress
    from legate.demo.tour import TASK, demo_model, run_live

    model = demo_model(app)
    screen.line((f"1. An agent with two tools, live on {model}", "bold"))
    screen.line(TASK)
    if model.startswith("local/"):
        screen.hint("The model runs in this process, which can take a minute on a CPU.")
    return run_live(app, print_progress).session_id, model


def _recording(app: "Legate", screen: Screen) -> tuple[str, str]:
    from legate.demo.tour import load_recording

    session_id, model, made = load_recording(app)
    screen.line(("1. An agent with two tools, from a recording", "bold"))
    screen.line(f"No model runs now: this is a real run on {model}, of {made:%Y-%m-%d}.")
    return session_id, model


def _next_steps(app: "Legate", session_id: str, screen: Screen) -> None:
    legate, name = _command(), short_id(session_id)
    events = app.sessions.events(session_id)
    request = next((event.seq for event in events if event.type == "model.requested"), 1)
    _heading(screen, "Try next")
    for command, purpose in {
        f"session request {name} {request}": "exactly what the model was sent",
        "session search lamp": "find sessions by their text",
        f"session export {name} -o run.json": "a signed file for an auditor",
        "audit log": "who did what, and when",
        "web start": "all this in a browser",
    }.items():
        screen.line(f"  {legate} {command:<36}", (f" # {purpose}", "dim"))


def _heading(screen: Screen, text: str) -> None:
    screen.line()
    screen.line((text, "bold"))


def _command() -> str:
    """The command that runs Legate in this shell, even if its environment is not active."""
    if shutil.which("legate"):
        return "legate"
    program = Path(sys.executable).with_name("legate")
    nearby = program.is_relative_to(Path.cwd())
    return shlex.quote(str(program.relative_to(Path.cwd()) if nearby else program))
