"""The `legate` command.

Its modules import the application only inside commands, so that help is quick.
"""

import logging
import os
import sys
from collections.abc import Sequence
from typing import Any

import typer

from legate.cli.leaves import leaves
from legate.cli.remote import offer_options
from legate.cli.root import commands
from legate.cli.terminal import SafeFormatter, complain, err
from legate.domain.errors import LegateError


def main() -> None:
    status = run(sys.argv[1:])
    sys.stdout.flush()
    os.dup2(2, 1)  # A project's threads and exit handlers may still print.
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command, and give its exit status."""
    logger, handler = logging.getLogger("legate"), logging.StreamHandler()
    handler.setFormatter(SafeFormatter())
    logger.addHandler(handler)
    plain, logging.lastResort = logging.lastResort, handler  # For tools' and libraries' lines.
    try:
        root = typer.main.get_command(commands(arguments))
        for _, command in leaves(root):
            _hide_types(command)
        offer_options(root)
        return root.main(arguments, "legate", standalone_mode=False) or 0
    except typer.TyperException as error:
        from legate.domain.values import plainly

        context = getattr(error, "ctx", None)
        hint = f" (see `{context.command_path} --help`)" if context else ""
        complain(plainly(error.format_message()) + hint)
        return error.exit_code
    except typer.Abort:
        err.line("Nothing was changed.")
    except LegateError as error:
        complain(str(error))
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    finally:
        logger.removeHandler(handler)
        logging.lastResort = plain
    return 1


def _hide_types(command: Any) -> None:
    """Typer's help puts a Python type, such as <list[str]>, after each argument."""
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            parameter.display_type_rich = lambda ctx: None
