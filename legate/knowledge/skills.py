"""Reading skills: folders in the Agent Skills format, and YAML files."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from legate.domain.errors import ConfigurationError, ToolError
from legate.domain.values import Json, canonical, digest
from legate.formatting.yaml import read_yaml
from legate.knowledge.links import followed, stays_in

MAX_BYTES = 1_000_000
_MAX_FILES = 200
_MAX_DESCRIPTION_CHARS = 10_000
_LISTED = re.compile(r"[^\s,(]+(?:\([^()]*\))?")  # Also as in `Bash(git add:*)`.
_NAME = re.compile(r"[^\W_]+([-_][^\W_]+)*")
_HEAD = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?(.*)", re.S | re.M)
_KEY_AND_VALUE = re.compile(r"^([\w-]+): +(\S.*(?:\n\s*[ \t]\S.*)*)", re.M)
_PROSE = ("description", "argument-hint", "when_to_use", "compatibility", "license")
_OF_CLAUDE_CODE = re.compile(
    r"(Agent|AskUserQuestion|Bash|BashOutput|Edit|Glob|Grep|KillShell|LS|MultiEdit|Read|Skill"
    r"|SlashCommand|Write|(Notebook|Todo|Web)[A-Z]\w+|Task\w*)(\(.*\))?|mcp__.+"
)
_YAML = (".yaml", ".yml")


@dataclass(frozen=True)
class Skill:
    """A skill. Its `tools` must exist; names in `allowed` that are not tools are ignored."""

    name: str
    description: str
    instructions: str
    file: Path
    tools: tuple[str, ...] = ()
    allowed: tuple[str, ...] = ()
    disallowed: tuple[str, ...] = ()
    """Tools that must not be used while it is active."""
    is_manual: bool = False
    """True if a person, and not the model alone, decides on its use."""
    has_hooks: bool = False

    @property
    def folder(self) -> Path | None:
        return None if self.file.suffix.lower() in _YAML else self.file.parent.resolve()

    @property
    def files(self) -> list[str]:
        if not (folder := self.folder):
            return []
        found = (path.relative_to(folder) for path in sorted(folder.rglob("*")))
        held = (path.as_posix() for path in found if self._holds(path))
        names = (name for name in held if canonical(name) == name)  # The model could ask no other.
        return [name for name in islice(names, _MAX_FILES + 1) if name != self.file.name]

    @property
    def version(self) -> str:
        stats = [(self.file.parent / name).stat() for name in self.files]
        own: list[Json] = [self.description, self.instructions, self.tools, self.allowed]
        own += filter(None, [self.disallowed, self.is_manual])
        return digest([own, self.files, [(each.st_size, each.st_mtime_ns) for each in stats]])

    def read(self, path: str) -> str:
        if "\0" in path or not (self.folder and self._holds(Path(path))):
            raise ToolError(f"the skill {self.name} has no file {path!r} in its folder")
        try:
            return _text(self.folder / path, path)
        except ConfigurationError as error:
            raise ToolError(str(error)) from None

    def _holds(self, path: Path) -> bool:
        """True if a path is a file of the skill. Hidden files, such as `.env`, are not."""
        assert self.folder
        real = followed(self.folder / path)
        is_file = real and os.path.isfile(real)  # noqa: PTH113  `is_file` raises on a long name.
        if not (real and is_file and real.is_relative_to(self.folder)):
            return False
        return not any(part[0] == "." for part in real.relative_to(self.folder).parts)


def load_all(folder: Path) -> tuple[dict[str, Skill], dict[str, str]]:
    """Return a folder's skills by name, and the error of each entry that does not load."""
    skills: dict[str, Skill] = {}
    faults = {}
    for entry in sorted(folder.glob("[!._]*")):
        try:
            if entry.is_dir() or entry.suffix.lower() in _YAML:
                skill = load(entry)
                if (first := skills.setdefault(skill.name, skill)) is not skill:
                    raise ConfigurationError(f"{skill.file} has the name of {first.file}")
        except ConfigurationError as error:
            faults[entry.name if entry.is_dir() else entry.stem] = str(error)
    return skills, faults


