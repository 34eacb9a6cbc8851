import subprocess
import sys

import pytest

from legate.domain.errors import ConfigurationError
from legate.models.base import Model
from legate.models.registry import DEFAULT_MODEL, resolve_model


@pytest.mark.parametrize(
    "name",
    [
        DEFAULT_MODEL,
        "vertex/gemini-x",
        "openai/org/model",
        "openai-responses/x",
        "ollama/tiny:1b",
        "local/default",
    ],
)
def test_a_model_is_called_by_its_full_name(name):
    model = resolve_model(name)

    assert isinstance(model, Model)
    assert model.name == name


def test_a_bare_gemini_name_gains_its_provider():
    assert resolve_model("gemini-test").name == "gemini/gemini-test"


@pytest.mark.parametrize("name", ["", "gpt-test", "openai", "openai/", "ollama/ ", "acme/x\n"])
def test_any_other_name_gets_one_line_with_the_forms_that_work(name):
    with pytest.raises(ConfigurationError, match="openai/NAME, ollama/NAME, local/NAME") as raised:
        resolve_model(name)

    assert "\n" not in str(raised.value)


def test_resolving_needs_no_setting_and_imports_no_sdk():
    program = """
import sys
from legate.models.registry import resolve_model
assert "httpx" not in sys.modules
for provider in ("gemini", "openai", "ollama"):
    resolve_model(f"{provider}/x")
assert "google.genai" not in sys.modules
"""
    done = subprocess.run([sys.executable, "-c", program], env={}, capture_output=True, text=True)

    assert (done.returncode, done.stderr) == (0, "")
