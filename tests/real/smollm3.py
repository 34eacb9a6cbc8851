"""Make a GGUF of SmolLM3-3B, which calls tools: `python -m tests.real.smollm3 FILE`."""

import json
import math
import sys
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np
from huggingface_hub import snapshot_download

from legate.models.local import convert
from legate.models.local.safetensors import read_tensors

# The model's own template never shows its earlier calls.
TEMPLATE = """\
{{- '<|im_start|>system\\nReasoning Mode: /no_think\\n\\n' -}}
{%- if messages[0].role == 'system' %}{{ messages[0].content + '\\n\\n' }}{% endif -%}
{%- if tools -%}
{{- '### Tools\\n\\nYou may call these functions:\\n\\n<tools>\\n' -}}
{%- for tool in tools %}{{ tool | tojson + '\\n' }}{% endfor -%}
{{- '</tools>\\n\\nWrite each call so:\\n<tool_call>\\n' -}}
{{- '{"name": <function-name>, "arguments": <args-json-object>}\\n</tool_call>\\n' -}}
{%- endif -%}
{{- '<|im_end|>\\n' -}}
{%- for message in messages if message.role != 'system' -%}
{%- if message.role == 'assistant' -%}
{{- '<|im_start|>assistant\\n<think>\\n\\n</think>\\n' + (message.content or '') -}}
{%- for call in message.tool_calls or [] -%}
{{- '<tool_call>\\n{"name": "' + call.function.name + '", "arguments": ' -}}
{{- call.function.arguments | tojson + '}\\n</tool_call>' -}}
{%- endfor -%}
{%- elif message.role == 'tool' -%}
{{- '<|im_start|>user\\n<tool_response>\\n' + message.content + '\\n</tool_response>' -}}
{%- else -%}
{{- '<|im_start|>user\\n' + message.content -}}
{%- endif -%}
{{- '<|im_end|>\\n' -}}
{%- endfor -%}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n\\n</think>\\n' }}{% endif -%}
"""


class SmolLM3(convert.Checkpoint):
    """It has Llama's layout, under another name and with another tokenizer."""

    def __init__(self, folder):
        self._config = json.loads((folder / "config.json").read_bytes())
        self._tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
        self._special = gguf.SpecialVocab(folder, load_merges=True)
        self._special.chat_template = TEMPLATE
        self._special.add_special_token["bos"] = False
        self._heads = self._config["num_attention_heads"]
        self._kv_heads = self._config["num_key_value_heads"]

    def convert(self, weights, target):
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, self._config["num_hidden_layers"])
        tensors = [tensor for file in weights for tensor in read_tensors(file)]
        with closing(gguf.GGUFWriter(target, "smollm3")) as writer:
            self._add_settings(writer)
            self._add_vocabulary(writer)
            writer.add_tokenizer_pre("llama-bpe")
            for tensor in tensors:
                kind = convert._stored_as(tensor)
                shape = gguf.quant_shape_to_byte_shape(tensor.shape, kind)
                name = names.get_name(tensor.name, try_suffixes=[".weight"])
                writer.add_tensor_info(name, shape, np.dtype(np.uint8), math.prod(shape), kind)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_ti_data_to_file()
            for tensor in tensors:
                writer.write_tensor_data(self._encode(tensor))


if __name__ == "__main__":
    patterns = ["*.json", "*.safetensors"]
    folder = Path(snapshot_download("HuggingFaceTB/SmolLM3-3B", allow_patterns=patterns))
    SmolLM3(folder).convert(sorted(folder.glob("*.safetensors")), Path(sys.argv[1]))
