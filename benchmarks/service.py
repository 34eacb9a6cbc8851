"""Measure the server: through kills, and on a large store. docs/performance.md has the method."""

import argparse
import sys
import tempfile
from pathlib import Path

import service_kills
import service_scale


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=["kills", "scale"], help="default: both")
    parser.add_argument("--small", action="store_true", help="tiny sizes, to see that it works")
    parser.add_argument("--stores", type=Path, metavar="FOLDER", help="keep scale's stores here")
    options = parser.parse_args()
    faults = []
    with tempfile.TemporaryDirectory() as temporary:
        if options.part != "scale":
            clients, kills = (10, 2) if options.small else (200, 5)
            faults += service_kills.measure(Path(temporary, "kills"), clients, kills)
        if options.part != "kills":
            sizes, repeats = ((40, 80), 1) if options.small else ((1_000, 100_000), 31)
            faults += service_scale.measure(options.stores or Path(temporary), sizes, repeats)
    for fault in faults:
        print("Missed:", fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
