"""A plan's sandboxes together: their paths, checkpoints and commands."""

import json
import re
import shutil
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path

from legate.domain.change_plan.events import Difference, PlanCreated
from legate.domain.errors import ConflictError, ToolArgumentError
from legate.domain.validation import unknown
from legate.domain.values import Json
from legate.knowledge.language_server import Place
from legate.knowledge.links import followed
from legate.plans import shell
from legate.plans.resource_types import Types
from legate.plans.sandboxes.base import Sandbox, Surroundings
from legate.plans.sandboxes.databases.embedded import EmbeddedDatabase
from legate.plans.sandboxes.disk import write_text
from legate.plans.sandboxes.git import Repository
from legate.plans.shell import Mount, Outcome, Shell

_BEFORE_CALL = "call"


class Workspace:
    def __init__(self, plan: PlanCreated, folder: Path, around: Surroundings) -> None:
        self.folder = folder
        self._plan = plan
        self._private = around.private
        self._shell = Shell()
        # Held by commands and by file tools, so no command puts a link in a checked path's way.
        self.lock = threading.RLock()
        types, place = Types(), folder / "resources"
        self.sandboxes = {
            each.name: types.sandbox(each.type)(each, place / each.name, around)
            for each in plan.resources
        }
        self.with_files = {name: s for name, s in self.sandboxes.items() if s.has_files}
        self.databases = {name: s for name, s in self.sandboxes.items() if s.dialect}
        self.containers = {name: s for name, s in self.sandboxes.items() if s.runs_commands}
        self.writable = {
            name: each
            for name, each in self.sandboxes.items()
            if name in plan.order.resources
            and not (plan.order.read_only or each.fields["read_only"])
        }

    def open(self) -> None:
        for sandbox in self.sandboxes.values():
            sandbox.folder.mkdir(parents=True, exist_ok=True)
            if not sandbox.recall("opened"):
                sandbox.open()
                sandbox.remember("opened", True)

    def require(self) -> None:
        if not all(sandbox.recall("opened") for sandbox in self.sandboxes.values()):
            raise ConflictError(
                f"the sandbox of plan {self._plan.name} is not in {self.folder}: it was deleted, "
                "or is on another machine"
            )

    def checkpoint(self, label: str) -> None:
        for sandbox in self.writable.values():
            sandbox.checkpoint(label)

    def restore(self, label: str) -> None:
        shutil.rmtree(self.folder / "calls", ignore_errors=True)
        for sandbox in self.writable.values():
            sandbox.restore(label)

    def differences(self) -> list[Difference]:
        prefix = {name: f"{name}/" if len(self.sandboxes) > 1 else "" for name in self.writable}
        found = ((each, *each.diff(prefix[name])) for name, each in self.writable.items())
        return [
            Difference(resource=each.name, diff=diff, token=token, final=tuple(each.final()))
            for each, diff, token in found
            if diff
        ]

    def close(self, keeping: Iterable[str] = ()) -> None:
        """Remove the sandboxes, except for what the resources in `keeping` need for a rollback."""
        for name, sandbox in self.sandboxes.items():
            sandbox.folder.mkdir(parents=True, exist_ok=True)
            sandbox.close()
            if name not in keeping:
                sandbox.discard()
                shutil.rmtree(sandbox.folder)
        for file in self.folder.glob("knowledge.db*"):
            file.unlink()
        shutil.rmtree(self.folder / "calls" if keeping else self.folder, ignore_errors=True)

    def once(
        self, key: str, sandboxes: Iterable[Sandbox], act: Callable[[], Json], atomic: bool = False
    ) -> Json:
        """Run a tool call once. After a crash it returns its first result, or is undone and rerun.

        A call that fails is undone, unless it is `atomic` by itself.
        """
        calls, names = self.folder / "calls", [s.name for s in sandboxes if s.name in self.writable]
        with self.lock:
            self.undo_unfinished()
            if (done := calls / key).exists():
                return json.loads(done.read_bytes())
            for name in names:
                self.sandboxes[name].checkpoint(_BEFORE_CALL)
            write_text(calls / "unfinished", json.dumps([key, names]))
            try:
                result = act()
            except Exception:
                if atomic:
                    (calls / "unfinished").unlink()
                else:
                    self.undo_unfinished()
                raise
            write_text(done, json.dumps(result))
            (calls / "unfinished").unlink()
            return result

    def undo_unfinished(self) -> None:
        if (unfinished := self.folder / "calls" / "unfinished").exists():
            key, names = json.loads(unfinished.read_bytes())
            for name in () if unfinished.with_name(key).exists() else names:
                self.sandboxes[name].restore(_BEFORE_CALL)
            unfinished.unlink()

    def stop_calls(self) -> None:
        """Kill the commands of tool calls that outlived their run, and wait for those calls."""
        while not self.lock.acquire(timeout=0.05):
            self._shell.stop()
        self.lock.release()

    def find(self, path: str) -> tuple[Sandbox, Path]:
        """Return the sandbox that a path is in, and the path within it, with links followed."""
        if "\0" in path:
            raise ToolArgumentError("a path cannot hold NUL")
        sandbox, inner = self._split(Path(path))
        work = sandbox.work.resolve()
        if not (found := followed(work / inner)):
            raise ToolArgumentError(f"{path} is a loop of links")
        if not found.is_relative_to(work):
            raise ToolArgumentError(f"{path} is outside the sandbox")
        return sandbox, found.relative_to(work)

    def shown(self, sandbox: Sandbox, inner: Path | str) -> str:
        """Return a path as the agent writes it."""
        return Path(sandbox.name if len(self.with_files) > 1 else "", inner).as_posix()

    def pick(self, among: dict[str, Sandbox], name: str | None, kind: str) -> Sandbox:
        if name is None and len(among) != 1:
            raise ToolArgumentError(f"say which {kind}: {', '.join(among) or 'the plan has none'}")
        if name is not None and name not in among:
            raise ToolArgumentError(unknown(kind, name, among))
        return among[name or next(iter(among))]

    def command_target(self, resource: str | None) -> Sandbox:
        """Return where a command runs: by default the first named resource that can have one."""
        if resource:
            return self.pick(self.sandboxes, resource, "resource")
        named = [self.sandboxes[name] for name in self._plan.order.resources]
        return next((each for each in named if each.has_files or each.runs_commands), named[0])

    def confines(self, resource: str | None) -> bool:
        """True if a command in this resource can reach nothing but the sandbox."""
        return self.command_target(resource).runs_commands or shell.is_confined()

    def run(self, command: str, resource: str | None, keep: bool = True) -> Outcome:
        """Run a command in a resource. Without `keep`, a container's changes are dropped."""
        shell.check_command(command)
        sandbox = self.command_target(resource)
        variables = {f"LEGATE_ARG_{k.upper()}": v for k, v in self._plan.arguments.items()}
        own = {name: str(value) for name, value in sandbox.fields.get("env", {}).items()}
        if sandbox.runs_commands:
            with self.lock:
                keep = keep and sandbox.name in self.writable
                return sandbox.run(command, variables | own, self._shell, keep)
        sandbox.work.mkdir(exist_ok=True)
        for name, each in self._on_host().items():
            file = each.working_copy.name if isinstance(each, EmbeddedDatabase) else ""
            spelt = re.sub(r"\W", "_", name).upper()
            variables[f"LEGATE_RESOURCE_{spelt}"] = str(_seen_at(each) / file)
        variables |= own
        limit = sandbox.fields["timeout"]
        with self.lock:
            mounts = self._mounts()
            return self._shell.run(
                command, _seen_at(sandbox), variables, mounts, self._private, limit
            )

    def place(self, real: Path) -> Place:
        """Return where a language server finds a real folder: in the plan's copy, if any."""
        for each in self.with_files.values():
            if each.stands_for and real.is_relative_to(each.stands_for):
                inner = real.relative_to(each.stands_for)
                prefix = f"{self.shown(each, inner)}/".removeprefix("./")
                seen_at = _seen_at(each) / inner
                return Place(each.work / inner, seen_at, prefix, partial(self._confined, seen_at))
        return Place(real, real)

    def _confined(self, folder: Path, words: list[str]) -> list[str]:
        mounts = [each._replace(writable=False) for each in self._mounts()]
        confined = shell.is_confined()
        return shell.under_bubblewrap(words, folder, mounts, self._private) if confined else words

    def _split(self, path: Path) -> tuple[Sandbox, Path]:
        """Split a path into a sandbox and the rest. Real paths count, as commands print them."""
        for each in self.with_files.values():
            for root in filter(None, (each.work, each.stands_for)):
                if path.is_relative_to(root):
                    return each, path.relative_to(root)
        if len(self.with_files) == 1:
            (only,) = self.with_files.values()  # Models put its name first all the same.
            named = path.parts[:1] == (only.name,) and not (only.work / only.name).exists()
            inner = Path(*path.parts[1:])
            return only, inner if named and (only.work / inner).exists() else path
        if not path.parts or path.parts[0] not in self.with_files:
            raise ToolArgumentError(f"a path begins with one of: {', '.join(self.with_files)}")
        return self.with_files[path.parts[0]], Path(*path.parts[1:])

    def _on_host(self) -> dict[str, Sandbox]:
        return {name: s for name, s in self.sandboxes.items() if name not in self.containers}

    def _mounts(self) -> list[Mount]:
        """Mount each copy at its real folder's path, so that editable installs lead to it."""
        present = [each for each in self._on_host().values() if each.work.exists()]
        mounts = [Mount(each.work, _seen_at(each), each.name in self.writable) for each in present]
        shared = list(shell.programs())
        for each in present:
            paths = (Path(path).expanduser() for path in each.fields.get("shared", ()))
            shared += [(each.stands_for or each.work) / path for path in paths]
            if isinstance(each, Repository):
                mounts += [Mount(*pair) for pair in each.history_mounts()]
        return [*(Mount(p, p) for p in dict.fromkeys(shared) if _can_show(p, mounts)), *mounts]


def _seen_at(sandbox: Sandbox) -> Path:
    return sandbox.stands_for if sandbox.stands_for and shell.is_confined() else sandbox.work


def _can_show(real: Path, copies: Sequence[Mount]) -> bool:
    """True if a real path exists, and mounting it would cover nothing of a copy's own."""
    inside = (
        m.source / real.relative_to(m.target) for m in copies if real.is_relative_to(m.target)
    )
    return real.exists() and not any(
        followed(path) != path or path.is_file() or any(path.glob("*")) for path in inside
    )
