import json
import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import report

RUN = Path(__file__).parents[1] / "benchmarks" / "run.py"


@pytest.mark.slow
def test_the_benchmark_runs_and_the_log_stays_within_8_kb_a_turn(tmp_path, monkeypatch):
    monkeypatch.setenv("LONG_CAP_S", "3600")
    saved = tmp_path / "figures.json"
    command = [sys.executable, RUN, "--small", "--json", saved]
    # Its exit status depends on times too, which are no test's business.
    done = subprocess.run(command, capture_output=True, text=True)
    assert "reopen: wall" in done.stdout, done.stderr
    figures = json.loads(saved.read_text())["legate"]
    turns = [figures[f"{each}.turns"] for each in ("fresh", "long", "concurrent", "reopen")]
    assert turns == [20, 200, 40, 200]
    assert figures["parallel.turns"] == 5
    assert "parallel: 8 children, wall ms" in done.stdout
    assert "8 children, wall ms, over parallel: 1 child, wall ms, is" in done.stdout
    assert min(figures[f"audit.{way}_ms"] for way in ("replay", "verify", "rebuild")) > 0
    assert figures["long.bytes_per_turn"] <= 8000
    assert figures["long.bytes_per_turn_caught_up"] > figures["long.bytes_per_turn"]


@pytest.mark.slow
def test_every_acknowledged_request_finishes_once_through_kills():
    command = [sys.executable, RUN.with_name("service.py"), "kills", "--small"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| Kills | 2 |\n| Requests acknowledged | 100 |" in done.stdout


@pytest.mark.slow
def test_the_scale_benchmark_runs():
    command = [sys.executable, RUN.with_name("service.py"), "scale", "--small"]
    done = subprocess.run(command, capture_output=True, text=True)  # Its status depends on times.
    assert "| `tool`, rare | 10 |" in done.stdout, done.stderr


def test_each_row_is_compared_with_its_own_best_peer_and_never_the_floor():
    def system(cpu, rate):
        return {"fresh.cpu_ms": cpu, "concurrent.turns_per_s": rate, "long.bytes_per_turn": 10}

    results = {
        "legate": system(6, 300),
        "floor:full": system(1, 900),
        "lean:default": system(10, 50),
        "wide:default": system(20, 100),
    }
    rows = [line.split("|") for line in report.table(results).splitlines()[2:]]
    assert {row[1].strip(): row[-2].strip() for row in rows} == {
        "fresh: CPU a turn, ms": "0.6",
        "long: bytes a turn": "1",
        "concurrent: turns a second": "3",
    }
    assert [target.met for target in report.targets(results)] == [False, False, True]


@pytest.mark.parametrize(("eight", "met"), [(250, True), (251, False)])
def test_eight_children_may_take_a_quarter_longer_than_one(eight, met):
    ours = {"parallel.one.wall_ms": 200, "parallel.eight.wall_ms": eight, "long.bytes_per_turn": 10}
    target, _ = report.targets({"legate": ours})
    assert (target.value, target.met) == (eight / 200, met)
