"""Texts as vectors, from all-MiniLM-L6-v2 on ONNX."""

import os
from collections.abc import Sequence
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from legate.domain.errors import ConfigurationError

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_FILES = ("tokenizer.json", "onnx/model.onnx")
_MAX_TOKENS = 256


def is_installed() -> bool:
    return all(map(find_spec, ("onnxruntime", "tokenizers", "huggingface_hub")))


def model_name() -> str:
    """Return the Hugging Face repository, or the folder, that has the model and tokenizer."""
    return os.environ.get("LEGATE_EMBEDDING_MODEL") or _REPOSITORY


def embed(texts: Sequence[str]) -> Any:
    """Return an array with a unit vector for each text."""
    import numpy as np

    tokenizer, session = _load(model_name())
    rows = []
    for text in texts:  # One at a time, as padding costs more than a batch saves on a CPU.
        ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
        given = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        inputs = {each.name: given[each.name] for each in session.get_inputs()}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        rows.append(mean / np.linalg.norm(mean))
    return np.array(rows, dtype=np.float32)


@cache
def _load(name: str) -> tuple[Any, Any]:
    import onnxruntime
    from tokenizers import Tokenizer, Truncation

    try:
        vocabulary, weights = (_fetch(name, file) for file in _FILES)
        tokenizer = Tokenizer.from_file(vocabulary)
        session = onnxruntime.InferenceSession(weights, providers=["CPUExecutionProvider"])
    except Exception as error:  # Neither library has a class of errors of its own.
        raise ConfigurationError(
            f"the embedding model {name} cannot be loaded: {' '.join(str(error).split())[:300]}; "
            "LEGATE_EMBEDDING_MODEL may name a folder that has it"
        ) from None
    tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=_MAX_TOKENS)
    return tokenizer.compile(), session


def _fetch(name: str, file: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    if Path(name).is_dir():
        return str(Path(name, file))
    cached = try_to_load_from_cache(name, file)
    return cached if isinstance(cached, str) else hf_hub_download(name, file)
