"""Takes a situation through the product's stages, up to the action, and then undoes it."""

import hashlib
import os
from pathlib import Path

from runbook_lib.errors import GateClosed
from runbook_lib.gate.vocabulary import State
from runbook_lib.incident.approval import approve
from runbook_lib.incident.case import Case
from runbook_lib.incident.request import parse_request
from runbook_lib.stages import backup, diagnose, execute, plan, undo
from tests.situations.official import extractable
from tests.situations.trees import LAYER_FOR_SCOPE, UNDONE, differences, picture

_DATABASE_FILES = ("state", *(f"state/openclaw.sqlite{part}" for part in ("", "-wal", "-shm")))


def open_case(world, **request):
    situation = world.situation
    asked = {"layer": LAYER_FOR_SCOPE[situation.scope], "action": situation.scope, "profile": situation.profile}
    case = Case.open(parse_request(**asked | request, openclaw=str(world.program)))
    diagnose.name_the_layer(case, diagnose.copy_first(case))
    return case


def reaches_approval(case):
    try:
        plan.make_plan(case)
        backup.back_up(case)
    except GateClosed:
        return False
    return case.assess().state is State.APPROVAL_REQUIRED


def approve_and_act(case):
    approve(case, by="operator", confirm=case.read().diagnosed.action)
    execute.act(case)


def undo_beyond_its_preview(case, root, direction="undo"):
    """Undo, and return the names that it changed without having listed them. Folders' times do not count."""
    preview, before = undo.preview(case, direction), picture(root)
    assert undo.revert(case, direction) == preview
    after = picture(root)
    listed = {os.path.relpath(path, root) for path in (*preview.put_back, *preview.take_away, *preview.canary)}
    folders = {name for name, seen in before.items() if name in after and seen.mode[0] == after[name].mode[0] == "d"}
    changed = [n for n in differences(before, after) if n not in folders or before[n].mode != after[n].mode]
    return [name for name in changed if name not in listed]


def take_through(world, cli):
    """How it ended, and `faults`: every way in which it broke a promise."""
    root, before = world.root, picture(world.root)
    to_keep = [name for name in before if name.endswith("/MEMORY.md")] + list(world.situation.kept)
    kept = _contents(root, to_keep)
    case = open_case(world)
    state = os.path.relpath(os.path.realpath(case.resolve().state), root)
    faults, removed = [], {}
    if reaches_approval(case):
        approve_and_act(case)
        ending, removed = UNDONE, {name: seen for name, seen in cli.removed.items() if name in before}
        saved = extractable(Path(case.read().relies_on.archive))
        faults += [
            f"not saved: {n}" for n, seen in cli.removed.items() if seen.mode[0] == "-" and seen.content not in saved
        ]
        faults += [f"not kept: {name}" for name in differences(kept, _contents(root, to_keep))]
        faults += [f"{note.code}: {note.detail}" for note in case.read().executed.deviations]
        faults += [] if removed else ["nothing was removed"]
        faults += [f"not in the preview: {name}" for name in undo_beyond_its_preview(case, root)]
    else:
        ending = case.assess().reasons[0]

    after = picture(root)
    changed, traces = differences(before, after), []
    if case.resolve().dialect.every_command_writes and not (ending == UNDONE and world.situation.scope == "full"):
        # Asking 2026.7 anything writes its shared database, which only a full reset has among its targets.
        own = [state, *(f"{state}/{name}" for name in _DATABASE_FILES)]
        traces = [name for name in changed if name in own and name in after]
    faults += [f"{name}: {before.get(name)} became {after.get(name)}" for name in changed if name not in traces]
    files = sum(seen.mode[0] != "d" for seen in removed.values())
    return {"ending": ending, "removed": files, "exact": not changed, "faults": faults}


def _contents(root, names):
    paths = {name: Path(root, name) for name in names}
    return {name: hashlib.sha256(path.read_bytes()).digest() for name, path in paths.items() if path.is_file()}
