"""`undo`: preview, then put the action's targets back."""

from pathlib import Path

import click

from runbook_lib.cli.common import backup_dir_option, emit, incident_argument, json_flag, say


@click.command()
@incident_argument
@click.option("--yes", is_flag=True, help="Do it. Without this, only the preview is shown.")
@click.option("--redo", is_flag=True, help="Take the last undo back.")
@backup_dir_option
@json_flag
def undo(incident: str, yes: bool, redo: bool, backup_dir: Path | None, as_json: bool) -> None:
    """Put the action's targets back as they were. It works without OpenClaw."""
    from runbook_lib.cli.terminal import print_briefing
    from runbook_lib.incident.case import Case
    from runbook_lib.incident.request import parse_request
    from runbook_lib.report import briefing
    from runbook_lib.stages import undo as stage

    case = Case(incident)
    if yes and (folder := parse_request(backup_dir=backup_dir).backup_dir):
        case.write(request=case.read().request.model_copy(update={"backup_dir": folder}))
    reversal = (stage.revert if yes else stage.preview)(case, "redo" if redo else "undo")
    undos = case.read().undos
    saved = undos[-1].before.archive if yes and undos else None
    if yes:
        from runbook_lib.report.postmortem import write_postmortem

        write_postmortem(case)
        if case.read().service_stopped:
            engine, _, name = (case.read().request.container or "").partition(":")
            start = f"{engine} start {name}" if name else "openclaw gateway start"
            say(f"The gateway service was stopped and is not running again. Run `{start}`.")
    if as_json:
        return emit({"incident": case.id, "done": yes, "saved_in": saved} | reversal.paths)
    print_briefing(briefing.reversal(**reversal.paths))
    if not yes:
        print("\nNothing has been changed. --json lists every path.")
        print("Going back also brings back any fault that was mended.\n" * (not redo), end="")
        print(f"To do it: runbook undo {case.id}{' --redo' * redo} --yes")
    elif saved:
        print(f"\nDone. What stood there is in {saved}")
        print(f"To verify it again: runbook resume {case.id}\n" * redo, end="")
        print(f"To take this back: runbook undo {case.id}{' --redo' * (not redo)} --yes")
    else:
        print("The action had not started. What was prepared for it has been taken back.")
    return None
