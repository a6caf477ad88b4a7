"""A full reset from diagnosis to verified, through each interface, beside the same job by hand."""

import shlex
import shutil
import sys
from pathlib import Path

from benchmarks.installs import Size, install, openclaw, rewind, script, with_agents
from benchmarks.measure import PYTHON, RUNBOOK, Timing, compare, in_process, report
from runbook_lib.gate.vocabulary import STAGES
from runbook_lib.places import notebook_folder
from runbook_lib.training.sandbox import Sandbox

_ID = '"$(ls "$RUNBOOK_HOME/incidents")"'
_APPROVE = f"{RUNBOOK} approve {_ID} --by benchmark --confirm full"
_VERIFIED = f"{RUNBOOK} status {_ID} --json | grep -q all_checks_passed"
_FROM_PYTHON = """
from runbook_lib.incident.approval import approve
from runbook_lib.incident.case import Case
from runbook_lib.incident.request import parse_request
from runbook_lib.runner import run_stages
case = Case.open(parse_request(layer="state", action="full", profile={profile!r}))
run_stages(case, say=print, decide=lambda case: approve(case, by="benchmark", confirm="full"))
assert case.assess().state == "verified_reset"
"""
_ALL_STAGES = """
import sys
from runbook_lib.incident.store import Store
from runbook_lib.gate.vocabulary import STAGES
from runbook_lib.runner import stage_runner
with stage_runner(Store(sys.argv[1]), print) as run:
    for stage in STAGES:
        run(stage)
"""


def terminal(sandbox: Sandbox, action: str = "full", options: str = "--layer state --action full") -> Timing:
    """One `runbook run` at a terminal, with the answer to its question typed ahead."""
    at_a_terminal = f"{PYTHON} -c 'import pty, sys; sys.exit(bool(pty.spawn(sys.argv[1:])))'"
    timing = script(sandbox, f"printf '{action}\\n' | {at_a_terminal} {RUNBOOK} run {options}")
    script(sandbox, _VERIFIED)
    return timing


def python(sandbox: Sandbox) -> Timing:
    return script(sandbox, f"{PYTHON} -c {shlex.quote(_FROM_PYTHON.format(profile=sandbox.profile))}")


def _papermill(stage: str, parameters: str = f"-r incident {_ID}") -> str:
    return f"{PYTHON} -m papermill {shlex.quote(str(notebook_folder() / f'{stage}.ipynb'))} out.ipynb {parameters}"


def papermill(sandbox: Sandbox) -> Timing:
    first, later = _papermill(STAGES[0], "-r layer state -r action full"), [_papermill(stage) for stage in STAGES[1:]]
    return script(sandbox, first, *later[:3], _APPROVE, *later[3:], _VERIFIED)


def jupyterlab(sandbox: Sandbox) -> Timing:
    """From the command to the verified reset, Lab's and the browser's start included."""
    from tests.lab import jupyterlab

    def work() -> None:
        with jupyterlab(Path(shutil.which("chromium") or ""), ["lab"], sandbox.env, sandbox.cwd) as lab:
            lab.start()
            lab.notebook.get_by_text("More options").click()
            lab.notebook.get_by_label("Failing part").select_option("The databases")
            lab.ask_for("full")
            lab.notebook.get_by_placeholder("Type full").fill("full")
            lab.button("Approve and reset").click()
            lab.shows("Reset and verified")

    timing = in_process(work)
    script(sandbox, _VERIFIED)
    return timing


def by_hand(sandbox: Sandbox) -> Timing:
    """The official commands, one after another. They prove less: no hashes, and no token that must come back."""
    claw, archive = openclaw(sandbox), sandbox.root / "official.tar.gz"
    kept = [*sandbox.workspaces.values(), sandbox.config, sandbox.state / "credentials"]
    return script(
        sandbox,
        f"{claw} config validate; {claw} memory status",
        f"{claw} reset --scope full --dry-run --yes --non-interactive",
        f"{claw} backup create --dry-run --json; {claw} backup create --verify --output {archive}",
        f"{claw} reset --scope full --yes --non-interactive",
        f"tar -xpzf {archive}; mkdir -m 700 {sandbox.state}",
        *(f"cp -pR ./*/payload/posix{path} {path}" for path in kept),
        f"{claw} config validate; {claw} memory index --force",
        *(command for agent in sandbox.workspaces for command in search_and_turn(sandbox, agent)),
    )


def search_and_turn(sandbox: Sandbox, agent: str) -> list[str]:
    return [
        f"{openclaw(sandbox)} memory search the --agent {agent} --json",
        f"{openclaw(sandbox)} agent --local --agent {agent} -m 'TASK query=\"the\" out=result.txt'",
    ]


def full_reset(sandbox: Sandbox, size: Size, rounds: int) -> None:
    peers = {"by hand": lambda: by_hand(rewind(sandbox))}
    compare("Full reset", with_agents(size, sandbox), rounds, lambda: terminal(rewind(sandbox)), peers)


def run(size: Size, rounds: int, agents: int, *, every_interface: bool) -> None:
    with install(size, agents) as sandbox:
        full_reset(sandbox, size, rounds)
        if not every_interface:
            return
        given = with_agents(size, sandbox)
        report("Full reset, stock papermill", given, papermill(rewind(sandbox)))
        if shutil.which("chromium"):
            report("Full reset, JupyterLab", given, jupyterlab(rewind(sandbox)))
        else:
            print("Chromium is not installed, so JupyterLab is left out.", file=sys.stderr)
        report("Full reset, Python", given, python(rewind(sandbox)))
        _afterwards(sandbox, given)


def _afterwards(sandbox: Sandbox, given: str) -> None:
    """On a finished incident no stage has work to do, so what remains is the notebooks' overhead."""
    ours = f"{PYTHON} -c {shlex.quote(_ALL_STAGES)} {_ID}"
    stock = [_papermill(stage) + (" || true" if stage == "06_verify" else "") for stage in STAGES]  # it stops itself
    peers = {"7 `papermill` commands": lambda: script(sandbox, *stock)}
    compare("Seven stages' overhead", given, 3, lambda: script(sandbox, ours), peers)
    pandas = {"`import pandas`": lambda: script(sandbox, f"{PYTHON} -c 'import pandas'")}
    compare("`status ID`", given, 9, lambda: script(sandbox, f"{RUNBOOK} status {_ID}"), pandas)
    report("`report ID`", given, script(sandbox, f"{RUNBOOK} report {_ID}"))
    report("`report --check`", given, script(sandbox, f"{RUNBOOK} report --check $RUNBOOK_REPORTS/{_ID}"))
    report("`undo ID --yes`", given, script(sandbox, f"{RUNBOOK} undo {_ID} --yes"))
