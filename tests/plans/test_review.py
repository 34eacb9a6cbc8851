"""What a reviewer is shown, on the page, in a terminal and over HTTP."""

import re
from types import SimpleNamespace

import pytest

from legate import ConflictError, ToolError
from legate.plans import ResourceType, Sandbox, resource_types
from tests.api.serving import TOKEN, client_of, ok
from tests.api.web.conftest import chromium  # noqa: F401
from tests.api.web.visitors import Visitor, Window
from tests.kit import assert_sound
from tests.plans.kit import executed, worker
from tests.plans.samples import DATABASE, GIT, updates

pytestmark = pytest.mark.slow

FINAL = "the <b>sequence</b> ids moves on"


@pytest.fixture
def given(app, monkeypatch):
    """The `diff` and `final` parts that the resource `it` reports, and how often it was applied."""
    given = SimpleNamespace(diff=DATABASE, final=[], applied=0, agent=worker(app, {"Change": []}))

    class Scripted(Sandbox):
        open = checkpoint = restore = rollback = lambda *_, **__: None

        def diff(self, prefix):
            if isinstance(given.diff, Exception):
                raise given.diff
            return given.diff, "token"

        def final(self):
            return given.final

        def apply(self, token, *, dry_run):
            given.applied += not dry_run

    kind = ResourceType("scripted", sandbox=Scripted)
    monkeypatch.setattr(resource_types, "_installed", lambda: [kind])
    app.resources.add("it", "scripted", "anywhere")
    given.plan = lambda **terms: executed(app, None, agent=given.agent, **terms)
    return given


def test_the_page_has_the_summary_the_statements_and_old_beside_new(given, site):
    given.diff = GIT + DATABASE
    id = given.plan().id
    with Visitor(site, TOKEN) as admin:
        text, html = admin.read(f"plans/{id}"), admin.get(f"plans/{id}").text
    assert re.search(
        r"items: 2 updated \(price.*UPDATE items.*q\.sql.*items : 2 rows updated", text
    )
    assert 'Key Column Old New id: 1 price -5 5 email "A@x" "a@x" id: 2 price 7 null' in text
    assert '1 row deleted id name photo 3 "café" "<300,000 bytes' in text
    for painted in ('"removed">--- comment<', '"added">+++i<', '"removed">-end^M<'):
        assert painted in html
    assert "<script>alert" in text
    assert "<script>alert" not in html


def test_every_row_of_a_huge_diff_is_reachable_and_a_prompt_says_what_it_left_out(
    app, given, site, cli
):
    given.diff = updates(200_000) + DATABASE
    plan = given.plan()
    with Visitor(site, TOKEN) as admin:
        first = admin.read(f"plans/{plan.id}")
        assert len(first) < 50_000
        assert "items : 1 row deleted page 401" in first
        last = admin.read(f"plans/{plan.id}", page=999, digest=plan.digest)
        assert ("big: 200,000 updated" in last, "id: 199999 price 199999" in last) == (True, True)
        assert "The diff has changed" in admin.read(f"plans/{plan.id}", page=2, digest="older")
    asked = cli("plan", "apply", plan.id, stdin=b"n\n", terminal=True, status=1).err.splitlines()
    assert asked[0] == "--- a/(statements)"
    assert asked[1001:1004] == [
        "big: 200,000 updated (price: 200,000)",
        "items: 2 updated (price: 2, email: 1), 1 deleted, 1 inserted",
        f"Only 1,000 of the diff's 400,024 lines are shown above. `legate plan diff {plan.id}` "
        "shows them all.",
    ]


def test_a_prompt_shows_line_ends_and_a_pipe_gets_the_diff_exactly(given, cli):
    given.diff = GIT.replace("+++i", "+++i\x1b[2J")
    id = given.plan().id
    asked = cli("plan", "apply", id, status=2).err
    assert ("-end^M\n+end\n" in asked, "\x1b" in asked, "Only" in asked) == (True, False, False)
    assert cli("plan", "diff", id).out == given.diff


