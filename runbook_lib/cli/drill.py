"""`drill` and `learn`: an incident on a throwaway, real OpenClaw, and the lessons."""

import os
import secrets
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from runbook_lib.cli.common import PASSES_ON_OPTIONS, emit, json_flag, say
from runbook_lib.errors import RunbookError, UsageError

if TYPE_CHECKING:
    from runbook_lib.training.sandbox import Sandbox

release_option = click.option(
    "--release", metavar="VERSION", help="The OpenClaw release; by default yours, or the newest tested."
)


@click.command(context_settings=PASSES_ON_OPTIONS)
@click.argument("arguments", nargs=-1, metavar="[SCENARIO] [LAB OPTIONS]", help="By default a full reset.")
@click.option("--list", "list_them", is_flag=True, help="Name the scenarios.")
@click.option("--lab", is_flag=True, help="Work the incident yourself, in JupyterLab.")
@release_option
@click.option("--keep", is_flag=True, help="Leave the sandbox on disk afterwards.")
@click.option("--enter", type=Path, metavar="DIR", help="Open a shell in a sandbox that was left, with its model.")
@click.option("--clean", is_flag=True, help="Remove the sandboxes that were left.")
@json_flag
def drill(
    arguments: tuple[str, ...],
    list_them: bool,
    lab: bool,
    release: str | None,
    keep: bool,
    enter: Path | None,
    clean: bool,
    as_json: bool,
) -> None:
    """Damage a throwaway OpenClaw and run an incident on it. Your own install is not touched."""
    from runbook_lib.incident.request import one_of
    from runbook_lib.training.drills import DEFAULT, SCENARIOS

    options = list(arguments)
    name = one_of("scenario", options.pop(0), SCENARIOS) if options and not options[0].startswith("-") else DEFAULT
    if options and not lab:
        raise click.UsageError(f"No such option: {options[0]}")
    if list_them and as_json:
        emit([{"scenario": name, "state": one.expected, "story": one.story} for name, one in SCENARIOS.items()])
    elif list_them:
        print("\n".join(f"{name:<24} {one.expected:<22} {one.story}" for name, one in SCENARIOS.items()))
    elif enter:
        _enter(enter)
    elif clean:
        _clean()
    else:
        say(f"Drill {name}: {SCENARIOS[name].story}")
        sandbox = new_sandbox(release)
        try:
            with sandbox:
                _conduct(name, sandbox, lab=options if lab else None, as_json=as_json)
        finally:
            if keep:
                sys.stdout.flush()
                say(f"\nThe sandbox is kept. For a shell in it: runbook drill --enter {shlex.quote(str(sandbox.root))}")
            else:
                sandbox.remove()


def new_sandbox(release: str | None) -> "Sandbox":
    from runbook_lib.progress import progress_bar
    from runbook_lib.training.sandbox import Sandbox
    from runbook_lib.training.toolchain import cache_folder, obtain

    toolchain = obtain(release, say)
    say(f"Setting up a throwaway OpenClaw {toolchain.version}. Only its model is scripted.")
    with progress_bar("Sandbox"):
        return Sandbox.create(toolchain, cache_folder() / "sandboxes" / secrets.token_hex(4))


def _conduct(name: str, sandbox: "Sandbox", *, lab: list[str] | None, as_json: bool) -> None:
    from runbook_lib.cli.terminal import show
    from runbook_lib.incident.case import Case, reports_root
    from runbook_lib.openclaw.install import NO_CONTAINER, locate
    from runbook_lib.report.postmortem import write_postmortem
    from runbook_lib.report.wording import FRONT
    from runbook_lib.runner.lab import lay_out_stages, open_lab
    from runbook_lib.training.drills import SCENARIOS, environment, inside, play, staged

    scenario, reports = SCENARIOS[name], reports_root(locate(os.environ, container=NO_CONTAINER))
    with staged(scenario, sandbox, reports) as incident:
        if lab is not None:
            with inside(sandbox, reports):
                folder = lay_out_stages(incident)
            say("The incident is yours, approval included. Shut JupyterLab down when done.")
            open_lab(folder, FRONT, lab, kernel_env=environment(sandbox, reports))
        with inside(sandbox, reports):
            case = Case(incident)
            if lab is None:
                play(scenario, sandbox, case, say)
            else:
                write_postmortem(case)
            show(case, as_json=as_json, with_next_step=False)
            if lab is None and case.assess().state is not scenario.expected:
                message = f"This drill should have ended at {scenario.expected}."
                raise RunbookError("drill_failed", message, "Read its report, and run it again with --keep.")


