import json

from legate.cli import run
from tests.servers.base import call
from tests.servers.openai import OpenAIServer


def test_the_recorded_tour_says_what_it_is_and_can_be_taken_twice(capfd):
    assert [run(["demo", "--recorded"]) for _ in range(2)] == [0, 0]
    printed = capfd.readouterr().out
    for text in ("No model runs now", "local/default", "amount=42.5", "Identical", "Intact"):
        assert text in printed


def test_what_the_tour_suggests_works(capfd):
    run(["demo", "--recorded"])
    suggested = capfd.readouterr().out.partition("Try next\n")[2].splitlines()
    commands = [line.partition("#")[0].split()[1:] for line in suggested if line.strip()]
    assert commands.pop() == ["web", "start"]  # It would not return.
    assert [run(command) for command in commands] == [0] * 4


def test_the_live_tour_uses_the_configured_model_and_admits_a_wrong_result(
    serve, monkeypatch, capfd
):
    server = serve(OpenAIServer())
    monkeypatch.setenv("LEGATE_MODEL", server.model)
    for amount, status in [(42.5, 0), (4, 1)]:
        server.script = [call("refund", order_id="A-1042", amount=amount), "Refunded."]
        assert run(["demo", "--json"]) == status
        report = json.loads(capfd.readouterr().out)
        assert (report["model"], report["correct"]) == (server.model, status == 0)
