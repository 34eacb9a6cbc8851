"""Measure Legate, alone or beside other frameworks. The exit status is 1 if a target is missed."""

import argparse
import json
import os
import platform
import sqlite3
import sys
from pathlib import Path

import report
import systems
from sampling import Failed, sample


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--peers", type=Path, metavar="FOLDER", help="measure its scripts too")
    size.add_argument("--small", action="store_true", help="fewer sessions, and no repeats")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also save every figure")
    options = parser.parse_args()
    if options.peers and not any(options.peers.glob("peer_*.py")):
        parser.error(f"{options.peers} holds no peer_*.py")

    # All is installed first, so that no download runs between two systems' measurements.
    ours = systems.legate("small" if options.small else "default", weigh=bool(options.peers))
    peers = list(systems.peers(options.peers)) if options.peers else []
    results: report.Results = {}
    notes = []
    for system in (ours, *peers):
        print(f"measuring {system.name}", file=sys.stderr)
        try:
            results[system.name] = sample(system, repeats=1 if options.small else 3)
        except Failed as failure:
            if system is ours:
                raise SystemExit(str(failure)) from None
            notes.append(f"not measured: {system.name}: {str(failure).splitlines()[-1]}")

    targets = list(report.targets(results))
    print(f"{_machine()}\n\n{report.table(results)}\n", *targets, *notes, sep="\n")
    if options.json:
        options.json.write_text(json.dumps(results, indent=1) + "\n")
    return 0 if all(target.met for target in targets) else 1


def _machine() -> str:
    return (
        f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}, "
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores"
    )


if __name__ == "__main__":
    sys.exit(main())
