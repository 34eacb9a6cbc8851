"""Each kind of file that people write, as their editors save it."""

from pathlib import Path

import pytest

from legate import ConfigurationError, Legate
from legate.cli.files import read_text
from legate.knowledge.skills import load


def agent(file):
    definition = Legate().agents.import_file(file).definition
    return definition.instruction, definition.tools


def app_name(file):
    Path("legate.toml").touch()
    return Legate().settings["app_name"]


def skill(file):
    found = load(Path())
    return found.name, found.description, found.instructions


SKILL = "---\nname: tone\ndescription: Écrire.\n---\nSois\nbref.\n"
KINDS = {
    "a.yaml": ("name: a\ninstruction: Café\ntools:\n  - echo\n", agent, ("Café", ("echo",))),
    "legate.toml": ('app_name = "café"\n', app_name, "café"),
    ".env": ("LEGATE_APP_NAME=café\n", app_name, "café"),
    "SKILL.md": (SKILL, skill, ("tone", "Écrire.", "Sois\nbref.")),
    "prompt.txt": ("Écris\nbien.\n", lambda file: read_text(file).strip(), "Écris\nbien."),
}
SAVED = {
    "clean": str.encode,
    "with a byte-order mark": lambda text: text.encode("utf-8-sig"),
    "by Notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "with no last line end": lambda text: text.rstrip().encode(),
    "with stray space": lambda text: f"\n{text.rstrip()}  \n\n".encode(),
}


@pytest.mark.parametrize("way", SAVED)
@pytest.mark.parametrize("name", KINDS)
def test_it_reads_like_a_clean_one(name, way):
    text, read, expected = KINDS[name]
    Path(name).write_bytes(SAVED[way](text))
    assert read(Path(name)) == expected


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
@pytest.mark.parametrize("name", KINDS)
def test_another_encoding_is_named(name, encoding):
    text, read, _ = KINDS[name]
    Path(name).write_text(text, encoding)
    with pytest.raises(ConfigurationError, match=f"{name}.* UTF-8"):
        read(Path(name))


@pytest.mark.parametrize("name", ["a.yaml", "legate.toml", "SKILL.md"])
def test_spaces_pasted_from_a_web_page_are_named(name):
    text, read, _ = KINDS[name]
    Path(name).write_text(text.replace(" ", "\N{NO-BREAK SPACE}", 1), "utf-8")
    with pytest.raises(ConfigurationError, match="no-break space"):
        read(Path(name))
