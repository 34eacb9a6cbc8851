"""The `legate` command.

Its modules import the application only inside commands, so that help is quick.
"""

import logging
import os
import sys
from collections.abc import Sequence

import typer

from legate.cli.remote.options import add_server_options
from legate.cli.render.terminal import SafeFormatter, err, print_error
from legate.cli.root import commands
from legate.domain.errors import LegateError


def main() -> None:
    status = run(sys.argv[1:])
    sys.stdout.flush()
    os.dup2(2, 1)  # A project's threads and exit handlers may still print.
    sys.exit(status)


def run(arguments: Sequence[str]) -> int:
    """Run one command, and return its exit status."""
    logger, handler = logging.getLogger("legate"), logging.StreamHandler()
    handler.setFormatter(SafeFormatter())
    logger.addHandler(handler)
    plain, logging.lastResort = logging.lastResort, handler  # For tools' and libraries' lines.
    try:
        root = commands(arguments)
        add_server_options(root)
        return root.main(arguments, "legate", standalone_mode=False) or 0
    except typer.TyperException as error:
        from legate.domain.values import plainly

        context = getattr(error, "ctx", None)
        hint = f" (see `{context.command_path} --help`)" if context else ""
        print_error(plainly(error.format_message()) + hint)
        return error.exit_code
    except typer.Abort:
        err.line("Nothing was changed.")
    except LegateError as error:
        print_error(str(error))
    except OSError as error:
        print_error(f"{error.filename}: {error.strerror}" if error.filename else str(error))
    finally:
        logger.removeHandler(handler)
        logging.lastResort = plain
    return 1