def load(place: Path) -> Skill:
    """Load a skill from a folder, its SKILL.md, or a YAML file."""
    file = place
    if place.is_dir():
        if not (found := [each for each in place.glob("*") if each.name.lower() == "skill.md"]):
            raise ConfigurationError(f"{place} has no SKILL.md")
        if not stays_in(place, file := found[0]):
            raise ConfigurationError(f"{file} is a link to outside its folder")
    head, body = _text(file, file), None
    if file.suffix.lower() not in _YAML:
        if not (parts := _HEAD.fullmatch(head)):
            raise ConfigurationError(f"{file} must begin with its keys, between two lines of ---")
        # The line keeps the numbers of errors right.
        head, body = "\n" + _KEY_AND_VALUE.sub(_quoted_if_prose, parts[1]), parts[2]
    if not isinstance(keys := read_yaml(head, str(file)), dict):
        raise ConfigurationError(f"{file} must have the keys name and description")
    keys = {str(key).strip().lower(): value for key, value in keys.items()}
    if body is not None:
        if not _NAME.fullmatch(str(keys.get("name") or "").strip()):  # Some give a title.
            keys["name"] = file.absolute().parent.name
        keys.setdefault("description", body.strip().partition("\n\n")[0])
    name = _required(keys, "name", file)
    if not (_NAME.fullmatch(name) and len(name) <= 64):
        raise ConfigurationError(f"{file}: a name is up to 64 letters and digits, with hyphens")
    description = " ".join(_required(keys, "description", file).split())
    if len(description) > _MAX_DESCRIPTION_CHARS:
        raise ConfigurationError(f"{file}: a description has at most 10,000 characters")
    instructions = _required(keys, "instructions", file) if body is None else body.strip()
    tools, allowed, disallowed = (
        _names(keys.get(key), key, file) for key in ("tools", "allowed-tools", "disallowed-tools")
    )
    foreign = tuple(filter(_OF_CLAUDE_CODE.fullmatch, tools))
    return Skill(
        name.lower(),
        description,
        instructions,
        file,
        tools=tuple(each for each in tools if each not in foreign),
        allowed=(*allowed, *foreign),
        disallowed=disallowed,
        is_manual=str(keys.get("disable-model-invocation") or False).lower() != "false",
        has_hooks=bool(keys.get("hooks")),
    )


def _quoted_if_prose(entry: re.Match[str]) -> str:
    """Quote a value that its author meant as plain text, and that YAML would refuse or cut."""
    key, value = entry.groups()
    if key.lower() not in _PROSE:
        return entry[0]
    if value[0] in "\"'|>#":
        with suppress(ConfigurationError):
            read_yaml(entry[0], key)
            return entry[0]
        if value[0] in "|>" or value.count(value[0]) == 1:  # YAML knows best where it ends.
            return entry[0]
    doubled = value.replace("'", "''")
    return f"{key}: '{doubled}'"


def _text(file: Path, shown: object) -> str:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise ConfigurationError(f"{shown} is larger than 1 MB")
        return file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigurationError(f"{shown} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"{shown} is not UTF-8 text") from None


def _required(keys: dict[str, Any], key: str, file: Path) -> str:
    if not (isinstance(value := keys.get(key), str) and value.strip()):
        raise ConfigurationError(f"{file}: the key {key} is missing, or is not text")
    return str(canonical(value.strip()))


def _names(given: object, key: str, file: Path) -> tuple[str, ...]:
    names = _LISTED.findall(given) if isinstance(given, str) else given or []
    if not (isinstance(names, list) and all(isinstance(name, str) for name in names)):
        raise ConfigurationError(f"{file}: {key} is a list of tools' names")
    return tuple(dict.fromkeys(names))
