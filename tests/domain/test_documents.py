import pytest

from legate import ConfigurationError
from legate.formatting.yaml import read_yaml
from legate.knowledge import skills


def levels(first, each, count=30):
    """Anchors of which each is made from the one before it, called `*last`."""
    later = (f"k{n}: &k{n} {each.replace('*last', f'*k{n - 1}')}" for n in range(1, count))
    return "\n".join([f"k0: &k0 {first}", *later])


DOUBLING = levels("[]", "[*last, *last]")
TOO_LARGE = "aliases expand to more than 16 MB"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        (DOUBLING, TOO_LARGE),
        (levels("{a: 1}", "{a: *last, b: *last}"), TOO_LARGE),
        (levels("{a: 1}", "{<<: [*last, *last]}"), TOO_LARGE),
        (levels("[]", "{? [*last, *last] : 1}"), TOO_LARGE),
        (f"a: &a {'x' * 20_000}\nb: [{'*a, ' * 1000}]", f"line 2: .*{TOO_LARGE}"),
        ("a: &a [*a]", r"\*a is inside the value that it names"),
        ("&a {b: {<<: *a}}", r"\*a is inside the value that it names"),
    ],
    ids=["lists", "objects", "merges", "keys", "long text", "itself", "merges itself"],
)
def test_aliases_that_run_away_are_refused(text, reason):
    with pytest.raises(ConfigurationError, match=f"^a.yaml.*{reason}"):
        read_yaml(text, "a.yaml")


def test_anchors_and_merges_work():
    text = """
        deep: {base: &base {a: &one 1, b: 2}, more: &more {<<: *base, b: 3}}
        merged: {<<: *more, c: [*one, *one]}
    """
    assert read_yaml(text, "a.yaml")["merged"] == {"a": 1, "b": 3, "c": [1, 1]}


@pytest.mark.parametrize(
    ("name", "text", "read"),
    [
        ("a.yaml", DOUBLING, lambda app, file: app.agents.import_file(file)),
        ("a.yaml", DOUBLING, lambda app, file: app.generators.check_agent(file.read_text())),
        ("a.yaml", DOUBLING, lambda app, file: skills.load(file)),
        ("SKILL.md", f"---\n{DOUBLING}\n---\nHelp.", lambda app, file: skills.load(file)),
    ],
    ids=["agent", "draft", "skill", "front matter"],
)
def test_every_kind_of_document_is_held_to_the_limit(app, tmp_path, name, text, read):
    (file := tmp_path / name).write_text(text)
    with pytest.raises(ConfigurationError, match=TOO_LARGE):
        read(app, file)
