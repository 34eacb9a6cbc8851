"""The local provider on a tiny checkpoint of random weights, served by a stand-in for the hub."""

import asyncio
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import gguf
import httpx
import jsonschema
import numpy as np
import pytest

from legate.domain.errors import ConfigurationError
from legate.domain.messages import Message, ModelError, Request
from legate.models.local import LocalModel
from legate.models.local.convert import Checkpoint
from legate.models.local.hub import _Repository, choose_gguf
from legate.models.local.schema import for_decoding

CONFIG = {
    "model_type": "llama",
    "vocab_size": 288,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "max_position_embeddings": 512,
    "rms_norm_eps": 1e-5,
    "bos_token_id": 257,
    "eos_token_id": 258,
}
SHAPES = {
    "model.embed_tokens.weight": (288, 32),
    "model.norm.weight": (32,),
    "model.layers.0.input_layernorm.weight": (32,),
    "model.layers.0.post_attention_layernorm.weight": (32,),
    "model.layers.0.self_attn.q_proj.weight": (32, 32),
    "model.layers.0.self_attn.k_proj.weight": (16, 32),
    "model.layers.0.self_attn.v_proj.weight": (16, 32),
    "model.layers.0.self_attn.o_proj.weight": (32, 32),
    "model.layers.0.mlp.gate_proj.weight": (48, 32),
    "model.layers.0.mlp.up_proj.weight": (48, 32),
    "model.layers.0.mlp.down_proj.weight": (32, 48),
}
WEIGHTS = {
    name: np.random.default_rng(seed).normal(size=shape).astype(np.float32)
    for seed, (name, shape) in enumerate(SHAPES.items())
}
TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def safetensors(weights, dtype):
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, values in weights.items():
        forms = {"BF16": (values.view("<u4") >> 16).astype("<u2"), "F16": values.astype("<f2")}
        raw = forms.get(dtype, values).tobytes()
        offsets = [len(data), len(data) + len(raw)]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        data += raw
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def checkpoint(dtype="BF16", weights=WEIGHTS, template=TEMPLATE, digits=True, **config):
    """A repository's files."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256), *range(256, 324)]
    steps = [
        {"type": "Digits", "individual_digits": digits},
        {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
    ]
    tokenizer = {
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "model": {
            "vocab": {text: id for id, text in enumerate([*map(chr, printable), "ab"])},
            "merges": ["a b"],
        },
        "added_tokens": [
            {"id": 257, "content": "<|im_start|>", "special": True},
            {"id": 258, "content": "<|im_end|>", "special": True},
        ],
    }
    return {
        "config.json": json.dumps(CONFIG | config).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "tokenizer_config.json": json.dumps({"chat_template": template}).encode(),
        "model.safetensors": safetensors(weights, dtype),
    }


def convert(folder, files):
    for name, content in files.items():
        (folder / name).write_bytes(content)
    Checkpoint(folder).convert(sorted(folder.glob("*.safetensors")), folder / "tiny.gguf")
    return folder / "tiny.gguf"


def ask(text="Hello", schema=None):
    return Request("local/tiny", "", [Message(role="user", text=text)], output_schema=schema)


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


@pytest.fixture
def tiny(tmp_path):
    return convert(tmp_path, checkpoint())


@pytest.fixture
async def model(tiny):
    model = LocalModel(str(tiny), context_window=512, max_output_tokens=100)
    yield model
    await model.deactivate()


@pytest.mark.parametrize("dtype", ["BF16", "F16", "F32"])
def test_conversion_keeps_the_weights_and_pairs_the_rotary_rows(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr("legate.models.local.safetensors._VALUES_AT_ONCE", 100)
    tensors = {t.name: t for t in gguf.GGUFReader(convert(tmp_path, checkpoint(dtype))).tensors}
    paired = [row + half for row in range(8) for half in (0, 8)]
    layer = "model.layers.0"
    expected = {
        "token_embd": ("Q8_0", WEIGHTS["model.embed_tokens.weight"]),
        "output_norm": ("F32", WEIGHTS["model.norm.weight"]),
        "blk.0.ffn_down": ("F32", WEIGHTS[f"{layer}.mlp.down_proj.weight"]),
        "blk.0.attn_k": ("Q8_0", WEIGHTS[f"{layer}.self_attn.k_proj.weight"][paired]),
        "blk.0.attn_q": (
            "Q8_0",
            WEIGHTS[f"{layer}.self_attn.q_proj.weight"][paired + [16 + row for row in paired]],
        ),
    }
    assert len(tensors) == len(WEIGHTS)
    for name, (kind, values) in expected.items():
        tensor = tensors[f"{name}.weight"]
        assert tensor.tensor_type.name == kind
        assert np.allclose(gguf.dequantize(tensor.data, tensor.tensor_type), values, atol=0.05)


@pytest.mark.parametrize(
    ("files", "reason"),
    [
        (checkpoint(model_type="gpt2"), "architecture is gpt2"),
        (checkpoint(hidden_act="gelu"), "activation is gelu"),
        (checkpoint(rope_scaling={"factor": 2}), "rotary"),
        (checkpoint(rope_parameters={"rope_type": "llama3"}), "rotary"),
        (checkpoint(digits=False), "tokenizer"),
        (checkpoint(template=None), "no chat template"),
        (checkpoint("I32"), "type I32"),
        (checkpoint(weights={"extra.weight": np.ones(4, np.float32)}), "extra.weight is no part"),
        (checkpoint() | {"model.safetensors": safetensors(WEIGHTS, "F32")[:-1]}, "cut short"),
        (checkpoint() | {"model.safetensors": b"<html>Sign in</html>"}, "not a safetensors"),
    ],
)
def test_conversion_refuses_what_it_would_get_wrong(tmp_path, files, reason):
    with pytest.raises(ValueError, match=reason):
        convert(tmp_path, files)


@pytest.mark.parametrize(
    ("content", "reason"),
    [(None, "no such file"), (b"text", "not a GGUF file"), (b"GGUF\3\0\0\0\1", "cannot load")],
)
async def test_a_bad_file_is_one_line_and_no_noise(tmp_path, monkeypatch, capfd, content, reason):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    if content:
        (tmp_path / "models/bad.gguf").write_bytes(content)
    with pytest.raises(ConfigurationError, match=rf"\A.*{reason}.*\Z"):
        await LocalModel("models/bad.gguf").activate()
    assert capfd.readouterr() == ("", "")


async def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.delitem(sys.modules, "legate.models.local.engine", raising=False)
    monkeypatch.setitem(sys.modules, "xllamacpp", None)
    with pytest.raises(ConfigurationError, match=r"pip install .*\[local\]"):
        await LocalModel("default").activate()


def test_making_a_model_imports_nothing_heavy():
    program = (
        "import sys; from legate.models.local import LocalModel; print(LocalModel('default').name,"
        "sys.modules.keys() & {'numpy', 'gguf', 'xllamacpp', 'huggingface_hub'})"
    )
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output == "local/default set()\n"


@pytest.mark.parametrize(
    "schema",
    [
        record(zip={"type": "string", "pattern": r"^\d{5}$"}, mark={"enum": ["é", "☃"]}),
        {
            "anyOf": [record(tool={"const": name}, input={"$ref": "#/$defs/In"}) for name in "xy"],
            "$defs": {"In": record(n={"type": "integer", "minimum": 1, "maximum": 9})},
        },
        record(code={"type": "string", "pattern": "^(?!never)", "maxLength": 0}),
    ],
)
async def test_even_random_weights_keep_to_a_schema_and_its_order(model, capfd, schema):
    value = json.loads((await model.respond(ask(schema=schema))).text)
    jsonschema.validate(value, schema)
    assert list(value) == schema.get("anyOf", [schema])[0]["required"]
    assert capfd.readouterr() == ("", "")


def test_an_object_is_closed_only_if_its_properties_are_all_that_it_needs():
    parts = for_decoding(
        record(
            pattern=record(a={}),
            free={"type": "object"},
            open=record(a={}) | {"additionalProperties": True},
            unlisted=record(a={}) | {"required": ["b"]},
            combined=record(a={}) | {"allOf": [record(b={})]},
        )
    )["properties"]
    closed = [name for name, part in parts.items() if part.get("additionalProperties") is False]
    assert closed == ["pattern"]


async def test_a_prompt_past_the_context_window_is_not_worth_a_retry(model):
    with pytest.raises(ModelError, match=r"has \d+ tokens.* holds 512") as raised:
        await model.respond(ask("x" * 600))
    assert not raised.value.retryable


def test_event_loops_in_several_threads_share_a_model(tiny):
    model = LocalModel(str(tiny), context_window=512)

    def echo(number):
        return asyncio.run(model.respond(ask(schema={"const": number}))).text

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(echo, range(8))) == list("01234567")
    asyncio.run(model.deactivate())


async def test_a_model_can_be_unloaded_the_moment_it_has_loaded(model):
    for _ in range(20):
        await model.activate()
        engine = model._engine
        await model.deactivate()
        assert engine._server is None


async def test_the_port_admits_nobody_and_closes_with_the_last_user(model, tiny):
    other = LocalModel(str(tiny), context_window=512)
    await asyncio.gather(model.activate(), model.activate(), other.activate())
    assert model._engine is other._engine
    address = model._engine._server.listening_address
    assert address.startswith("http://127.0.0.1:")
    await other.deactivate()

    with httpx.Client(base_url=address, trust_env=False) as client:
        client.headers["Origin"] = "https://example.com"
        for response in (
            client.post("/v1/chat/completions", json={"messages": []}),
            client.get("/props"),
            client.get("/slots"),
        ):
            assert response.status_code == 401
            assert not response.headers.get("Access-Control-Allow-Origin")
    await model.deactivate()
    with pytest.raises(httpx.ConnectError):
        httpx.get(f"{address}/health", trust_env=False)


BUILDS = ["README.md", "m-BF16.gguf", "m-F16.gguf", "m.q4_k_m.gguf", "mmproj-Q4_K_M.gguf"]


@pytest.mark.parametrize(
    ("files", "choice", "chosen"),
    [
        (BUILDS, None, "m.q4_k_m.gguf"),
        (BUILDS, "f16", "m-F16.gguf"),
        (BUILDS, "m-BF16.gguf", "m-BF16.gguf"),
        (["only.gguf"], None, "only.gguf"),
        (["model.safetensors", "m-Q8_0-00001-of-00002.gguf"], None, None),
    ],
)
def test_a_gguf_file_is_chosen_by_name_quantisation_or_preference(files, choice, chosen):
    assert choose_gguf(files, choice) == chosen


@pytest.mark.parametrize("choice", [None, "Q2_K"])
def test_an_unclear_choice_lists_the_files(choice):
    with pytest.raises(ConfigurationError, match=r"a\.gguf, b\.gguf"):
        choose_gguf(["a.gguf", "b.gguf"], choice)


def test_a_full_disk_is_reported_with_both_amounts(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=900e6))
    with pytest.raises(ConfigurationError, match=r"needs 5\.3 GB .* 900 MB free"):
        _Repository("acme/tiny", None, tmp_path).announce(3_400_000_000, 5_300_000_000)


ACTIVATE = """
import asyncio, sys
from legate.domain.errors import ConfigurationError
from legate.models.local import LocalModel
try:
    asyncio.run(LocalModel(sys.argv[1], context_window=512).activate())
