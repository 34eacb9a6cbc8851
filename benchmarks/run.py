"""Measure Legate, alone or beside other frameworks. The exit status is 1 if a target is missed."""

import argparse
import json
import os
import platform
import sqlite3
import sys
from itertools import product
from pathlib import Path
from statistics import median

import chart
import report
import systems
from sampling import Failed, Figures, command_line, sample, syncs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--peers", type=Path, metavar="FOLDER", help="measure its scripts too")
    size.add_argument("--small", action="store_true", help="fewer sessions, and no repeats")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every figure")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="also draw the peers, as SVG")
    parser.add_argument("--rounds", type=int, default=3, help="each figure is their median")
    options = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Every process would compile Legate again.
    if options.peers and not any(options.peers.glob("peer_*.py")):
        parser.error(f"{options.peers} holds no peer_*.py")

    # All is installed first, so that no download runs between two systems' measurements.
    ours = systems.legate("small" if options.small else "default", weigh=bool(options.peers))
    peers = list(systems.peers(options.peers)) if options.peers else []
    results, notes = _measure(ours, peers, rounds=1 if options.small else options.rounds)
    results["legate"] |= command_line(repeats=1 if options.small else 15)

    targets = list(report.targets(results))
    print(f"{_machine()}\n\n{report.table(results)}\n", *targets, *notes, sep="\n")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    if options.chart:
        options.chart.write_text(chart.draw(results), "utf-8")
    return 0 if all(target.met for target in targets) else 1


def _measure(
    ours: systems.System, peers: list[systems.System], rounds: int
) -> tuple[report.Results, list[str]]:
    """The systems take turns, so that a busy quarter of an hour slows all."""
    samples: dict[str, list[Figures]] = {system.name: [] for system in (ours, *peers)}
    notes = []
    for number, system in product(range(rounds), (ours, *peers)):
        if system.name in samples:
            print(f"round {number + 1}: {system.name}", file=sys.stderr)
            try:
                found = sample(system, whole=system is ours or number == rounds // 2)
                samples[system.name].append(found | (syncs(system) if number == 0 else {}))
            except Failed as failure:
                if system is ours:
                    raise SystemExit(str(failure)) from None
                notes.append(f"not measured: {system.name}: {str(failure).splitlines()[-1]}")
                del samples[system.name]
    return {name: _medians(each) for name, each in samples.items()}, notes


def _medians(samples: list[Figures]) -> Figures:
    keys = dict.fromkeys(key for each in samples for key in each)
    return {key: median(each[key] for each in samples if key in each) for key in keys}


def _machine() -> str:
    return (
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    )


if __name__ == "__main__":
    sys.exit(main())
