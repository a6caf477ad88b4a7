"""Each repair from diagnosis to verified at a terminal, beside the shortest way by hand, which takes no backup."""

import os
import shlex
from collections.abc import Callable, Iterable
from functools import partial
from itertools import pairwise

from benchmarks.incidents import search_and_turn, terminal
from benchmarks.installs import Size, install, openclaw, rewind, script
from benchmarks.measure import RUNBOOK, Timing, compare, report, sampled
from runbook_lib.training.drills import SCENARIOS
from runbook_lib.training.sandbox import Sandbox

# Each action's drill, which damages the agent `main`, and how a person who knows the cause mends it.
_REPAIRS = {
    "reindex": ("stale_index", ":"),
    "repair_memory": ("emptied_note", "echo '- The key hangs behind the can.' > {workspace}/MEMORY.md"),
    "repair_config": ("cut_config", "cp {config}.last-good {config}"),
    "repair_database": ("agent_database", "mv {database} {database}.damaged"),
    "new_session": ("drifted_chat", """{claw} gateway call sessions.reset --params '{{"key": "agent:main:main"}}'"""),
}
OF_FILES = tuple(action for action in _REPAIRS if action != "new_session")
_MANY_SNAPSHOTS = 1000


def _options(drill: str) -> str:
    request = SCENARIOS[drill].request
    return shlex.join(f"--{name}={request[name]}" for name in request.keys() & {"symptom", "fact"})


def _by_hand(action: str, sandbox: Sandbox) -> Timing:
    claw, places = openclaw(sandbox), {"workspace": sandbox.workspaces["main"], "config": sandbox.config}
    mend = _REPAIRS[action][1].format(claw=claw, database=sandbox.agent_database("main"), **places)
    if action not in OF_FILES:
        return script(sandbox, mend, f"{claw} agent --agent main -m 'TASK query=\"the\" out=result.txt'")
    return script(
        sandbox,
        f"{claw} config validate || :; {claw} memory status || :",
        mend,
        f"{claw} config validate; {claw} memory index --force --agent main",
        *search_and_turn(sandbox, "main"),
    )


def _damaged(sandbox: Sandbox, drill: str, work: Callable[[Sandbox], Timing]) -> Timing:
    with SCENARIOS[drill].surroundings(rewind(sandbox)):
        SCENARIOS[drill].damage(sandbox)
        return work(sandbox)


def beside_by_hand(sandbox: Sandbox, size: Size, actions: Iterable[str]) -> None:
    for action in actions:
        drill = _REPAIRS[action][0]
        ours = partial(_damaged, sandbox, drill, partial(terminal, action=action, options=_options(drill)))
        by_hand = partial(_damaged, sandbox, drill, partial(_by_hand, action))
        compare(f"`{action}`", f"{size}, 1 agent of 2", 1, ours, {"by hand": by_hand})


def beside_many_snapshots(sandbox: Sandbox, size: Size) -> None:
    """`history`, and `run` up to the approval, on an emptied note. The snapshots are names of one archive."""
    script(rewind(sandbox), f"{RUNBOOK} snapshot create")
    (archive,) = sandbox.root.glob("runbook/snapshots/*.tar.gz")
    SCENARIOS["emptied_note"].damage(sandbox)
    history = partial(script, sandbox, f"{RUNBOOK} history >answer; grep -q MEMORY.md answer")
    for first, last in pairwise((1, _MANY_SNAPSHOTS // 4, _MANY_SNAPSHOTS)):
        for number in range(first, last):
            os.link(archive, archive.with_name(f"{archive.name.rpartition('-')[0]}-{number:08x}.tar.gz"))
        compare("`history`", f"{size}, {last:,} snapshots", 3, history, {})
    timing = sampled(f"{RUNBOOK} run {_options('emptied_note')}", sandbox.env, cwd=sandbox.cwd, exits=(3,))
    script(sandbox, f"{RUNBOOK} status --json | grep -q approval_required")
    report("Planning a one-note repair", f"{size}, {_MANY_SNAPSHOTS:,} snapshots", timing)


def run(size: Size) -> None:
    with install(size) as sandbox:
        beside_by_hand(sandbox, size, _REPAIRS)
        beside_many_snapshots(sandbox, size)
