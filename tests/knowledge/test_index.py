import os
import re
import shutil
import socket
from pathlib import Path

import httpx
import pytest

from legate import Agent, ConfigurationError, Legate, NotFoundError
from legate.api import create_app
from legate.knowledge import embedding, graph, scanner
from legate.testing import ScriptedModel, call
from tests.api.serving import TOKEN, ok, served
from tests.api.web.visitors import Visitor
from tests.kit import assert_sound, data
from tests.plans import worlds
from tests.plans.kit import executed, worker

FILES = {
    "shop/__init__.py": "",
    "shop/cart.py": (
        "from . import tax\n\n\nclass UserService:\n    def checkout(self):\n"
        "        return tax.vat()\n\n    def empty(self):\n        pass\n"
    ),
    "shop/tax.py": 'import decimal\n\n\ndef vat():\n    """The rate of tax."""\n    return 20\n',
    "web/app.ts": 'import { x } from "./lib";\nexport async function renderCart() {}\n',
    "README.md": "# Shop\n\n## Refunds\n\nA refund takes ten days, même à Noël.\n",
}
IMPORTS = 'SELECT ?m { ?f kg:path "%s"; kg:imports ?m } ORDER BY ?m'


def put(path, content):
    Path("code", path).parent.mkdir(parents=True, exist_ok=True)
    Path("code", path).write_bytes(content.encode() if isinstance(content, str) else content)


def index(app):
    return app.knowledge.index(embeddings=False)[0]


def rows(app, query, **options):
    return [row[0] if len(row) == 1 else row for row in app.knowledge.query(query, **options).rows]


@pytest.fixture
def code(app):
    for path, text in FILES.items():
        put(path, text)
    app.resources.add("code", "directory", "code")
    return index(app)


def test_a_search_gives_the_file_and_the_lines(app, code):
    found = {
        q: app.knowledge.search(q)[0] for q in ("What is the tax rate?", "noel", "render cart")
    }
    assert [(hit.place, hit.symbol) for hit in found.values()] == [
        ("shop/tax.py:4-6", "vat"),
        ("README.md:3-5", "Refunds"),
        ("web/app.ts:2-2", "renderCart"),
    ]
    assert app.knowledge.search('" OR * NEAR(') == app.knowledge.search("zebra") == []


def test_after_one_change_in_httpx_only_that_file_is_read_and_both_revisions_answer(
    app, monkeypatch
):
    shutil.copytree(Path(httpx.__file__).parent, "httpx", ignore=shutil.ignore_patterns("*.pyc"))
    app.resources.add("httpx", "directory", "httpx")
    first, read, real = index(app), [], scanner.read
    with Path("httpx/_status_codes.py").open("a") as file:
        file.write("\nfrom ._urls import URL\n")
    monkeypatch.setattr(scanner, "read", lambda file: read.append(file.name) or real(file))
    second = index(app)
    assert [name for name in read if name not in (".gitignore", "exclude")] == ["_status_codes.py"]
    assert (second.changed, second.added, second.unchanged) == (
        ["_status_codes.py"],
        [],
        len(first.added) - 1,
    )
    query = IMPORTS % "_status_codes.py"
    assert rows(app, query, revision=first.revision) == ["__future__", "enum"]
    assert rows(app, query) == ["__future__", "enum", "httpx._urls"]
    Path("httpx/_api.py").touch()
    assert index(app).revision == second.revision == 2


def test_what_is_ignored_is_left_out_and_what_cannot_be_read_is_counted(app, code):
    put(".gitignore", "\ufeff*.log\r\nbuild/\r\n!\r\n")
    put("web/.gitignore", "!kept.log\n/app.ts\n")
    for path in ("a.log", "build/x.py", "web/kept.log", ".env", "node_modules/x.js", "broken.py"):
        put(path, "def zebra(:")
    put("image.png", b"\x89PNG\0")
    put("big.txt", "x" * 1_000_001)
    put("latin.txt", b"zebra caf\xe9\r\n")
    put(os.fsdecode(b"caf\xe9.txt"), "zebra")
    os.mkfifo("code/pipe")
    Path("code/link").symlink_to("../home/master.key")
    done = index(app)
    assert (done.skipped, done.removed) == (
        {"binary": 1, "huge": 1, "not UTF-8": 1, "unreadable": 2},
        ["web/app.ts"],
    )
    found = {hit.path for hit in app.knowledge.search("zebra")}
    assert found == {"web/kept.log", "broken.py", "caf\\udce9.txt"}
    assert index(app).skipped == done.skipped


