"""Seeded kills: where they aim, where they land, and what must hold after the recovery."""

import json
import os
import time

from runbook_lib.gate.vocabulary import STAGES
from runbook_lib.snapshot import list_archives, verify


def _in_stage(name):
    return lambda rig: rig.record()["timeline"][-1]["name"] == name


def _in_step(name):
    return lambda rig: any(step["name"] == name for step in rig.journal())


# What is seen from outside, and the longest wait after it, in seconds.
AIMS = {
    "start": (lambda rig: True, 2.5),
    "execute": (_in_stage("05_execute"), 0.6),
    "snapshot": (lambda rig: rig.snapshotting(), 0.3),
    "approval": (lambda rig: rig.record()["execution"], 0),
    "reset": (_in_step("reset"), 2),
    "deletion": (lambda rig: rig.deleting(), 0.03),
    "compare_with_plan": (_in_step("compare_with_plan"), 0),
    "restore_kept_layers": (_in_step("restore_kept_layers"), 0.2),
    "verify": (_in_stage("06_verify"), 0.8),
}


def strike(run, seen, delay, *, whole_tree):
    """Whether the command was still there to be killed."""
    if run.until(seen):
        moment = time.monotonic() + delay
        if run.until(lambda: time.monotonic() >= moment):
            run.kill(whole_tree=whole_tree)
            return True
    return False


def kill_resume(rig, chance, aim, *, whole_tree):
    """Kill a `resume`, and say where it was. None if it had ended."""
    seen, longest = AIMS[aim]
    stages = len(rig.record()["timeline"])

    def due():  # what an earlier kill left behind does not count
        return (aim == "start" or len(rig.record()["timeline"]) > stages) and seen(rig)

    if not strike(rig.start("resume", rig.id), due, chance.uniform(0, longest), whole_tree=whole_tree):
        return None
    record = rig.record()
    stage = record["timeline"][-1]["name"] if len(record["timeline"]) > stages else "starting up"
    if stage != "05_execute":
        return stage
    if not record["execution"]:
        return "05_execute: " + ("snapshot" if rig.snapshotting() else "plan and checks")
    step = next((step["name"] for step in record["execution"]["journal"][-1:] if not step["finished_at"]), None)
    if step == "reset":
        step += ", deleting" if rig.deleting() else ", nothing deleted yet"
    return f"05_execute: {step or 'between steps'}"


def kill_run_and_recover(rig, chance):
    """Kill a new `run` before its approval, then take that incident through a reset and an undo. Says where it was."""
    rig.load("unasked")
    stage = chance.choice(STAGES[:4])

    def timeline():
        records = (rig.root / "runbook/incidents").glob("*/record.json")
        return [step["name"] for path in records for step in json.loads(path.read_bytes())["timeline"]]

    run = rig.start("run", "--layer", "state", "--action", "full")
    killed = strike(run, lambda: stage in timeline(), chance.uniform(0, 0.1), whole_tree=chance.random() < 0.7)
    place, usual = timeline()[-1] if killed else None, rig.id
    (rig.id,) = os.listdir(rig.root / "runbook/incidents")
    try:
        assert rig.runbook("resume", rig.id)["state"] == "approval_required"
        assert rig.differences(rig.unasked, kept_only=True) == rig.resets() == []
        rig.approve()
        assert rig.act() == ""
        assert rig.undo()["done"]
        # Killed while it was being asked, 2026.7 may have made its shared database unnoticed.
        assert [name for name in rig.not_undone() if "/state" not in name] == []
    finally:
        rig.id = usual
    return place


def kill_undo(rig, chance, *options):
    """Kill an `undo`, in its snapshot or once it has recorded its intent. None if it had ended."""
    earlier = len(rig.record()["undos"])

    def entries():
        return rig.record()["undos"][earlier:]

    seen, longest = (entries, 0.15) if chance.random() < 0.7 else (lambda: rig.snapshotting() or entries(), 0.1)
    if not strike(rig.start("undo", rig.id, "--yes", *options), seen, chance.uniform(0, longest), whole_tree=True):
        return None
    name = "redo" if options else "undo"
    if not entries():
        return f"{name}: snapshot"
    return f"{name}: {'report' if entries()[-1]['finished_at'] else 'putting back'}"


def resume_and_check(rig):
    """Memory is back, and a reset that was cut short is not called whole."""
    answer = rig.runbook("resume", rig.id)
    assert "state" in answer, answer
    record = rig.record()
    assert rig.differences(kept_only=True) == []
    checks = {check["check"]: check["result"] for check in record["verification"]["checks"]}
    assert checks["memory_files_verified"] == "passed"
    survived = any(path.exists() for path in rig.witnesses if "media" in path.parts)
    assert not survived or "planned_not_removed" in answer["reasons"], answer
    assert set(rig.resets()) == {"whole"}, "A reset was repeated."


def undo_and_check(rig, *options):
    """The install is as it was, to the byte."""
    answer = rig.undo(*options)
    assert answer.get("done") or answer["error"]["code"] in ("nothing_to_undo", "already_undone"), answer
    differences = rig.not_undone()
    if not any(entry["put_back"] for entry in rig.record()["undos"]):
        # Killed before it deleted anything, OpenClaw had still opened its shared database and taken its lock.
        differences = [name for name in differences if "/state/openclaw.sqlite" not in name and "/tmp" not in name]
    assert differences == []
    assert "damaged" not in rig.resets(), "A reset was repeated."
    for summary in list_archives(rig.root / "runbook/snapshots"):
        verify(summary.archive)
