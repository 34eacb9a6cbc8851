"""Running Podman or Docker, with only the commands and flags that both have."""

import fcntl
import json
import os
import secrets
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from legate.domain.errors import ConfigurationError, ConflictError
from legate.domain.values import Json

_UNKNOWN = ("no such image", "image not known")
_IN_USE = ("in use by a container", "is using its referenced image", "is being used by")
_REMOVER = 'read -r _; exec "$0" rm --force --volumes "$1"'


class EngineFailed(ConflictError):
    def says(self, phrases: Sequence[str]) -> bool:
        return any(phrase in str(self).lower() for phrase in phrases)


@dataclass(frozen=True)
class Engine:
    """Runs `program`. Each call locks the file `held`, to wait for one that a dead process left."""

    program: str
    held: Path | None = None

    def __call__(self, *arguments: str | Path) -> str:
        with ExitStack() as stack:
            held = [stack.enter_context(self.held.open("ab"))] if self.held else []
            for file in held:
                fcntl.flock(file, fcntl.LOCK_EX)
                stack.callback(fcntl.flock, file, fcntl.LOCK_UN)  # A helper may inherit the file.
            try:
                done = subprocess.run(
                    [self.program, *arguments],
                    env=self.environment(),
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    start_new_session=True,
                    pass_fds=[file.fileno() for file in held],
                )
            except FileNotFoundError:
                raise ConfigurationError(f"{self.program} is not installed") from None
        if done.returncode:
            said = " ".join(done.stderr.decode(errors="replace").split()).removeprefix("Error: ")
            raise EngineFailed(f"{self.program} says: {said or f'exit status {done.returncode}'}")
        return os.fsdecode(done.stdout).strip()

    def environment(self) -> dict[str, str]:
        """Return this process's variables, without the proxies that Podman hands to containers."""
        return {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}

    def image(self, reference: str) -> dict[str, Json] | None:
        """Describe a local image, or return None if there is no such image."""
        try:
            found: dict[str, Json] = json.loads(self("image", "inspect", reference))[0]
        except EngineFailed as error:
            if error.says(_UNKNOWN):
                return None
            raise
        return found | {"Id": _bare(found["Id"])}

    def tags(self, repository: str) -> dict[str, str]:
        """Map each tag of a repository to its image's id."""
        form = "{{.Repository}}:{{.Tag}} {{.ID}}"
        lines = self("images", "--no-trunc", "--format", form, repository).splitlines()
        pairs = (line.split() for line in lines if line.startswith(f"{repository}:"))
        return {tag: _bare(id) for tag, id in pairs}

    def remove_tag(self, tag: str) -> None:
        """Remove a tag, and its image if it has no other. One that a container uses stays."""
        try:
            self("rmi", tag)
        except EngineFailed as error:
            if not error.says((*_UNKNOWN, *_IN_USE)):
                raise

    @contextmanager
    def container(self, prefix: str, arguments: Sequence[str]) -> Iterator[str]:
        """Create a container and yield its name. It is removed even if this process is killed."""
        name = f"{prefix}-{secrets.token_hex(4)}"
        self("create", "--name", name, "--pull", "never", "--stop-timeout", "0", *arguments)
        with subprocess.Popen(  # It waits until its input is closed, which a death does too.
            ["/bin/sh", "-c", _REMOVER, self.program, name],
            env=self.environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        ):
            yield name

    def remove_containers(self, prefix: str) -> None:
        """Remove the containers and the volumes whose names begin with a prefix."""
        containers = self("ps", "--all", "--format", "{{.Names}}").split()
        for name in (each for each in containers if each.startswith(f"{prefix}-")):
            try:
                self("rm", "--force", "--volumes", name)
            except EngineFailed as error:
                if not error.says(("no such container", "already in progress")):
                    raise
        volumes = self("volume", "ls", "--quiet").split()
        for name in (each for each in volumes if each.startswith(f"{prefix}-")):
            self("volume", "rm", name)


def _bare(image_id: str) -> str:
    return image_id.removeprefix("sha256:")
