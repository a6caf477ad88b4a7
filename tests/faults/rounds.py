"""A round of the soak: one incident under repeated kills, then its undo and redo. The disk says whether all is well."""

import json
import re
import shutil
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace
from typing import NamedTuple

from runbook_lib import snapshot
from runbook_lib.gate.vocabulary import VERIFIED, State
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training import faults
from runbook_lib.training.drills import SCENARIOS, Scenario, take_snapshot
from runbook_lib.training.sandbox import MARKER, link_programs
from tests.conftest import obtain_as_user
from tests.faults.rig import Rig
from tests.faults.steps import Stepped, finish
from tests.stages.test_verify import distrust

NEW, OLD = TESTED
_STAGES = ("01_diagnose", "02_plan", "03_backup", "05_execute", "06_verify")
_OURS = re.compile(r"runbook-(kept|canary|partial|inc)|\.inc-\d{8}-|written-during")
# What OpenClaw writes by itself whenever it runs.
_OPENCLAWS = re.compile(r"\.sqlite|/(sessions|logs|tmp|workspace-attestations)/|workspace-state\.json")


def _distrust_memory(sandbox):
    distrust(SimpleNamespace(sandbox=sandbox, workspace=sandbox.workspaces["main"]), "MEMORY.md")


def _worked_on_since_a_snapshot(sandbox):
    archive = take_snapshot(sandbox).archive
    faults.rewrite_notes_badly(sandbox)
    return {"action": "restore", "source": str(archive)}


def _repair(damage=lambda sandbox: None, **request):
    return Scenario("", State.VERIFIED_REPAIR, damage, request)


# It stays unverified until its owner has onboarded again.
_CONFIG_RESET = Scenario("", State.MEMORY_UNVERIFIED, request={"layer": "config", "action": "config"})


class Incident(NamedTuple):
    action: str
    scenario: Scenario
    releases: tuple[str, ...] = TESTED
    real_only: bool = False  # the stand-in cannot do it
    built_by: str | None = None  # another release than the one that runs
    erases: tuple[str, ...] = ()  # the lines that hold these words must go, and no diff shows them


INCIDENTS = {
    "full reset": Incident("full", SCENARIOS["full_reset"]),
    "middle reset": Incident("config+creds+sessions", SCENARIOS["credentials_reset"]),
    "config reset": Incident("config", _CONFIG_RESET),
    "reindex": Incident("reindex", SCENARIOS["lost_chunks"]),
    "overwritten note": Incident("repair_memory", SCENARIOS["overwritten_note"]),
    "wrong fact": Incident("repair_memory", SCENARIOS["wrong_note"]),
    "reseeded workspace": Incident("repair_memory", SCENARIOS["reseeded_workspace"]),
    "rollback": Incident("repair_memory", SCENARIOS["bad_day"]),
    "save a fact": Incident("save_fact", _repair(action="save_fact", decisions=["Sow in March."])),
    "rename a note": Incident("rename_note", SCENARIOS["misnamed_memory"]),
    "split memory": Incident("split_memory", SCENARIOS["overfull_memory"]),
    "trust a file": Incident("trust_file", _repair(_distrust_memory), (NEW,)),
    "forget": Incident("forget", _repair(phrase="blue watering can"), erases=("blue watering can",)),
    "wipe": Incident(
        "wipe", _repair(action="wipe", agent="main"), erases=("allotment", "greenhouse", "tomato", "compost")
    ),
    "config": Incident("repair_config", SCENARIOS["cut_config"]),
    "database from a copy": Incident("repair_database", SCENARIOS["shared_database"]),
    "database set aside": Incident("repair_database", SCENARIOS["agent_database"]),
    "restore": Incident("restore", _repair(_worked_on_since_a_snapshot), erases=("green water", "Mondays", "tidied")),
    "new session": Incident("new_session", _repair(faults.drift_chat, symptom="drifted"), real_only=True),
    "upgrade": Incident("finish_upgrade", _repair(), (NEW,), real_only=True, built_by=OLD),
}


@contextmanager
def rig_for(name, version, root, *, real):
    """With that incident just opened, saved as `opened`."""
    incident = INCIDENTS[name]
    rig = Rig(obtain_as_user(incident.built_by or version), root, real=real)
    try:
        rig.grow(400 if real else 4)
        if incident.built_by:
            _install(rig, obtain_as_user(version))
        # A real turn costs as much as all the rest of a round, so elsewhere a real search does the verifying.
        cheaply = {"outcome_check": "true"} if real and incident.action != "full" else {}
        rig.open(**cheaply, **incident.scenario.request, **(incident.scenario.damage(rig.sandbox) or {}))
        rig.original = _files(rig)
        rig.save("opened")
        yield rig
    finally:
        rig.remove()


def _install(rig, toolchain):
    marker = json.loads((rig.root / MARKER).read_text())
    (rig.root / MARKER).write_text(json.dumps(marker | vars(toolchain), default=str))
    shutil.rmtree(rig.root / "programs")
    link_programs(toolchain, rig.root)
    (rig.bin / "real").write_text(str(toolchain.openclaw))
    (rig.bin / "package.json").write_text(json.dumps({"name": "openclaw", "version": toolchain.version}))


