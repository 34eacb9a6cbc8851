"""A small real model, in this process and behind a real Ollama server."""

import os
import shutil
import socket
import subprocess
import time

import httpx
import pytest

from legate.models.local.sources import gguf_file

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
OLLAMA_NAME = "smollm2-small"


@pytest.fixture(scope="session")
def small_gguf():
    """The model's file, prepared in the user's model cache."""
    return gguf_file(SMALL_MODEL)


@pytest.fixture(scope="session")
def ollama_url(small_gguf, tmp_path_factory):
    """An Ollama server of the tests' own, which has imported the model."""
    if not shutil.which("ollama"):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("ollama is not on PATH: see .ci/install-conda")
    home = tmp_path_factory.mktemp("ollama")
    with socket.create_server(("127.0.0.1", 0)) as free:
        url = f"http://127.0.0.1:{free.getsockname()[1]}"
    environment = os.environ | {
        "HOME": str(home),
        "OLLAMA_HOST": url,
        "OLLAMA_MODELS": str(home / "models"),
        "OLLAMA_NO_CLOUD": "1",
    }
    # So small a model can ramble, and Ollama sets no limit of its own.
    (home / "Modelfile").write_text(f'FROM "{small_gguf}"\nPARAMETER num_predict 256\n')
    log = home / "log"
    with (
        log.open("w") as output,
        subprocess.Popen(["ollama", "serve"], env=environment, stdout=output, stderr=output) as run,
    ):
        try:
            deadline = time.monotonic() + 60
            while not _answers(url):
                if run.poll() is not None or time.monotonic() > deadline:
                    pytest.fail(f"Ollama did not start:\n{log.read_text()}")
                time.sleep(0.1)
            subprocess.run(["ollama", "create", OLLAMA_NAME], env=environment, cwd=home, check=True)
            yield url
        finally:
            run.terminate()


def _answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


@pytest.fixture
def local_model(small_gguf):
    """The name of the model in this process."""
    return f"local/{SMALL_MODEL}"


@pytest.fixture
def ollama_model(ollama_url, monkeypatch):
    """The name of the model over Ollama's own API, with the environment set for it."""
    monkeypatch.setenv("OLLAMA_HOST", ollama_url)
    return f"ollama/{OLLAMA_NAME}"


@pytest.fixture
def openai_model(ollama_url, monkeypatch):
    """The name of the model over Ollama's Chat Completions API, with the environment set for it."""
    monkeypatch.setenv("OPENAI_BASE_URL", f"{ollama_url}/v1")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    return f"openai/{OLLAMA_NAME}"


@pytest.fixture(params=["local_model", "ollama_model", "openai_model"])
def real_model(request):
    """Each of the three names in turn."""
    return request.getfixturevalue(request.param)
