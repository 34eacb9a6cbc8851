"""A container image, changed by commands that run in containers made from it.

Each command that changes a file is committed. For review, the commits become one layer on top of
the base image, which holds exactly what the diff shows. Apply then only moves the tag.
"""

import hashlib
import re
import tarfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property
from pathlib import Path

from legate.domain.errors import ConfigurationError, ConflictError, ToolError
from legate.domain.values import Json
from legate.plans import masks
from legate.plans.sandboxes import image_archive, image_files
from legate.plans.sandboxes.base import BASE, PartlyApplied, Sandbox
from legate.plans.sandboxes.container_engine import Engine, EngineFailed
from legate.plans.sandboxes.disk import remove, writing
from legate.plans.sandboxes.image_files import Changes, Entry, Export
from legate.plans.shell import Outcome, Shell

_HEAD = "head"
"""The label of the working state."""
_MAX_LAYERS = 100
"""Docker allows about 125."""
_REFERENCE = re.compile(r"\w[\w./:-]*", re.A)
_NETWORK_FILES = {
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
    "hostname": "sandbox\n",
    "resolv.conf": "",
}
"""Engines mount their own over these files of /etc, where a write would be lost."""


class Image(Sandbox):
    """The state is a map of labels to image ids. Each of those images has a tag of the plan's."""

    runs_commands = True
    program: str

    @classmethod
    def locate(cls, location: str) -> str:
        """Return the tag in full, as Podman reads and writes a short one in different places."""
        if not _REFERENCE.fullmatch(location):
            raise ConfigurationError("the location is a local image's tag, such as app:latest")
        tag = location if ":" in location.rpartition("/")[2] else f"{location}:latest"
        if not (image := Engine(cls.program).image(tag)):
            raise ConfigurationError(f"{cls.program} has no image {tag}; build or pull it first")
        tags: list[str] = image["RepoTags"] or []
        full = [each for each in tags if each.endswith(f"/{tag}") or tag.endswith(f"/{each}")]
        if tag not in tags and len(full) != 1:
            known = ", ".join(tags) or "it has none"
            raise ConfigurationError(f"give one of the tags of {location} in full: {known}")
        return tag if tag in tags else full[0]

    def open(self) -> None:
        base = self._pin_tagged()
        self._keep({BASE: base, _HEAD: base})
        with self._container(base, ":") as name:
            form = "{{.HostConfig.Memory}} {{.HostConfig.PidsLimit}}"
            limits = self._engine("container", "inspect", "--format", form, name).split()
            if limits != [str(self.fields[key]) for key in ("max_memory", "max_processes")]:
                raise ConfigurationError(f"{self.program} cannot limit memory and processes here")
            try:
                self._engine("start", "--attach", name)
            except EngineFailed as error:
                raise ConfigurationError(
                    f"/bin/sh cannot run in a container of {self.location}; {error}"
                ) from None

    def run(self, command: str, variables: Mapping[str, str], shell: Shell, keep: bool) -> Outcome:
        with self._container(self._labels()[_HEAD], command, variables) as name:
            start = [self.program, "start", "--attach", name]
            outcome = shell.capture(start, self._engine.environment(), self.fields["timeout"])
            if outcome.exit_code is None or outcome.exit_code < 0:  # Only the client was killed.
                self._engine("stop", name)
            if keep and self._has_changes(name):
                self._commit(name)
        return outcome

    def checkpoint(self, label: str) -> None:
        labels = self._labels()
        self._keep(labels | {label: labels[_HEAD]})

    def restore(self, label: str) -> None:
        labels = self._labels()
        self._keep(labels | {_HEAD: labels[label]})

    def diff(self, prefix: str) -> tuple[str, str]:
        """Also puts the image that `apply` would tag in place of the working state, for checks."""
        labels = self._labels()
        base, head = labels[BASE], labels[_HEAD]
        if head == base:
            return "", base
        with self._scratch(), self._files(base) as before, self._files(head) as after:
            changes = image_files.changes(before, after, self._idle(base))
            text = "".join(image_files.unified(changes, before, after, prefix))
            built = self._build(base, before, image_files.with_hard_links(changes, after), after)
        self._keep({label: built if id == head else id for label, id in labels.items()})
        return masks.numbered(text, self._around.masker()), built

    def apply(self, token: str, *, dry_run: bool) -> None:
        labels = self._labels()
        if dry_run:  # What an earlier apply has left is not this one's.
            self.remember("tagging", False)
        self._check_reviewed(token, labels[_HEAD])
        if self._tagged() not in (labels[BASE], token):
            raise self._moved(f"the tag {self.location} no longer names the image that it read")
        self.remember("tagging", not dry_run)
        self._move_tag(token, dry_run)

    def rollback(self, *, dry_run: bool) -> None:
        labels = self._labels()
        if self._tagged() not in (labels[BASE], labels[_HEAD]):
            raise self._edited_since([f"the tag {self.location} has moved"])
        self._move_tag(labels[BASE], dry_run)

    def undo(self) -> None:
        labels, tagged = self._labels(), self._tagged()
        if tagged == labels[_HEAD]:
            self.rollback(dry_run=False)
        elif tagged != labels[BASE] and self.recall("tagging"):
            raise PartlyApplied(
                f"the apply was not undone in {self.name}: another has moved the tag "
                f"{self.location} since, to an image that may hold the plan's change too"
            )

    def rebase(self, labels: Sequence[str]) -> None:
        kept = self._labels()
        if self._tagged() == (old := kept[BASE]):
            return
        new = self._pin_tagged()
        rebased = {old: new}
        with self._scratch(), self._files(old) as before, self._files(new) as theirs:
            idle = self._idle(old)
            for image in {kept[label] for label in labels} - {old}:
                with self._files(image) as after:
                    own = image_files.changes(before, after, idle)
                    own = image_files.with_hard_links(own, after)
                    if both := image_files.conflicts(own, theirs):
                        raise self._conflict(both)
                    rebased[image] = self._build(new, theirs, own, after)
        moved = {label: rebased[kept[label]] for label in (BASE, *labels)}
        self._keep(moved | {_HEAD: moved[labels[-1] if labels else BASE]})

    def close(self) -> None:
        super().close()
        if (labels := self.recall("labels")) is not None:
            self._engine.remove_containers(self._prefix)
            self._remove_images(keeping=[labels.get(BASE), labels.get(_HEAD)])

    def discard(self) -> None:
        if self.recall("labels") is not None:
            self._remove_images(keeping=[])

    @cached_property
    def _engine(self) -> Engine:
        return Engine(self.program, self.folder / "engine.lock")

    @cached_property
    def _prefix(self) -> str:
        """What the names of this sandbox's images, containers and volumes begin with."""
        return f"legate-{self._around.plan}-{hashlib.sha256(self.name.encode()).hexdigest()[:8]}"

    def _labels(self) -> dict[str, str]:
        return dict(self.recall("labels") or {})

    def _keep(self, labels: dict[str, str]) -> None:
        self.remember("labels", labels)

    def _tagged(self) -> str | None:
        image = self._engine.image(self.location)
        return image["Id"] if image and self._is_named(image) else None

    def _is_named(self, image: dict[str, Json]) -> bool:
        """False if the tag is a manifest list's, for which an engine describes one image in it."""
        return self.location in (image["RepoTags"] or ())

    def _new_tag(self) -> str:
        return f"localhost/{self._prefix}:{time.time_ns()}"

    def _pin_tagged(self) -> str:
        """Give the resource's image a tag of the plan's, so that no prune takes it."""
        if not (image := self._engine.image(self.location)):
            raise ConfigurationError(f"{self.program} has no image {self.location}")
        if not self._is_named(image):
            raise ConfigurationError(
                f"{self.location} is a manifest list, which a plan could not put back; "
                "give the tag of one image"
            )
        self._keep(self._labels())  # From now on, `close` has something to remove.
        self._engine("tag", image["Id"], self._new_tag())
        self.remember(f"volumes-{image['Id']}", sorted(image["Config"].get("Volumes") or ()))
        return str(image["Id"])

    def _inspect(self, image: str) -> dict[str, Json]:
        if not (found := self._engine.image(image)):
            raise ConflictError(
                f"the image {image[:12]}, which the plan needs for {self.name}, has been removed"
            )
        return found

    def _move_tag(self, image: str, dry_run: bool) -> None:
        self._inspect(image)
        if not dry_run:
            self._engine("tag", image, self.location)

    def _remove_images(self, keeping: Sequence[str]) -> None:
        tags = self._engine.tags(f"localhost/{self._prefix}")
        for tag in sorted(tags, reverse=True):  # Children first.
            if tags[tag] not in keeping:
                self._engine.remove_tag(tag)

    def _container(
        self, image: str, command: str, variables: Mapping[str, str] | None = None
    ) -> AbstractContextManager[str]:
        memory, user = self.fields["max_memory"], self.fields["user"]
        options = [
            *("--network=none", "--hostname=sandbox", "--security-opt=no-new-privileges"),
            *(f"--memory={memory}", f"--memory-swap={memory}"),
            f"--pids-limit={self.fields['max_processes']}",
            *("--log-driver=none", "--no-healthcheck", "--entrypoint=/bin/sh"),
            *([f"--user={user}"] if user else []),
            *(f"--env={name}={value}" for name, value in (variables or {}).items()),
            *(f"--volume={source}:{target}:ro" for source, target in self._mounts()),
        ]
        return self._engine.container(self._prefix, [*options, image, "-c", "--", command])

    def _mounts(self) -> Iterator[tuple[str | Path, str]]:
        """Yield a mount for each path that a commit leaves out, so that a write there can fail."""
        for name, text in _NETWORK_FILES.items():
            if not (path := self.work / name).exists():
                with writing(path, 0o644) as file:
                    file.write(text.encode())
            yield path, f"/etc/{name}"
        base = self._labels()[BASE]
        for number, target in enumerate(self.recall(f"volumes-{base}")):
            yield f"{self._prefix}-{base[:12]}-{number}", target

    def _has_changes(self, container: str) -> bool:
        """True if a container has changed a file. Raises if a commit would misread its name."""
        listed = self._engine("container", "diff", container)
        if f"/{image_archive.WHITEOUT}" in listed:
            raise ToolError("the command was undone: in an image, no name may begin with .wh.")
        # An engine's list may miss a file whose size and time are as they were.
        written = "container", "inspect", "--size", "--format", "{{.SizeRw}}", container
        return bool(listed) or self._engine(*written) != "0"

    def _commit(self, container: str) -> None:
        self._engine("commit", container, tag := self._new_tag())
        image = self._inspect(tag)
        self._keep(self._labels() | {_HEAD: image["Id"]})
        if len(image["RootFS"]["Layers"]) > _MAX_LAYERS:
            self.diff("")  # That merges the plan's layers into one.

    @contextmanager
    def _scratch(self) -> Iterator[None]:
        """Make room for archives, and remove them afterwards, with any that a crash left."""
        (folder := self.work / "archives").mkdir(parents=True, exist_ok=True)
        try:
            yield
        finally:
            remove(folder)

    def _archive(self, name: str) -> Path:
        remove(path := self.work / "archives" / f"{name}.tar")
        return path

    @contextmanager
    def _files(self, image: str, started: bool = False) -> Iterator[Export]:
        with self._container(image, ":") as name:
            if started:
                self._engine("start", "--attach", name)
            self._engine("export", "--output", path := self._archive(name), name)
        with tarfile.open(path) as tar:
            path.unlink()
            yield Export(tar)

    def _idle(self, image: str) -> dict[str, Entry]:
        with self._files(image, started=True) as files:
            return files.entries

    def _build(self, base: str, files: Export, changes: Changes, changed: Export) -> str:
        """Return an image that is `base` and one layer with these changes."""
        if not changes:
            return base
        layer, saved, image = map(self._archive, ("layer", "saved", "image"))
        tag = self._new_tag()
        image_archive.write_layer(layer, changes, files, changed)
        self._engine("save", "--output", saved, base)
        image_archive.write_image(image, saved, layer, tag, f"Legate plan {self._around.plan}")
        saved.unlink()
        self._engine("load", "--input", image)
        return str(self._inspect(tag)["Id"])


class PodmanImage(Image):
    program = "podman"


class DockerImage(Image):
    program = "docker"
