"""Kills the runbook at seeded moments on both tested releases, recovers, and checks that nothing is lost."""

import argparse
import random
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training.toolchain import obtain
from tests.faults.kills import AIMS, kill_resume, kill_run_and_recover, kill_undo, resume_and_check, undo_and_check
from tests.faults.rig import Rig

FILES = 2500  # enough for a snapshot to use worker processes
# The moments at which a mistake would cost data come up more often.
TARGETS = (*AIMS, "deletion", "deletion", "restore_kept_layers", "restore_kept_layers", "snapshot")


def play_round(rig: Rig, chance: random.Random, landings: list[str | None]) -> None:
    """Kill a reset, perhaps twice; perhaps resume it; undo it, under fire too. Perhaps kill a new run as well."""
    rig.load("approved")
    for _ in range(chance.randint(1, 2)):
        if not (rig.record()["execution"] or {}).get("finished_at"):
            landings.append(kill_resume(rig, chance, chance.choice(TARGETS), whole_tree=chance.random() < 0.7))
    if chance.random() < 0.5:
        resume_and_check(rig)
    if rig.record()["execution"]:
        landings.extend(kill_undo(rig, chance) for _ in range(chance.randint(1, 3)))
    undo_and_check(rig)
    if rig.record()["undos"] and chance.random() < 0.3:
        landings.append(kill_undo(rig, chance, "--redo"))
        undo_and_check(rig)
    if chance.random() < 0.4:
        landings.append(kill_run_and_recover(rig, chance))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100, help="play rounds until this many kills have landed")
    parser.add_argument("--seed", type=int, default=0, help="of the first round; each later one takes the next")
    options = parser.parse_args()
    landed: Counter[tuple[str, str]] = Counter()
    seed, failed = options.seed, []
    with tempfile.TemporaryDirectory(prefix="soak-") as folder, ExitStack() as cleanup:
        rigs: dict[str, Rig] = {}
        while landed.total() < options.kills and len(failed) < 10:
            version = TESTED[seed % len(TESTED)]
            if version not in rigs:
                rigs[version] = Rig(obtain(version, print), Path(folder, version), files=FILES)
                cleanup.callback(rigs[version].remove)
            landings: list[str | None] = []
            try:
                play_round(rigs[version], random.Random(seed), landings)
            except AssertionError:
                failed.append(seed)
                print(traceback.format_exc(), rigs[version].differences()[:20])
            landed.update((place, version) for place in landings if place)
            verdict = "FAILED" if seed in failed else "ok"
            print(f"seed {seed:<4}{version:<12}{verdict:<8}{'; '.join(filter(None, landings))}", flush=True)
            seed += 1
    print(f"\n| Killed in | {' | '.join(TESTED)} |\n|---|{'--:|' * len(TESTED)}")
    for place in sorted({place for place, _ in landed}):
        print(f"| {place} | {' | '.join(str(landed[place, version]) for version in TESTED)} |")
    print(f"\n{landed.total()} kills in {seed - options.seed} rounds. Seeds that failed: {failed or 'none'}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
