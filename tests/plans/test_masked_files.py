"""Files that hold secrets, which the agent sees masked."""

import pytest

from legate.auth.url_passwords import mask_passwords
from legate.domain.errors import ToolError
from legate.plans import masks
from legate.runtime.masking import Masker
from tests.plans import worlds
from tests.plans.conftest import on
from tests.plans.kit import call, command, executed, results, run_sql, write

pytestmark = pytest.mark.slow

COMPOSE = "image: postgres:16\nurl: postgresql://ann:pw1@db/shop\nport: 1\n"
SHOWN = "image: [secret]:16\nurl: postgresql://ann:[secret]@db/shop\nport: 1\n"
TWINS = "a:\n  key: first-secret\nb:\n  key: second-secret\n"


def mask(text):
    return mask_passwords(Masker(["first-secret", "second-secret", "two\nlines!"])(text))


def with_secrets(app, world, text, *secrets):
    for number, secret in enumerate(secrets):
        app.resources.add(f"db{number}", "mysql", f"mysql://ann:{secret}@127.0.0.1/shop")
    world.put("compose.yml", text)
    isinstance(world, worlds.Git) and world.commit()


@on(worlds.Git, worlds.Directory)
def test_masked_text_stays_as_it_was_in_a_file_that_is_rewritten_or_edited(app, world):
    with_secrets(app, world, COMPOSE, "postgres")
    shown = SHOWN.replace("postgresql", "[secret]ql")
    calls = [
        call("read_file", path="compose.yml"),
        write("compose.yml", shown.replace("port: 1", "port: 2")),
        call("edit_file", path="compose.yml", old="[secret]:16", new="[secret]:17"),
    ]
    plan = app.plans.apply(executed(app, {"Edit": calls}).id)
    assert results(app, plan) == [shown, "wrote compose.yml", "edited compose.yml"]
    expected = COMPOSE.replace("port: 1", "port: 2").replace(":16", ":17")
    assert (world.root / "compose.yml").read_text() == expected


def test_a_mask_that_stands_for_nothing_known_is_refused_by_every_tool(app, world):
    with_secrets(app, world, COMPOSE, "postgres")
    worlds.Sqlite().register(app, "shop")
    calls = [
        write("new.yml", "image: [secret]:16\n"),
        write("[secret].yml", ""),
        call("edit_file", path="compose.yml", old="port: 1", new="key: [secret]"),
        command("echo '[secret]' > compose.yml"),
        run_sql("UPDATE items SET name = '[secret]'"),
    ]
    plan = executed(app, {"Write": calls}, "it", "shop")
    reasons = ["not clear which", "path holds", "not clear which", *["would destroy"] * 2]
    assert [why in said for why, said in zip(reasons, results(app, plan), strict=True)] == [
        True
    ] * 5
    assert plan.changed == []


@on(worlds.Git, worlds.Directory)
def test_the_diff_shows_that_a_secret_became_another_or_the_mask(app, world, confined):
    with_secrets(app, world, TWINS, "first-secret", "second-secret")
    line = r"sed -i 's/second-\w*/[sec''ret]/; s/first-/second-/' compose.yml"
    diff = app.plans.diff(executed(app, {"Swap": [command(line)]}).id)
    lines = diff.splitlines()[-6:]
    old, new = ([each[1:] for each in lines if each[0] in signs] for signs in (" -", " +"))
    assert old == ["a:", "  key: [secret 1]", "b:", "  key: [secret 2]"]
    assert new == ["a:", "  key: [secret 2]", "b:", "  key: [secret]"]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        (TWINS, f"# keys\n{TWINS}c: 1\n"),
        ("a=first-secret\nb=second-secret\n", "b=second-secret\n  a=first-secret # moved\n"),
        ("a=first-secret\nb=second-secret\n", "b=second-secret\n"),
        ("x: first-secret:1\nx: first-secret:1\n", "x: first-secret:1\nx: first-secret:2\n"),
        ("u=pg://a:one@x/db,pg://b:two@y/db\n", "u=pg://a:one@x/db,pg://b:two@z/db\n"),
        ("It shows [secret].\nk=first-secret\n", "k=first-secret\nIt shows [secret] now.\n"),
        ("k=two\nlines!\r\nn=1\r\n", "k=two\nlines!\nn=2\n"),
    ],
)
def test_each_value_goes_back_where_it_was(text, wanted):
    assert masks.rewritten(text, mask(wanted), mask) == wanted


@pytest.mark.parametrize(
    ("text", "written"),
    [
        (TWINS, "b:\n  key: [secret]\na:\n  key: [secret]\n"),
        (TWINS, "b:\n  key: [secret]\n"),
        ("key: first-secret\n", "key: [secret]\nkey: [secret]\n"),
        ("key: first-secret\n", "other: [secret]\n"),
        ("key: first-secret\n", "key: [secret]\nurl: x?k=%5Bsecret%5D\n"),
        ("first-secret\n", "[secret] and more\n"),
        ("k=first-secretsecond-secret\n", "k=[secret][secret]\n"),
    ],
)
def test_a_value_is_never_guessed(text, written):
    with pytest.raises(ToolError, match="not clear"):
        masks.rewritten(text, written, mask)


def test_an_edit_tells_lines_that_look_alike_apart_by_its_place():
    edited = masks.edited(TWINS, "b:\n  key: [secret]", "c:\n  key: [secret] # b", mask)
    assert edited == "a:\n  key: first-secret\nc:\n  key: second-secret # b\n"
    assert masks.edited(TWINS, "a:\n  key: [secret]\n", "", mask) == "b:\n  key: second-secret\n"
    with pytest.raises(ToolError, match="ends inside"):
        masks.edited(TWINS, "[secret]\nb:\n  key: [sec", "", mask)
