"""`learn`: the lessons, and the blind drill that ends them."""

import secrets
import sys

import click

from runbook_lib.cli.common import PASSES_ON_OPTIONS, say
from runbook_lib.cli.drill import new_sandbox, release_option
from runbook_lib.errors import UsageError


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
    from runbook_lib.training.lessons.copies import lay_out_lessons, lessons

    folder = lay_out_lessons()
    say(f"Working copies: {folder}\nDelete one to get it back as new. To leave, choose File > Shut Down.")
    sys.exit(open_lab(folder, lessons()[0].name, options))


def _blind_drill(seed: int, release: str | None, options: list[str]) -> int:
    from filelock import FileLock, Timeout

    from runbook_lib.runner.lab import open_lab
    from runbook_lib.training.blind import deal, debrief, left_sandbox, puzzle_for
    from runbook_lib.training.conduct import environment, inside
    from runbook_lib.training.lessons.final import COMPLAINT, debrief_view, lay_out_drill

    puzzle, left = puzzle_for(seed), left_sandbox(seed, release)
    say(f"Blind drill {seed}{', as you left it' if left else ''}.")
    sandbox = left or new_sandbox(release)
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
            result = debrief()
    # An unsolved drill keeps its secret.
    print(debrief_view(result).text if result.solved else f"To take it up again: runbook learn --blind --seed {seed}")
    say(f"The sandbox stays in {sandbox.root} until you run: runbook drill --clean")
    return code
