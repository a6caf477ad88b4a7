"""A restore into an empty home, up to where verification begins, beside `openclaw backup restore` and the moves."""

from datetime import datetime

from benchmarks.incidents import terminal
from benchmarks.installs import Size, install, openclaw, script, with_agents
from benchmarks.measure import RUNBOOK, Timing, report, side_by_side
from runbook_lib.incident.store import readable_records
from runbook_lib.training.drills import inside
from runbook_lib.training.sandbox import Sandbox


def _new_machine(sandbox: Sandbox, archive: str) -> None:
    script(sandbox, f"cd {sandbox.root}", "rm -rf new runbook reports cwd/*", "mkdir new", f"cat {archive} >/dev/null")


def _ours(sandbox: Sandbox, archive: str) -> Timing:
    """The incident runs to its end, and must be verified. Its timeline says when the checks began."""
    _new_machine(sandbox, archive)
    script(sandbox, "sync")
    began = datetime.now().astimezone()
    timing = terminal(sandbox, "restore", f"--action restore --from {archive}")
    with inside(sandbox):
        (record,) = readable_records()
    checks = next(step.started_at for step in record.timeline if step.name == "06_verify")
    return timing._replace(seconds=(checks - began).total_seconds())


def _by_hand(sandbox: Sandbox, archive: str) -> Timing:
    """It rewrites the config alone, and waits for no disk."""
    _new_machine(sandbox, archive)
    old, new = sandbox.home, sandbox.root / "new"
    return script(
        sandbox,
        f"{openclaw(sandbox)} backup restore {archive} --target unpacked",
        f"mv unpacked/*/payload/posix{sandbox.state} {new}",
        f"sed -i 's|{old}|{new}|g' {new}/{sandbox.state.name}/openclaw.json",
    )


def beside_by_hand(sandbox: Sandbox, size: Size, rounds: int) -> None:
    ours, theirs = f"{sandbox.root}/ours/*.tar.gz", f"{sandbox.root}/official.tar.gz"
    script(sandbox, f"{RUNBOOK} snapshot create --backup-dir {sandbox.root}/ours")
    script(sandbox, f"{openclaw(sandbox)} backup create --output {theirs}")
    sandbox.env["HOME"] = str(sandbox.root / "new")
    try:
        contenders = {
            "from a snapshot": lambda: _ours(sandbox, ours),
            "from OpenClaw's archive": lambda: _ours(sandbox, theirs),
            "by hand": lambda: _by_hand(sandbox, theirs),
        }
        timings = side_by_side(rounds, contenders)
    finally:
        sandbox.env["HOME"] = str(sandbox.home)
        script(sandbox, f"cd {sandbox.root}", "rm -rf new ours official.tar.gz")
    peer = {"`backup restore`, `mv`, `sed`": timings.pop("by hand")}
    for source, timing in timings.items():
        report(f"`restore` {source}", with_agents(size, sandbox), timing, peer)


def run(size: Size, rounds: int) -> None:
    with install(size, agents=1) as sandbox:
        beside_by_hand(sandbox, size, rounds)
