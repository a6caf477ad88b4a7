"""Kills the runbook at seeded moments in every kind of incident, recovers, and checks that nothing is lost.

Each round is added to the results file. Rounds that have passed there are not played again, so it can run in pieces.
"""

import argparse
import json
import random
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import Any

from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training.toolchain import obtain
from tests.faults import ledger, rounds

Result = dict[str, Any]
KILLS = {"stand-in": 700, "stories": 200, "real": 100}
STORY, INCIDENTS_IN_A_STORY = "story", 4


def schedule(part: str, only: list[str]) -> Iterator[tuple[str, str, int]]:
    """Every incident in turn, on alternating releases."""
    if part == "stories":
        yield from ((STORY, TESTED[seed % len(TESTED)], seed) for seed in count())
    names = [name for name, one in rounds.INCIDENTS.items() if part == "real" or not one.real_only]
    for lap in count():
        for number, name in enumerate(names):
            releases = rounds.INCIDENTS[name].releases
            if name in only or not only:
                yield name, releases[(lap + number) % len(releases)], lap


def results_in(path: Path) -> dict[tuple[str, str, int], Result]:
    """The last result of each round."""
    rows = map(json.loads, path.read_text().splitlines() if path.exists() else ())
    return {(row["part"], row["incident"], row["seed"]): row for row in rows}


def soak(part: str, wanted: int, only: list[str], results: Path) -> None:
    earlier, landed, failures, rigs = results_in(results), 0, 0, {}
    with tempfile.TemporaryDirectory(prefix="soak-") as folder, ExitStack() as cleanup:
        for name, version, seed in schedule(part, only):
            if landed >= wanted or failures >= 20:
                return
            row = earlier.get((part, name, seed))
            if not row or row["failure"]:
                row = {"part": part, "incident": name, "release": version, "seed": seed, "kills": [], "failure": None}
                try:
                    if (name, version) not in rigs:
                        root = Path(folder, str(len(rigs)))
                        rigs[name, version] = cleanup.enter_context(
                            ledger.rig_for(obtain(version, print), root)
                            if name == STORY
                            else rounds.rig_for(name, version, root, real=part == "real")
                        )
                    rig, chance = rigs[name, version], random.Random(f"{name} {seed}")
                    if name == STORY:
                        ledger.Story(rig, chance, row["kills"]).play(INCIDENTS_IN_A_STORY)
                    else:
                        rounds.play(rig, name, chance, row["kills"])
                except AssertionError:
                    row["failure"], failures = traceback.format_exc(-2), failures + 1
                with results.open("a") as stream:
                    print(json.dumps(row), file=stream)
                print(part, version, name, seed, row["failure"] or f"ok, {len(row['kills'])} kills", flush=True)
            landed += len(row["kills"])


def summarise(rows: list[Result]) -> None:
    columns = [("stand-in", None), *(("real", version) for version in TESTED)]
    kills = [(row, place) for row in rows for place in row["kills"]]
    for title, key in (("Killed in", lambda row, place: place), ("Incident", lambda row, place: row["incident"])):
        counts = Counter((key(*kill), kill[0]["part"] == "real" and kill[0]["release"]) for kill in kills)
        print(f"\n| {title} | {' | '.join(version or part for part, version in columns)} |\n|---|--:|--:|--:|")
        for name in sorted({name for name, _ in counts}):
            print(f"| {name} | {' | '.join(str(counts[name, version or False]) for _, version in columns)} |")
    print(f"\n{len(kills)} kills in {len(rows)} rounds, of which {sum(bool(row['failure']) for row in rows)} failed.")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(KILLS), help=f"of {', '.join(KILLS)}; by default all")
    parser.add_argument("--kills", type=int, help=f"for each part; by default {KILLS}")
    parser.add_argument("--only", action="append", default=[], choices=rounds.INCIDENTS, help="one incident")
    parser.add_argument("--results", type=Path, default=Path("soak.jsonl"))
    options = parser.parse_args()
    if unknown := set(options.parts) - KILLS.keys():
        parser.error(f"unknown part: {', '.join(unknown)}")
    for part in options.parts:
        soak(part, KILLS[part] if options.kills is None else options.kills, options.only, options.results)
    summarise(rows := list(results_in(options.results).values()))
    return int(any(row["failure"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
