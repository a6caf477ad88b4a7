"""Run the benchmarks, or the named parts of them. All take about an hour on two cores, and 30 GB of disk."""

import argparse
import os
import random
from collections.abc import Callable

from benchmarks import forget, incidents, peers, records, repairs, restore, snapshots, teaching
from benchmarks.installs import Size, install, rewind
from benchmarks.measure import HEADER


def headline(year: Size, rounds: int) -> None:
    """The table of docs/benchmarks.md, in about twenty minutes."""
    peers.borg()  # so that a build that fails does so at the start
    with install(year, agents=1) as sandbox:
        incidents.full_reset(sandbox, year, 1)
        restore.beside_by_hand(rewind(sandbox), year, 1)
    with install(year) as sandbox:
        incidents.full_reset(sandbox, year, 1)
        repairs.beside_by_hand(sandbox, year, repairs.OF_FILES)
        repairs.beside_many_snapshots(sandbox, year)
        snapshots.create_and_restore(rewind(sandbox), year, rounds)
        snapshots.check(sandbox, year)
        snapshots.check_fact(sandbox, year)
    forget.run(year, rounds)


def parts(seed: int, rounds: int, scale: float = 1, filler: str = "") -> dict[str, Callable[[], None]]:
    fresh, year, decade = (Size(scale * years, "year", seed, filler) for years in (0, 1, 10))
    return {
        "headline": lambda: headline(year, rounds),
        "records": lambda: records.run(seed),
        "forget": lambda: forget.run(year, rounds),
        "restore": lambda: restore.run(year, rounds),
        "teaching": teaching.run,
        "snapshot-fresh": lambda: snapshots.run(fresh, rounds, with_openclaw=True),
        "snapshot-1": lambda: snapshots.run(year, rounds, with_openclaw=True),
        "snapshot-tiny": lambda: snapshots.run(Size(scale, "tiny_files", seed), rounds, with_openclaw=False),
        "snapshot-database": lambda: snapshots.run(Size(scale, "huge_database", seed), rounds, with_openclaw=False),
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
    parser.add_argument("--scale", type=float, default=1, help="multiplies the size of every install")
    parser.add_argument("--filler", default="", metavar="SCRIPT", help="fills a year's install, given HOME SCALE SEED")
    given = parser.parse_args()
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # or every start would compile its imports anew
    known = parts(given.seed, given.rounds, given.scale, given.filler)
    if unknown := set(given.names) - set(known):
        parser.error(f"no such part: {', '.join(unknown)}")
    print(f"Seed {given.seed}\n\n{HEADER}")
    for name in given.names or [name for name in known if name != "headline"]:
        known[name]()


main()