def test_a_file_that_has_changed_or_gone_gives_no_passage(app, code):
    for name in ("changed", "deleted"):
        put(name, "zebra zebra")
    put("touched", "A zebra, among other words.")
    index(app)
    put("changed", "okapi okapi")
    Path("code/deleted").unlink()
    Path("code/touched").touch()
    assert [hit.path for hit in app.knowledge.search("zebra", limit=1)] == ["touched"]
    model = ScriptedModel([call("search_knowledge", query="zebra"), "Done."])
    Agent("a", model=model, knowledge=["code"], app=app).ask("zebra")
    assert "other words" in repr(model.requests)
    assert "zebra zebra" not in repr(model.requests)


@pytest.mark.parametrize("folder", ["", "/src/\n", "*\n!*/\n!*.txt\n"])
@pytest.mark.parametrize("in_worktree", [False, True])
def test_the_ignore_files_above_a_resource_count(app, folder, in_worktree):
    if in_worktree:
        put(".git", "gitdir: ../main.git/worktrees/code\n")
        put("../main.git/worktrees/code/commondir", "../..\n")
    put(f"{'../main.git' if in_worktree else '.git'}/info/exclude", "local.yaml\n")
    put("../.gitignore", "*.txt\n")
    put(".gitignore", f"{folder}secrets.yaml\n")
    put("src/.gitignore", "/app/deep/key\n")
    for name in ("kept.txt", "secrets.yaml", "local.yaml", "deep/key"):
        put(f"src/app/{name}", "zebra")
    app.resources.add("app", "directory", "code/src/app")
    assert index(app).added == ["kept.txt"]


def test_facts_carry_their_source_validity_and_revision(app, code):
    put("shop/tax.py", "import fractions\n")
    index(app)
    history = """SELECT ?m ?revision ?current ?until {
        GRAPH ?g { ?f kg:path "shop/tax.py"; kg:imports ?m }
        ?g kg:source ?f; kg:revision ?revision; kg:isCurrent ?current; kg:validFrom ?time
        OPTIONAL { ?g kg:replacedIn ?until } } ORDER BY ?revision"""
    assert rows(app, history) == [["decimal", 1, False, 2], ["fractions", 2, True, None]]
    assert rows(app, history, revision=1) == [["decimal", 1, True, None]]
    assert rows(app, IMPORTS % "web/app.ts") == ["./lib"]


def test_siblings_containment_and_dependency_are_inferred_with_their_confidence(app, code):
    query = """SELECT ?p ?b ?confidence { ?a kg:path "shop/cart.py" .
        GRAPH ?g { ?a ?p ?b } ?g kg:confidence ?confidence FILTER (?confidence < 1) }
        ORDER BY ?p ?b"""
    found = [(p, b.removeprefix("urn:legate:file:code/shop/"), c) for p, b, c in rows(app, query)]
    assert found == [
        ("kg:implicitContains", "cart.py#UserService.checkout", 0.7),
        ("kg:implicitContains", "cart.py#UserService.empty", 0.7),
        ("kg:implicitDependsOn", "__init__.py", 0.7),
        ("kg:implicitDependsOn", "tax.py", 0.7),
        ("kg:implicitSiblingOf", "__init__.py", 0.7),
        ("kg:implicitSiblingOf", "tax.py", 0.7),
    ]


def test_a_query_changes_nothing_calls_no_one_and_ends(app, code, monkeypatch):
    assert rows(app, 'ASK { ?service kg:name "UserService" }') == [True]
    with socket.create_server(("127.0.0.1", 0)) as own:
        own.settimeout(0)
        for query in (
            "DELETE WHERE { ?s ?p ?o }",
            f"ASK {{ SeRvIcE <http://127.0.0.1:{own.getsockname()[1]}> {{}} }}",
        ):
            with pytest.raises(ConfigurationError, match=r"the query failed.*error at"):
                app.knowledge.query(query)
        with pytest.raises(BlockingIOError):
            own.accept()
    everything = "".join(f"?s{n} ?p{n} ?o{n}. " for n in range(8))
    monkeypatch.setattr(graph, "_SECONDS", 0.5)
    with pytest.raises(ConfigurationError, match="did not finish"):
        app.knowledge.query(f"SELECT (count(*) AS ?n) {{ {everything} }}")
    with pytest.raises(NotFoundError, match="no revision 2"):
        app.knowledge.query("ASK {}", revision=2)


