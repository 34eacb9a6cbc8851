"""`legate agent ai-generate` and `legate tool ai-generate`."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import typer

from legate.cli.app import open_app
from legate.cli.files import Output, read_text
from legate.cli.options import flag, option
from legate.cli.render.terminal import confirm, err, fail, out
from legate.formatting.wording import short_id

_SUFFIXES = {"agent": ".yaml", "tool": ".py"}


def add_ai_generate(commands: typer.Typer, kind: Literal["agent", "tool"]) -> None:
    purpose = (
        f"Have a model write {'an agent' if kind == 'agent' else 'a tool'} from a description."
    )
    commands.command("ai-generate", help=purpose)(_command(kind))
    commands.command("ai_generate", help=purpose, hidden=True)(_command(kind))


def _command(kind: Literal["agent", "tool"]) -> Callable[..., None]:
    def ai_generate(
        description: Annotated[
            str | None, option("TEXT", "Default: standard input.", "--description", "-d")
        ] = None,
        prompt_file: Annotated[
            Path | None,
            option("FILE", "Read the description from this file.", "--prompt-file", "-f"),
        ] = None,
        output: Output = None,
        stdout: Annotated[bool, flag("--stdout", "Print it, and save nothing.")] = False,
        model: Annotated[str | None, option("NAME", "The model that writes.")] = None,
        force: Annotated[bool, flag("--force", "Do not ask, and replace a file.")] = False,
    ) -> None:
        from legate.application.admin.database import protect_store
        from legate.application.generators.files import check_free, file_stem, write_files

        is_piped = description is None and prompt_file is None
        if (description is not None and prompt_file) or (is_piped and sys.stdin.isatty()):
            fail("give one of --description, --prompt-file and standard input", 2)
        if stdout and output:
            fail("give --stdout or --output, not both", 2)
        with open_app() as app:
            if output:  # Before the model is paid for.
                protect_store(app.config, output)
                check_free({output: ""}, force)
            made = app.generators.draft(
                kind, read_text(prompt_file) if description is None else description, model
            )
            for fault in made.faults:
                err.hint(f"An attempt was rejected: {fault}")
            err.hint(f"Session {short_id(made.session_id)} has the record.")
            root, file = app.project.root, output
            if not (output or stdout or is_piped):
                folder = root / f"{kind}s" if root else Path()
                file = folder / f"{file_stem(made.name)}{_SUFFIXES[kind]}"
            (err if file or out.as_json else out).text(made.text)
            if file:
                check_free({file: made.text}, force)
                confirm(f"save it as {file}", force or not sys.stdin.isatty())
                write_files({file: made.text}, force)
            if out.as_json:
                out.json(dict(made) | {"file": file and str(file)})
            elif file:
                err.line(f"It is saved as {file}.")

    return ai_generate
