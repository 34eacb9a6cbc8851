"""Converts a Llama checkpoint from safetensors to 8-bit GGUF, one tensor at a time.

A checkpoint that would convert into a model that talks nonsense raises ValueError instead.
"""

import json
import math
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from legate.domain.values import Json
from legate.models.local.safetensors import Tensor, read_tensors

_Q8 = gguf.GGMLQuantizationType.Q8_0
_F32 = gguf.GGMLQuantizationType.F32

# llama.cpp knows ways of splitting text by name only. SmolLM's splits digits, then as GPT-2 does.
_SMOLLM_SPLITTING = [
    {"type": "Digits", "individual_digits": True},
    {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True},
]


class Checkpoint:
    """A model in a folder. Opening it checks its settings, and needs no weights yet."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._config = json.loads((folder / "config.json").read_bytes())
        _check_architecture(self._config)
        self._tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
        _check_tokenizer(self._tokenizer)
        self._special = gguf.SpecialVocab(folder, load_merges=True)
        if not self._special.chat_template:
            raise ValueError("it has no chat template")
        self._heads = self._config["num_attention_heads"]
        self._kv_heads = self._config.get("num_key_value_heads") or self._heads

    def convert(self, weights: list[Path], target: Path) -> None:
        """Write the model, whose tensors are in the files `weights`, to `target`."""
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, self._config["num_hidden_layers"])
        tensors = [tensor for file in weights for tensor in read_tensors(file)]
        with closing(gguf.GGUFWriter(target, "llama")) as writer:
            self._add_settings(writer)
            self._add_vocabulary(writer)
            for tensor in tensors:
                name = names.get_name(tensor.name, try_suffixes=[".weight"])
                if name is None:
                    raise ValueError(f"its tensor {tensor.name} is no part of the Llama layout")
                kind = _stored_as(tensor)
                shape = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
                writer.add_tensor_info(name, shape, np.dtype(np.uint8), math.prod(shape), kind)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for tensor in tqdm(tensors, desc="Converting", unit=" tensors", disable=None):
                writer.write_tensor_data(self._encode(tensor))

    def _add_settings(self, writer: gguf.GGUFWriter) -> None:
        config = self._config
        head_size = config.get("head_dim") or config["hidden_size"] // self._heads
        writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)
        writer.add_quantization_version(gguf.GGML_QUANT_VERSION)
        writer.add_vocab_size(config["vocab_size"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_head_count(self._heads)
        writer.add_head_count_kv(self._kv_heads)
        writer.add_key_length(head_size)
        writer.add_value_length(head_size)
        writer.add_rope_dimension_count(head_size)
        writer.add_rope_freq_base(float(_rope(config)["rope_theta"]))
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    def _add_vocabulary(self, writer: gguf.GGUFWriter) -> None:
        types = gguf.TokenType
        # The embedding table may have more rows than the tokenizer has tokens.
        tokens = [(f"[PAD{index}]", types.UNUSED) for index in range(self._config["vocab_size"])]
        for text, index in self._tokenizer["model"]["vocab"].items():
            tokens[index] = (text, types.NORMAL)
        for added in self._tokenizer["added_tokens"]:
            kind = types.CONTROL if added["special"] else types.USER_DEFINED
            tokens[added["id"]] = (added["content"], kind)
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre("smollm")
        writer.add_token_list([text for text, _ in tokens])
        writer.add_token_types([kind for _, kind in tokens])
        self._special.add_to_gguf(writer, quiet=True)

    def _encode(self, tensor: Tensor) -> NDArray[Any]:
        data = np.concatenate([gguf.quantize(rows, _stored_as(tensor)) for rows in tensor.rows()])
        if tensor.name.endswith("q_proj.weight"):
            return _interleave(data, self._heads)
        if tensor.name.endswith("k_proj.weight"):
            return _interleave(data, self._kv_heads)
        return data


def _check_architecture(config: Json) -> None:
    if config.get("model_type") != "llama":
        raise ValueError(f"its architecture is {config.get('model_type')}, not llama")
    if config.get("hidden_act", "silu") != "silu":
        raise ValueError(f"its activation is {config['hidden_act']}, not silu")
    if config.get("rope_scaling") or _rope(config).get("rope_type", "default") != "default":
        raise ValueError("it scales its rotary embeddings")


def _check_tokenizer(tokenizer: Json) -> None:
    steps = (tokenizer.get("pre_tokenizer") or {}).get("pretokenizers", [])
    splitting = [{key: step[key] for key in step if key != "trim_offsets"} for step in steps]
    if splitting != _SMOLLM_SPLITTING or tokenizer.get("normalizer"):
        raise ValueError("its tokenizer is not of SmolLM's kind")


def _rope(config: Json) -> Json:
    """Return the rotary settings, which transformers 5 moved into a section of their own."""
    return {"rope_theta": config.get("rope_theta", 10_000), **(config.get("rope_parameters") or {})}


def _stored_as(tensor: Tensor) -> gguf.GGMLQuantizationType:
    block, _ = gguf.GGML_QUANT_SIZES[_Q8]
    return _Q8 if len(tensor.shape) == 2 and tensor.shape[1] % block == 0 else _F32


def _interleave(rows: NDArray[Any], heads: int) -> NDArray[Any]:
    """Reorder each head's rows: transformers pairs its two halves, and llama.cpp neighbours."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)