def play(rig, name, chance, kills):
    """Adds to `kills` where each one landed."""
    incident = INCIDENTS[name]
    rig.load("opened")

    def under_fire(command, stages):
        """Each kill aims at a stage, and at any later one if that is over."""
        for number, stage in enumerate(sorted(stages), 1):
            if not (place := _kill(rig, command, stage, chance, soon=number < len(stages) - 1)):
                break
            kills.append(place)

    under_fire("resume", chance.sample(_STAGES[:3], chance.randint(0, 1)))
    assert finish(rig, "resume") is None
    assert rig.record()["diagnosis"]["action"] == incident.action
    rig.approve()
    under_fire("resume", chance.choices(_STAGES[3:], (2, 1), k=chance.randint(4, 8)))
    if chance.random() < 0.7 or not rig.record()["execution"]:
        assert finish(rig, "resume") is None
        _check_done(rig, incident)
    done = rig.assess().state in VERIFIED and _files(rig)

    under_fire("undo", ["undo"] * chance.randint(2, 4))
    assert finish(rig, "undo") in (None, "already_undone")
    _check_undone(rig, incident)
    if done and chance.random() < 0.5:
        under_fire("redo", ["redo"] * chance.randint(1, 2))
        assert finish(rig, "redo") in (None, "nothing_to_redo")
        assert _differing(done, _files(rig)) == []
    assert "damaged" not in rig.resets(), "A reset was repeated."
    for summary in snapshot.list_archives(rig.root / "runbook/snapshots"):
        snapshot.verify(summary.archive)


def _kill(rig, command, stage, chance, *, soon):
    """Says where it landed. None if the command ended first."""
    odds = chance.choice((1 / 3, 1 / 6, 1 / 12) if soon else (1 / 4, 1 / 10, 1 / 25))
    with Stepped(rig, command) as run:
        for step in run:
            if step.stage == "openclaw" and chance.random() < odds:
                return "05_execute, inside OpenClaw"
            if step.stage == "openclaw" or step.stage < stage:
                continue
            acts = rig.real and step.change == "run" and step.path not in ("reset --dry-run", "config validate")
            if acts and (soon or chance.random() < 0.5):
                if not run.into_openclaw(_moment(rig, step, chance)):
                    continue
                return f"{step.stage}, inside OpenClaw"
            if chance.random() < odds * step.weight:
                return step.stage
    assert run.error in (None, "already_undone", "nothing_to_redo"), run.error
    return None


def _moment(rig, step, chance):
    """A reset deletes for a few milliseconds, after seconds of starting up."""
    due = chance.uniform(0.1, 3)
    if step.path == "reset --scope":
        was = len(list(rig.sandbox.state.iterdir()))
        return lambda seconds: not rig.sandbox.state.exists() or len(list(rig.sandbox.state.iterdir())) < was
    return lambda seconds: seconds > due


def _check_done(rig, incident):
    """It ends as it would have without the kills, except that a reset that was cut short says so."""
    found, files = rig.assess(), _files(rig)
    if any(path.exists() for path in rig.witnesses) and incident.action == "full":
        assert "planned_not_removed" in found.reasons
    elif "planned_not_removed" not in found.reasons:
        assert found.state == incident.scenario.expected, found
    else:
        assert incident.action in ("full", "config+creds+sessions")
    assert [name for name in files if _OURS.search(name)] == []
    assert not list(rig.sandbox.home.rglob("runbook-kept-*"))
    if incident.built_by:
        return  # the doctor rewrites OpenClaw's own Markdown
    diff = rig.record()["plan"]["diff"].splitlines()
    before, after = _lines(rig.original), _lines(files)
    erased = {line for line in before if any(words in line for words in incident.erases)}
    assert erased.isdisjoint(after)
    assert {line for line in before - after if f"-{line}" not in diff} <= erased, "Lines were lost."
    assert {line for line in after - before if after[line] > max(before[line], 1)} == set(), "Lines were doubled."
    kept = [name for name in rig.original if "/workspace/project/" in name]
    assert [name for name in kept if files.get(name) != rig.original[name]] == []


def _check_undone(rig, incident):
    files = _files(rig)
    assert [name for name in files if _OURS.search(name)] == []
    assert not list(rig.sandbox.home.rglob("runbook-kept-*"))
    differing = _differing(rig.original, files)
    assert [name for name in differing if name in rig.original or "/workspace/" in name] == [], differing
    # A database that was the complaint is back as well, damage and all.
    ruined = [name for name, data in rig.original.items() if data.startswith(b"\xa5" * 100)]
    assert [name for name in ruined if files.get(name) != rig.original[name]] == []


def _files(rig):
    return {str(path): path.read_bytes() for path in rig.sandbox.home.rglob("*") if path.is_file()}


def _differing(one, other):
    names = (name for name in one.keys() | other.keys() if not _OPENCLAWS.search(name))
    return sorted(name for name in names if one.get(name) != other.get(name))


def _lines(files):
    notes = (data.decode() for name, data in files.items() if "/workspace/" in name and name.endswith(".md"))
    return Counter(line for text in notes for line in text.splitlines() if line.startswith("- "))