def test_an_agent_is_shown_fragments_within_its_budget_and_replays_with_no_index(
    app, code, home, cli
):
    app.auth.create_credential("key", "api_key", api_key="hunter2-hunter2")
    put("rates.txt", "The tax rate is hunter2-hunter2.")
    put("long.txt", "Of the tax rate there is much to say. " * 30)
    index(app)
    asks = [
        call("search_knowledge", query="refund"),
        call("query_knowledge", sparql=IMPORTS % "shop/tax.py"),
    ]
    model = ScriptedModel([asks, "Twenty.", "Welcome."])
    agent = Agent(
        "a", model=model, knowledge=["code"], context_budget=250, planning_strategy="react", app=app
    )
    agent.ask("What is the tax rate?", session_id="s")
    shown, question = model.requests[0].messages
    assert ("<source shop/tax.py:4-6>" in shown.text, question.text) == (
        True,
        "What is the tax rate?",
    )
    assert ("[secret]" in shown.text, "much to say" in shown.text) == (True, False)
    searched, queried = (
        each["result"]
        for each in sorted(data(app, "tool.finished"), key=lambda d: d["tool"], reverse=True)
    )
    assert (searched[0]["path"], queried["rows"]) == ("README.md", [["decimal"]])
    agent.ask("Thanks", session_id="s")
    assert "<source" not in str(model.requests[-1])

    seq = next(e.seq for e in app.sessions.events("s") if e.type == "model.requested")
    printed = cli("session", "request", "s", seq).out
    assert re.search(r"retrieved +\d+  shop/tax.py:4-6  score [\d.]+ by text\n", printed)
    assert re.search(
        r"left out\n  retrieved +\d+  long.txt:1-1  only \d+ tokens of the budget", printed
    )
    assert "left out: long.txt" in " ".join(cli("session", "show", "s", "--full").out.split())
    with Legate(api_token=TOKEN) as other, served(create_app(other)) as client:
        context = ok(client.get(f"/api/v1/sessions/s/requests/{seq}/context"))
        assert context == cli("session", "request", "s", seq, "--json").json["context"]
        with Visitor(str(client.base_url), TOKEN) as admin:
            page = admin.read("sessions/s", step=seq)
        assert re.search(r"shop/tax.py:4-6 score .* retrieved \d+ .* Left out: long.txt", page)
    shutil.rmtree("code")
    (home / "knowledge.db").unlink()
    assert_sound(app)


def test_a_damaged_index_is_recorded_and_the_run_goes_on(app, code, home):
    agent = Agent("a", model=ScriptedModel(["Hm."]), knowledge=["code"], app=app)
    agent.start()
    (home / "knowledge.db").write_bytes(b"rubbish" * 1000)
    assert agent.ask("tax").success
    assert (
        "can be deleted and made again"
        in data(app, "context.assembled")[0]["left_out"][0]["reason"]
    )


def test_a_plans_resources_fill_the_tiers_from_its_sandbox(app):
    world = worlds.Directory().register(app)
    world.put("AGENTS.md", "Use tabs.")
    worlds.Sqlite().register(app, "db")
    agent = worker(app, world.script)
    plan = executed(app, None, "it", "db", agent=agent, goal="Make add return the sum")
    (assembled,) = data(app, "context.assembled", plan.sessions[-1])
    assert [(each["tier"], each["source"]) for each in assembled["fragments"]][:4] == [
        ("always", "AGENTS.md"),
        ("phase", "the tables of db"),
        ("phase", "the files of it"),
        ("retrieved", "calc.py:1-2"),
    ]
    assert "items (id INTEGER, name VARCHAR(40)" in agent.requests[0].messages[0].text
    assert ["a + b" in agent.requests[n].messages[0].text for n in (0, -1)] == [False, True]


