"""Each repair from diagnosis to verified at a terminal, beside the shortest way by hand, which takes no backup."""

import shlex
from collections.abc import Callable
from functools import partial

from benchmarks.incidents import search_and_turn, terminal
from benchmarks.installs import Size, install, openclaw, script
from benchmarks.measure import Timing, compare
from runbook_lib.training.drills import SCENARIOS
from runbook_lib.training.sandbox import Sandbox

# Each action's drill, and how a person who knows the cause mends it. Only a gateway can start a new chat.
_REPAIRS = {
    "reindex": ("stale_index", ":"),
    "repair_memory": ("emptied_note", "echo '- The key hangs behind the can.' > {workspace}/MEMORY.md"),
    "repair_config": ("cut_config", "cp {config}.last-good {config}"),
    "repair_database": ("agent_database", "mv {database} {database}.damaged"),
    "new_session": ("drifted_chat", None),
}


def _ours(action: str, sandbox: Sandbox) -> Timing:
    request = SCENARIOS[_REPAIRS[action][0]].request
    given = [f"--{name}={request[name]}" for name in request.keys() & {"symptom", "fact"}]
    return terminal(sandbox, action, shlex.join(given))


def _by_hand(mend: str, sandbox: Sandbox) -> Timing:
    places = {
        "workspace": sandbox.workspaces["main"],
        "config": sandbox.config,
        "database": sandbox.agent_database("main"),
    }
    claw = openclaw(sandbox)
    return script(
        sandbox,
        f"{claw} config validate || :; {claw} memory status || :",
        mend.format(**{name: shlex.quote(str(path)) for name, path in places.items()}),
        f"{claw} config validate; {claw} memory index --force",
        *search_and_turn(sandbox),
    )


def _damaged(size: Size, drill: str, work: Callable[[Sandbox], Timing]) -> Timing:
    with install(size, agents=1) as sandbox:
        script(sandbox, f"{openclaw(sandbox)} memory index")
        SCENARIOS[drill].damage(sandbox)
        return work(sandbox)


def run(size: Size) -> None:
    for action, (drill, mend) in _REPAIRS.items():
        peers = {"by hand": partial(_damaged, size, drill, partial(_by_hand, mend))} if mend else {}
        compare(
            f"`{action}`, terminal",
            f"{size}, 1 agent",
            1,
            partial(_damaged, size, drill, partial(_ours, action)),
            peers,
        )