def test_a_diff_of_the_greatest_size_is_kept_and_a_larger_one_stops_the_plan(app, given, cli):
    given.diff = "é" * 8_000_001
    with pytest.raises(ConflictError, match="has 16,000,002 bytes"):
        given.plan()
    assert re.search("Stopped by +the diff has 16,000,002", cli("plan", "show", "last").out)
    given.diff = '"' * 16_000_000  # Twice as long in JSON.
    assert app.plans.correct("last", 1, "Change").error is None
    assert app.plans.diff("last") == given.diff
    assert app.audit.verify().problems == []


def test_a_diff_that_cannot_be_made_is_the_plans_error(app, given, site):
    given.diff = ToolError("the role cannot read sales")
    with pytest.raises(ToolError):
        given.plan()
    (row,) = app.plans.list()
    assert (row.status, row.error) == ("executing", "the role cannot read sales")
    with Visitor(site, TOKEN) as admin:
        assert re.search("cannot read sales.*Reject.*Correct 1", admin.read(f"plans/{row.id}"))
    assert app.plans.reject(row.id).error is None
    assert_sound(app)


def test_a_final_part_is_shown_needs_its_tick_and_leaves_no_rollback(app, given, site, cli):
    given.final = [FINAL]
    id, warning = given.plan(done=["It reads well"]).id, "This plan cannot be rolled back"
    shown = f"{warning} once it is applied, as these parts of it are final:\n! it: {FINAL}"
    assert f"{shown} (to accept: --tick 2)" in cli("plan", "show", id).out
    piped = cli("plan", "diff", id)
    assert (piped.out, shown in piped.err) == (DATABASE, True)
    refused = cli("plan", "apply", id, stdin=b"y\nn\ny\n", terminal=True, status=1).err
    assert f"Do you accept that this cannot be rolled back: it: {FINAL}?" in refused
    assert ("needs its own tick: 2" in refused, given.applied) == (True, 0)
    with Visitor(site, TOKEN) as admin, client_of(f"{site}/api/v1") as api:
        seen = ok(api.get(f"plans/{id}/diff"))
        assert [item["number"] for item in seen["final"]] == [2]
        assert f"I accept that this cannot be rolled back: it: {FINAL}" in admin.read(f"plans/{id}")
        page = admin.press("plans/step", id=id, step="apply", digest=seen["digest"], ticked=[1, 2])
    assert (warning in page, "Roll back" in page, given.applied) == (True, False, 1)
    assert "rollback" not in cli("plan", "show", id).err
    assert "cannot be rolled back (it: the" in cli("plan", "rollback", id, status=1).err


def test_a_rejections_reason_is_shown_with_the_plan(app, given, site, cli):
    id, reason = given.plan().id, "Too <b>dear</b>"
    assert app.plans.reject(id, reason=reason).rejection == app.plans.status(id).rejection == reason
    for words in (["show", id], ["list"], ["tree", id], ["diff", id]):
        said = cli("plan", *words)
        assert reason in said.out + said.err
    with Visitor(site, TOKEN) as admin, client_of(f"{site}/api/v1") as api:
        assert reason in admin.read("plans")
        assert reason in admin.read(f"plans/{id}")
        assert ok(api.get("plans"))["items"][0]["rejection"] == reason


@pytest.mark.real_servers
def test_a_diff_is_paged_in_the_browser_and_fits_a_phone(given, site, chromium):  # noqa: F811
    from playwright.sync_api import expect

    given.diff, given.final = DATABASE + GIT + updates(1200), [FINAL]
    id = given.plan().id
    with Window(chromium, site, viewport={"width": 375, "height": 700}) as window:
        page = window.page
        page.goto(f"/?token={TOKEN}")
        page.goto(f"/plans/{id}")
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        page.get_by_role("link", name="Next").first.click()
        expect(page.locator("#diff h3")).to_contain_text("rows 473 to 972 of 1,200")
        page.get_by_role("spinbutton").first.fill("3")
        page.keyboard.press("Enter")
        expect(page.locator("#diff tr").last).to_contain_text("id: 1199")