def test_the_commands_and_routes_without_the_extra(app, cli, refused, monkeypatch):
    monkeypatch.setattr(embedding, "is_installed", lambda: False)
    assert "no git, directory or file resource" in refused("knowledge", "index")
    put("tax.py", FILES["shop/tax.py"])
    app.resources.add("tax", "file", "code/tax.py")
    with pytest.raises(NotFoundError, match="run `legate knowledge index tax`"):
        Agent("a", model=ScriptedModel([]), knowledge=["tax"], app=app).start()
    done = cli("knowledge", "index")
    assert (done.out, "by words alone" in done.err) == (
        "tax, revision 1: 1 added · 0 unchanged\n",
        True,
    )
    assert cli("knowledge", "search", "rate").out.startswith("tax.py:4-6  tax · vat · 1.00\n")
    assert "'knowledge' extra" in refused("knowledge", "search", "rate", "--mode", "embeddings")
    assert cli("knowledge", "query", IMPORTS % "tax.py", "--as-of", 1, "--json").json == [
        {"m": "decimal"}
    ]
    with Legate(api_token=TOKEN) as other, served(create_app(other)) as client:
        assert ok(client.post("/api/v1/knowledge/index"))["items"][0]["unchanged"] == 1
        assert ok(client.get("/api/v1/knowledge/search?q=rate"))["items"][0]["start_line"] == 4
        assert ok(client.post("/api/v1/knowledge/query", json={"sparql": "ASK {}"}))["rows"] == [
            [True]
        ]
    cli("resource", "remove", "tax", "--force")
    assert cli("knowledge", "revisions", "--json").json == []


@pytest.mark.real_models
def test_words_and_meaning_together_find_four_in_five_answers_in_httpx(app):
    from benchmarks.retrieval import QUESTIONS, SOURCE, missed

    shutil.copytree(SOURCE, "httpx", ignore=shutil.ignore_patterns("*.pyc"))
    app.resources.add("httpx", "directory", "httpx")
    stages = set()
    app.knowledge.index(on_progress=lambda stage, done, total: stages.add(stage))
    assert stages == {"reading", "embedding"}
    assert len(missed(app, QUESTIONS["main"], "both")) <= 4
    Path("httpx/pets.txt").write_text("The kitten sleeps on the sofa.")
    assert app.knowledge.index()[0].embedded == 1
    (hit,) = app.knowledge.search("young cat napping", limit=1)
    assert (hit.path, hit.found_by) == ("pets.txt", ["embeddings"])


def test_provenance_and_inference_answer_however_the_query_is_worded(app, code):
    assert rows(app, 'SELECT ?r { ?g kg:source/kg:path "shop/tax.py"; kg:revision ?r }') == [1]
    assert rows(app, "ASK { GRAPH kg:inferred { ?a ?p ?b } }") == [True]
    with pytest.raises(ConfigurationError, match="cannot update"):
        app.knowledge.query("DELETE WHERE { ?s ?p ?o }")


def test_symbols_with_one_name_are_each_in_the_graph(app, code):
    put("NEWS.md", "## v1\n### Fixed\n## v1.2\n### Fixed\n退款政策是三十天\n")
    index(app)
    query = """SELECT ?n ?a ?b { ?f kg:path "NEWS.md"; kg:contains ?x .
        ?x kg:name ?n; kg:startLine ?a; kg:endLine ?b } ORDER BY ?a"""
    assert rows(app, query) == [["v1", 1, 1], ["Fixed", 2, 2], ["v1.2", 3, 3], ["Fixed", 4, 5]]
    assert app.knowledge.search("三十天", mode="text")[0].place == "NEWS.md:4-5"
    with pytest.raises(NotFoundError, match="nothing has embeddings"):
        app.knowledge.search("fixed", mode="embeddings")


def test_a_word_is_found_however_it_is_cased_or_composed(app, code):
    files = {"a.txt": "On GitHub", "b.txt": "on youtube", "c.txt": "résumé", "d.txt": "किताब"}
    for path, text in (files | {"e.txt": "कुत्ता बहुत"}).items():
        put(path, text)
    index(app)
    queries = "github", "YouTube", "re\u0301sume\u0301", "किताब"
    found = [[hit.path for hit in app.knowledge.search(query)] for query in queries]
    assert found == [[path] for path in files]


def test_a_resource_that_is_gone_holds_up_no_other(app, code):
    Path("gone.txt").write_text("x")
    app.resources.add("before", "file", "gone.txt")
    Path("gone.txt").unlink()
    put("new.py", "from shop import tax\ndef broken(:\n")
    with pytest.raises(NotFoundError, match="before cannot be indexed"):
        index(app)
    assert rows(app, IMPORTS % "new.py") == ["shop"]
