"""Finds the GGUF file that a source names, preparing it in the model cache on first use."""

import os
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import quote

import filelock
import platformdirs

from legate.domain.errors import ConfigurationError

DEFAULT = "HuggingFaceTB/SmolLM2-1.7B-Instruct@31b70e2e869a7173562077fd711b654946d38674"

HUB_SOURCE = re.compile(
    r"(?P<name>\w[\w.-]*/[\w.-]+(?<!\.gguf))(?:@(?P<revision>[\w.-]+))?(?::(?P<choice>.+))?",
    re.IGNORECASE,
)


def gguf_file(source: str) -> Path:
    """Return the file for `local/<source>`. Only a repository's first use needs the network."""
    try:
        path = _find(DEFAULT if source == "default" else source)
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ConfigurationError(f"{path} is not a GGUF file")
        return path.resolve()
    except (OSError, ConfigurationError) as error:
        raise ConfigurationError(f"local/{source}: {error}") from error


def _find(source: str) -> Path:
    path = Path(os.path.expanduser(source))  # noqa: PTH111 - Path's raises for an unknown user
    if path.is_file():
        return path
    if not (hub_source := HUB_SOURCE.fullmatch(source)):
        raise ConfigurationError(
            "no such file. Name a GGUF file, a Hugging Face repository as owner/name, or default"
        )
    target = _cache_folder() / f"{quote(source.replace('/', '--'), safe='@')}.gguf"
    if not target.exists():
        _prepare(target, **hub_source.groupdict())
    return target


def _cache_folder() -> Path:
    chosen = os.environ.get("LEGATE_MODEL_CACHE")
    return (
        Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("legate") / "models"
    )


def _prepare(target: Path, name: str, revision: str | None, choice: str | None) -> None:
    """Download a model by way of a scratch folder, so that `target` appears whole or not at all."""
    from legate.models.local.hub import fetch

    target.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(target.with_suffix(".lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        print(f"Waiting for {name}, which is already being prepared.", file=sys.stderr)
        lock.acquire()
    scratch = target.with_suffix(".partial")
    try:
        if not target.exists():
            shutil.rmtree(scratch, ignore_errors=True)  # what a killed process left
            scratch.mkdir()
            built = fetch(name, revision, choice, scratch)
            with built.open("r+b") as file:
                os.fsync(file.fileno())
            built.replace(target)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        lock.release()
