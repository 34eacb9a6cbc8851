"""Gets a GGUF file out of a Hugging Face repository: one of its own, or its weights converted."""

import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import httpx2
import huggingface_hub as hub
from huggingface_hub import errors

from legate.domain.errors import ConfigurationError
from legate.models.local.convert import Checkpoint

_PREFERRED = ("Q4_K_M", "Q5_K_M", "Q4_K_S", "Q4_0", "Q6_K", "Q8_0")
_SETTINGS = ("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja")
_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors")
_NO_WHOLE_MODEL = re.compile(r"mmproj|-\d{5}-of-\d{5}\.gguf$", re.IGNORECASE)
# Q8 takes 8.5 bits for a weight of 16 or more; the rest is for the vocabulary.
_CONVERTED_SHARE = 0.55


def fetch(name: str, revision: str | None, choice: str | None, folder: Path) -> Path:
    """Put the repository's model into the empty `folder`, and return its GGUF file."""
    try:
        info = hub.model_info(name, revision=revision)
        files = [sibling.rfilename for sibling in info.siblings or ()]
        repository = _Repository(name, info.sha, folder)
        if chosen := choose_gguf(files, choice):
            size = repository.size(chosen)
            repository.announce(download=size, disk=size)
            return repository.download(chosen)
        return _convert(repository, files)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        raise ConfigurationError(
            "Hugging Face has no such repository or revision. A private or gated one needs HF_TOKEN"
        ) from error
    except (
        httpx2.HTTPError,
        errors.HFValidationError,
        errors.LocalEntryNotFoundError,
        errors.OfflineModeIsEnabled,
    ) as error:
        reason = " ".join(str(error).split()) or type(error).__name__
        raise ConfigurationError(f"cannot download from Hugging Face: {reason}") from error


def choose_gguf(files: list[str], choice: str | None) -> str | None:
    """Choose the GGUF file with the name or quantisation `choice`, or else a preferred one."""
    models = [f for f in files if f.lower().endswith(".gguf") and not _NO_WHOLE_MODEL.search(f)]
    for wanted in [choice] if choice else _PREFERRED:
        ending = re.compile(rf"(^|[-_./]){re.escape(wanted)}(\.gguf)?$", re.IGNORECASE)
        if matches := [model for model in models if ending.search(model)]:
            return min(matches, key=len)
    if choice or len(models) > 1:
        offer = ", ".join(models) or "none"
        raise ConfigurationError(f"name one of its whole GGUF files after a colon. It has: {offer}")
    return models[0] if models else None


@dataclass(frozen=True)
class _Repository:
    name: str
    commit: str | None
    folder: Path

    def size(self, file: str) -> int:
        url = hub.hf_hub_url(self.name, file, revision=self.commit)
        return hub.get_hf_file_metadata(url).size or 0

    def cached(self, file: str) -> Path | None:
        """Return a file's path in Hugging Face's own cache, if another program has put it there."""
        path = hub.try_to_load_from_cache(self.name, file, revision=self.commit)
        return Path(path) if isinstance(path, str) else None

    def download(self, file: str) -> Path:
        # Not into Hugging Face's cache, where weights would stay after their conversion.
        path = hub.hf_hub_download(self.name, file, revision=self.commit, local_dir=self.folder)
        return Path(path)

    def announce(self, download: int, disk: int) -> None:
        cache, free = self.folder.parent, shutil.disk_usage(self.folder).free
        if free < disk:
            raise ConfigurationError(
                f"preparing it needs {_amount(disk)} in {cache}, which has {_amount(free)} free. "
                "Make room, or set LEGATE_MODEL_CACHE to another folder"
            )
        work = f"downloading {_amount(download)}" if download else "its weights are already here"
        print(f"Preparing {self.name} in {cache}, once: {work}.", file=sys.stderr)


def _convert(repository: _Repository, files: list[str]) -> Path:
    weights = [file for file in files if _WEIGHTS.fullmatch(file)]
    if not weights or not {"config.json", "tokenizer.json"} <= set(files):
        raise ConfigurationError("it has no whole GGUF file, and no safetensors checkpoint")
    sizes = {file: repository.size(file) for file in weights}
    download = sum(size for file, size in sizes.items() if not repository.cached(file))
    repository.announce(download, disk=download + int(sum(sizes.values()) * _CONVERTED_SHARE))
    for file in _SETTINGS:
        if file in files:
            repository.download(file)
    target = repository.folder / "converted.gguf"
    try:
        checkpoint = Checkpoint(repository.folder)  # refuses before the large download
        paths = [repository.cached(file) or repository.download(file) for file in weights]
        checkpoint.convert(paths, target)
    except (ValueError, LookupError) as error:
        reason = f"its settings lack {error}" if isinstance(error, KeyError) else error
        raise ConfigurationError(f"cannot convert it: {reason}. Name a GGUF build of it") from error
    return target


def _amount(size: int) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.0f} MB"
