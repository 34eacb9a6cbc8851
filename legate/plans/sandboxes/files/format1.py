"""Sandboxes of files that format 1 left in review or applied.

An applied plan's contents lie unsealed where a rollback unseals today's, so they need no code.
"""

import stat
from collections.abc import Callable

from legate.domain.errors import ConflictError
from legate.domain.values import Json
from legate.plans.sandboxes.base import Sandbox
from legate.plans.sandboxes.files.attributes import Attributes
from legate.plans.sandboxes.trees import Changes, folders_of, origins


def check_review(sandbox: Sandbox, diff: Callable[[], str]) -> None:
    """Raise if the reviewed diff, which numbered no secrets, may have hidden a change to one."""
    if (sandbox.folder / "checkpoints.json").exists() and "[secret 1]" in diff():
        raise ConflictError(
            f"the diff of {sandbox.name} hides a change to masked text; "
            "`legate plan rebase` makes one that shows it"
        )


def check_moves(sandbox: Sandbox, changes: Changes) -> None:
    """Raise if a file moves from or to one that stays, of which the reviewed diff said nothing."""
    if not (sandbox.folder / "checkpoints.json").exists():
        return
    for name, (source, *_) in origins(changes).items():
        if changes[name][0] or changes[source][1]:
            raise ConflictError(
                f"the diff of {sandbox.name} does not say that {name} gets the properties of "
                f"{source}; `legate plan rebase` makes one that does"
            )


def folders(sandbox: Sandbox) -> dict[str, Attributes | None]:
    """Return the folders around the change, of which only the modes are known."""
    modes, names = sandbox.recall("folders") or {}, sandbox.recall("applied") or {}
    existed = {name: Attributes(stat.S_IMODE(mode)) for name, mode in modes.items()}
    return {**dict.fromkeys(folders_of(names)), **existed}


def headers(sandbox: Sandbox, name: str) -> Json:
    """Return the headers of a deleted object, or None."""
    return (sandbox.recall("deleted") or {}).get(name)