except ConfigurationError as error:
    sys.exit(f"refused: {error}")
"""


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        commit, files = "c" * 40, self.server.files
        listing = {"id": "acme/tiny", "sha": commit, "siblings": [{"rfilename": f} for f in files]}
        routes = {f"/acme/tiny/resolve/{commit}/{name}": body for name, body in files.items()}
        routes["/api/models/acme/tiny"] = json.dumps(listing).encode()
        body = routes.get(self.path.partition("?")[0], b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha256(body).hexdigest())
        self.send_header(*(("X-Repo-Commit", commit) if body else ("X-Error-Code", "RepoNotFound")))
        self.end_headers()
        return body

    def do_GET(self):
        body = self.do_HEAD()
        if self.path.endswith((".safetensors", ".gguf")):
            self.server.downloads += 1
            self.server.downloading.set()
            if self.server.stall:
                self.rfile.read()  # until the client is gone
                return
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    """Serves one repository, acme/tiny, to processes that activate a model."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.files = checkpoint()
        self.downloads = 0
        self.downloading = threading.Event()
        self.stall = False
        self.cache = folder / "cache"
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | {
            "HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}",
            "HF_HOME": str(folder / "hub"),
            "NO_PROXY": "127.0.0.1",
            "LEGATE_MODEL_CACHE": str(self.cache),
        }

    def start(self, source="acme/tiny"):
        command = [sys.executable, "-c", ACTIVATE, source]
        return subprocess.Popen(command, env=self.environment, stderr=subprocess.PIPE, text=True)

    def activate(self, source="acme/tiny"):
        process = self.start(source)
        messages = process.communicate()[1]
        return process.returncode, messages

    def kept(self):
        return [path.name for path in self.cache.iterdir() if path.suffix != ".lock"]