def _enter(root: Path) -> None:
    from runbook_lib.training.drills import environment
    from runbook_lib.training.sandbox import Sandbox
    from runbook_lib.waiting import on_signal

    with Sandbox.open(root) as sandbox, on_signal(lambda: None, signal.SIGINT):  # Ctrl-C belongs to the shell
        say(f"This shell sees only the sandbox. Give `openclaw` --profile {sandbox.profile}. To leave: exit")
        subprocess.run(["/bin/sh"], env=environment(sandbox), cwd=sandbox.cwd)


def _clean() -> None:
    from runbook_lib.training.contained import remove_containers
    from runbook_lib.training.sandbox import Sandbox
    from runbook_lib.training.toolchain import cache_folder

    for root in sorted(cache_folder().glob("sandboxes/*")):
        remove_containers(sandbox := Sandbox.open(root))
        sandbox.remove()
        say(f"Removed {root}")


@click.command(context_settings=PASSES_ON_OPTIONS)
@click.argument("arguments", nargs=-1, metavar="[LAB OPTIONS]", help="For example --no-browser --port=8890.")
@click.option("--blind", is_flag=True, help="The final exercise: mend an unknown fault.")
@click.option(
    "--seed", type=click.IntRange(0), metavar="N", help="Chooses the fault, or takes up the drill that was left."
)
@release_option
def learn(arguments: tuple[str, ...], blind: bool, seed: int | None, release: str | None) -> None:
    """Open six short lessons in JupyterLab. They need no OpenClaw, and do not touch yours."""
    options = list(arguments)
    if options and not options[0].startswith("-"):
        raise click.UsageError(f"Unexpected argument: {options[0]}")
    if blind:
        sys.exit(_blind_drill(secrets.randbelow(10_000) if seed is None else seed, release, options))
    if seed is not None or release:
        raise UsageError("bad_usage", "--seed and --release belong to the blind drill.", "Add --blind.")

    from runbook_lib.runner.lab import open_lab
    from runbook_lib.training.lessons import lay_out_lessons, lessons

    folder = lay_out_lessons()
    say(f"Working copies: {folder}\nDelete one to get it back as new. To leave, choose File > Shut Down.")
    sys.exit(open_lab(folder, lessons()[0].name, options))


def _blind_drill(seed: int, release: str | None, options: list[str]) -> int:
    from filelock import FileLock, Timeout

    from runbook_lib.runner.lab import open_lab
    from runbook_lib.training.blind import (
        COMPLAINT,
        deal,
        debrief,
        debrief_view,
        lay_out_drill,
        left_sandbox,
        puzzle_in,
    )
    from runbook_lib.training.drills import environment, inside

    left = left_sandbox(seed, release)
    say(f"Blind drill {seed}{', as you left it' if left else ''}.")
    sandbox = left or new_sandbox(release)
    puzzle = puzzle_in(sandbox, seed)
    try:
        held = FileLock(sandbox.root / "blind-drill.lock").acquire(blocking=False)
    except Timeout:
        raise UsageError(
            "drill_is_open", "This drill is open already.", "Use that JupyterLab, or shut it down."
        ) from None
    with held, sandbox, puzzle.scenario.surroundings(sandbox):
        deal(sandbox, seed)
        with inside(sandbox):
            folder = lay_out_drill(puzzle, seed)
        say(f"The owner writes: {puzzle.complaint}")
        code = open_lab(folder, COMPLAINT, options, kernel_env=environment(sandbox))
        with inside(sandbox):
            result = debrief(sandbox.env)
    # An unfinished drill keeps its secret.
    print(debrief_view(result).text if result.finished else f"To take it up again: runbook learn --blind --seed {seed}")
    say(f"The sandbox stays in {sandbox.root} until you run: runbook drill --clean")
    return code
