import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from legate.domain.events import TOPICS
from tests.domain import reference
from tests.kit import run_python
from tests.servers.openai import OpenAIServer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def examples(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
@pytest.mark.slow
def test_examples_print_what_they_say(page, serve, monkeypatch):
    monkeypatch.setenv("LEGATE_MODEL", serve(OpenAIServer(lambda body: "4")).model)
    monkeypatch.setenv("LEGATE_API_TOKEN", "a token for the examples")
    printed = run_python(examples(page)).splitlines()
    expected = re.findall(r"^ *# > (.*)", examples(page), re.M)
    assert expected or "print(" not in examples(page)
    assert [line for line in printed if line in expected] == expected


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {"", *(re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_each_guarantee_names_a_test_that_exists():
    cited = re.findall(r"`(\S+\.py)` `(\w+)`", (ROOT / "docs/guarantees.md").read_text())
    assert cited
    for file, words in cited:
        assert re.search(rf"def \w*{words}", (ROOT / "tests" / file).read_text()), words


def test_the_reference_has_every_event():
    text = reference.MANUAL.read_text("utf-8")
    assert text == reference.manual(), "run `python -m tests.domain.reference`"
    assert [topic for topic in TOPICS if f"| `{topic}` |" not in text] == []


@pytest.mark.slow
def test_the_quickstarts_commands_work():
    commands = re.search(r"```sh\n(legate .*?)```", (ROOT / "docs/quickstart.md").read_text(), re.S)
    os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.defpath}"
    assert "Hello, Ada!" in subprocess.check_output(["sh", "-ec", commands[1]], text=True)
