import os
from pathlib import Path

from tests.application.credentials.kit import agent_name, for_users
from tests.cli.conftest import cli, project, refused  # noqa: F401

# ruff: noqa: F811 (fixtures)


def test_the_commands_make_show_try_and_delete(cli, refused, provider):
    def auth(line, **options):
        done = cli("auth", *line.split(), **options)
        assert "MARKER" not in done.out + done.err
        return done

    auth("credentials create shop --type api_key", stdin=b"MARKER-piped\n")
    auth("schemes create query --type api_key --location query --parameter k")
    auth(f"mappings create --pattern {provider.url}/* --scheme query --credential shop")
    masked = {"name": "shop", "type": "api_key", "values": {"api_key": "********"}}
    assert auth("credentials list --json").json == [masked]
    assert "api_key=********" in auth("credentials list").out
    assert "********" in auth("credentials show shop").out
    assert auth("schemes show query --json").json["options"]["parameter"] == "k"
    assert "query" in auth("schemes list").out
    assert auth("mappings list --json").json[0].items() >= {"index": 0, "scheme": "query"}.items()
    assert provider.url in auth("mappings list").out
    assert auth("status --json").json["credential_types"] == ["api_key"]
    assert auth("status").out.split()[:2] == ["Schemes", "1"]

    assert "answered 200" in auth(f"credentials test shop --url {provider.url}/a").out
    auth("credentials rotate shop", stdin=b"MARKER-new")
    broken = auth(f"credentials test shop --url {provider.url}/broken --json", status=1)
    assert broken.json["status"] == 500
    assert [c["path"] for c in provider.calls] == ["/a?k=MARKER-piped", "/broken?k=MARKER-new"]
    auth("credentials rotate shop --api-key ENV:SHOP_KEY")
    assert "SHOP_KEY is not set" in refused("auth", "credentials", "test", "shop")

    assert "and 1 mapping" in refused("auth", "credentials", "delete", "shop", status=2)
    assert "and 1 mapping" in auth("schemes delete query --force").out
    auth(f"mappings create --pattern {provider.url} --scheme api_key --credential shop")
    assert "from 0 to 0" in refused("auth", "mappings", "delete", "1")
    assert auth("mappings delete 0 --json").json["credential"] == "shop"
    auth("credentials delete shop", stdin=b"y\n", terminal=True)
    assert auth("status --json").json["credentials"] == 0


def test_a_secret_comes_from_a_prompt_or_a_file(cli, refused, app, provider, monkeypatch):
    create = ("auth", "credentials", "create")
    monkeypatch.setattr("getpass.getpass", lambda prompt: f"typed at {prompt}")
    cli(*create, "me", "--type=basic", "--username=ann", terminal=True)
    app.auth.test_credential("me", provider.url)
    assert provider.calls[0]["authorization"] == "Basic YW5uOnR5cGVkIGF0IHBhc3N3b3JkOiA="
    Path("key.json").write_text(provider.account_key())
    cli(*create, "robot", "--type=service_account", "--service-account-key-file=key.json")
    assert cli("auth", "credentials", "test", "robot", "--json").json["ok"]
    assert "on standard input" in refused(*create, "x", "--type=api_key", status=2)
    assert "only one of" in refused(*create, "x", "--type=basic", "--username=-", status=2)
    assert "MARKER" not in refused(*create, "x", "--type=custom", "--value=MARKER", status=2)
    assert "called 'name'" in refused(*create, "x", "--type=custom", "--value=name=1")


def test_a_project_registers_a_scheme_of_its_own(cli, project, provider):
    code = "Legate().auth.register_scheme('mine', lambda request, values, to: {to: values['k']})"
    project("tools/signing.py", f"from legate import Legate\n{code}")
    cli("auth", "schemes", "create", "s", "--type=mine", '--option=to="X-Mine"')
    cli("auth", "credentials", "create", "c", "--type=custom", "--value=k=ENV:MINE")
    cli("auth", "mappings", "create", "--pattern", provider.url, "--credential=c", "--scheme=s")
    os.environ["MINE"] = "1"
    cli("auth", "credentials", "test", "c", "--url", provider.url)
    assert provider.calls[0]["x-mine"] == "1"


def test_consent_needs_no_server(cli, refused, project, app, provider):
    url = for_users(app, provider)
    code = "from tests.application.credentials.kit import caller\nagent = caller(None)"
    project("agents/a.py", code)
    waiting = cli("agent", "execute", agent_name(), url, "--user=ann", "--json", status=3)
    (asked,) = waiting.json["pending"]
    done = cli("auth", "consent", "finish", provider.consent(asked["url"]))
    assert '"authorization": "Bearer [secret]"' in done.out
    assert "is over" in refused("auth", "consent", "finish", provider.consent(asked["url"]))
    cli("auth", "consent", "revoke", "c", "--user=ann")
    again = cli("auth", "consent", "start", "c", "--user=ann").out.strip()
    no = cli("auth", "consent", "finish", provider.consent(again, error="no"), "--json", status=1)
    assert (no.json["granted"], no.json["refusal"]) == (False, "no")
