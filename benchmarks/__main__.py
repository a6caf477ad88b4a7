"""Run the benchmarks, or the named parts of them. All take about an hour on two cores, and 25 GB of disk."""

import argparse
import os
import random
from collections.abc import Callable

from benchmarks import incidents, records, repairs, snapshots, teaching
from benchmarks.installs import Size
from benchmarks.measure import HEADER


def parts(seed: int, rounds: int, filler: str = "") -> dict[str, Callable[[], None]]:
    fresh, year, decade = (Size(scale, "year", seed, filler) for scale in (0, 1, 10))
    return {
        "records": lambda: records.run(seed),
        "teaching": teaching.run,
        "snapshot-fresh": lambda: snapshots.run(fresh, rounds, with_openclaw=True),
        "snapshot-1": lambda: snapshots.run(year, rounds, with_openclaw=True),
        "snapshot-tiny": lambda: snapshots.run(Size(1, "tiny_files", seed), rounds, with_openclaw=False),
        "snapshot-database": lambda: snapshots.run(Size(1, "huge_database", seed), rounds, with_openclaw=False),
        "snapshot-10": lambda: snapshots.run(decade, 1, with_openclaw=False),
        "incident-fresh": lambda: incidents.run(fresh, 1, 1, every_interface=True),
        "incident-1": lambda: incidents.run(year, rounds, 1, every_interface=True),
        "incident-1-two-agents": lambda: incidents.run(year, 1, 2, every_interface=False),
        "incident-10": lambda: incidents.run(decade, 1, 1, every_interface=False),
        "repairs-fresh": lambda: repairs.run(fresh),
        "repairs-1": lambda: repairs.run(year),
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="PART", help=", ".join(parts(0, 0)))
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="by default, a new one")
    parser.add_argument("--rounds", type=int, default=3, help="for the parts at scale 1 or less")
    parser.add_argument("--filler", default="", metavar="SCRIPT", help="fills a year's install, given HOME SCALE SEED")
    given = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start would compile its imports anew
    known = parts(given.seed, given.rounds, given.filler)
    if unknown := set(given.names) - set(known):
        parser.error(f"no such part: {', '.join(unknown)}")
    print(f"Seed {given.seed}\n\n{HEADER}")
    for name in given.names or known:
        known[name]()


main()