@pytest.fixture
def hub(tmp_path):
    with Hub(tmp_path) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        yield hub
        hub.shutdown()


@pytest.mark.slow
def test_two_processes_prepare_a_model_once_and_then_it_needs_no_network(hub):
    processes = [hub.start(), hub.start()]
    messages = "".join(process.communicate()[1] for process in processes)
    assert [process.returncode for process in processes] == [0, 0], messages
    assert len(re.findall(r"Preparing acme/tiny .* downloading \d+ MB", messages)) == 1
    assert (hub.downloads, hub.kept()) == (1, ["acme--tiny.gguf"])

    hub.environment["HF_HUB_OFFLINE"] = "1"
    assert hub.activate() == (0, "")


@pytest.mark.parametrize("signal", [2, 9], ids=["ctrl-c", "kill"])
@pytest.mark.slow
def test_an_interrupted_preparation_leaves_no_model_and_the_next_one_succeeds(hub, signal):
    hub.stall = True
    process = hub.start()
    assert hub.downloading.wait(60)
    process.send_signal(signal)
    process.communicate()
    assert not list(hub.cache.glob("*.gguf"))

    hub.stall = False
    assert hub.activate()[0] == 0
    assert hub.kept() == ["acme--tiny.gguf"]


@pytest.mark.slow
def test_a_repository_with_gguf_files_needs_no_conversion(hub, tiny):
    hub.files |= {"tiny-Q8_0.gguf": tiny.read_bytes(), "tiny-Q4_K_M.gguf": b"not this one"}
    assert hub.activate("acme/tiny:q8_0")[0] == 0
    assert [(hub.cache / name).read_bytes() for name in hub.kept()] == [tiny.read_bytes()]


@pytest.mark.parametrize(
    ("source", "files", "offline", "reason"),
    [
        ("acme/absent", {}, "0", "no such repository"),
        ("acme/tiny", {"README.md": b"Soon"}, "0", "no whole GGUF file, and no safetensors"),
        ("acme/tiny", checkpoint(model_type="bert"), "0", "architecture is bert"),
        ("acme/tiny", checkpoint(), "1", "cannot download"),
    ],
)
@pytest.mark.slow
def test_an_unusable_repository_is_refused_before_its_weights_are_downloaded(
    hub, source, files, offline, reason
):
    hub.files = files
    hub.environment["HF_HUB_OFFLINE"] = offline
    assert re.search(rf"^refused: local/{source}: .*{reason}.*\n\Z", hub.activate(source)[1], re.M)
    assert (hub.downloads, hub.kept()) == (0, [])
