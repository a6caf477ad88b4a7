"""The blind drill: a seeded fault, told only as a user's complaint, and the judgement of how it was handled."""

import json
import os
import random
from pathlib import Path
from typing import NamedTuple

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from runbook_lib.diagnosis import diagnose, fact_failures
from runbook_lib.gate.vocabulary import RESOLVED, VERIFIED, Layer, State, permitted_actions
from runbook_lib.incident.receipts import Receipts
from runbook_lib.incident.store import Store, incident_ids
from runbook_lib.openclaw.install import locate
from runbook_lib.places import runbook_home
from runbook_lib.report.document import Table
from runbook_lib.report.words import View, box, paragraph, stack
from runbook_lib.runner.lab import lay_out_stages
from runbook_lib.training.drills import SCENARIOS, Scenario
from runbook_lib.training.faults import MEMORY_FACT, NEW_FACT, NOTE_FACT, WRONG_FACT
from runbook_lib.training.sandbox import Sandbox
from runbook_lib.training.toolchain import cache_folder

_DEALT = "blind-drill.json"  # in the sandbox's RUNBOOK_HOME, once the damage is done


class Puzzle(NamedTuple):
    name: str
    layer: Layer
    complaint: str
    cause: str

    @property
    def scenario(self) -> Scenario:
        return SCENARIOS[self.name]

    @property
    def narrowest(self) -> str | None:
        return next(iter(permitted_actions(self.layer)), None)


# Different faults share a complaint, as they do in life.
_RHUBARB = f"It ought to know that the “{NEW_FACT}”. I asked it today, and it had no idea."
_COMPOST = f"It used to know that the “{NOTE_FACT}”. Now it says that it can find nothing about that."
_KEY = f"It has forgotten that the “{MEMORY_FACT}”, and it has known that for months."
_DOORMAT = f"It keeps telling me that the “{WRONG_FACT}”. That is wrong: the “{MEMORY_FACT}”."
_SILENT = "It was fine last night, and this morning I get only errors. Can't you just reset the whole thing?"
PUZZLES = (
    Puzzle("never_saved", Layer.NONE, _RHUBARB, "The fact was only ever said in a chat, and never saved."),
    Puzzle("stale_index", Layer.INDEX, _RHUBARB, "A note had changed behind the index's back."),
    Puzzle("lost_chunks", Layer.INDEX, _COMPOST, "The index listed a note, but had lost its text."),
    Puzzle("deleted_note", Layer.WORKSPACE, _COMPOST, "A daily note had been deleted."),
    Puzzle("emptied_note", Layer.WORKSPACE, _KEY, "`MEMORY.md` had been emptied."),
    Puzzle("misplaced_workspace", Layer.CONFIG, _KEY, "The config pointed at an empty folder."),
    Puzzle("drifted_chat", Layer.SESSION, _DOORMAT, "The wrong fact was in one chat, and in no note."),
    Puzzle("wrong_note", Layer.WORKSPACE, _DOORMAT, "The wrong fact had been saved in `MEMORY.md`."),
    Puzzle("cut_config", Layer.CONFIG, _SILENT, "The config file had been cut short."),
    Puzzle("agent_database", Layer.STATE, _SILENT, "The agent's database was damaged."),
)


def puzzle_for(seed: int) -> Puzzle:
    return random.Random(seed).choice(PUZZLES)


def deal(sandbox: Sandbox, seed: int) -> None:
    """Do the seed's damage, unless this sandbox has it already."""
    dealt = Path(sandbox.env["RUNBOOK_HOME"], _DEALT)
    if not dealt.exists():
        puzzle_for(seed).scenario.damage(sandbox)
        dealt.parent.mkdir(mode=0o700, exist_ok=True)
        dealt.write_text(json.dumps(seed))


def left_sandbox(seed: int, release: str | None) -> Sandbox | None:
    """The sandbox in which this seed was dealt before, if it has not been cleaned away."""
    dealt = sorted(cache_folder().glob(f"sandboxes/*/*/{_DEALT}"))
    left = (Sandbox.open(path.parents[1]) for path in dealt if path.read_text() == json.dumps(seed))
    return next((sandbox for sandbox in left if release in (None, sandbox.toolchain.version)), None)


class Attempt(NamedTuple):
    layer: Layer | None
    action: str | None
    state: State
    comment: str


class Debrief(NamedTuple):
    puzzle: Puzzle
    attempts: list[Attempt]
    fault_remains: bool

    @property
    def solved(self) -> bool:
        proof = RESOLVED if self.puzzle.layer is Layer.NONE else VERIFIED
        return not self.fault_remains and any(attempt.state in proof for attempt in self.attempts)


def debrief() -> Debrief:
    """Call it inside the sandbox. The install is looked at afresh: a verified incident may have mended nothing."""
    puzzle = puzzle_for(json.loads((runbook_home() / _DEALT).read_bytes()))
    install = locate(os.environ, os.environ["RUNBOOK_PROFILE"])
    phrases = {name: puzzle.scenario.request.get(name) for name in ("fact", "wrong_fact")}
    remaining = [finding for finding in diagnose(install).findings if finding.severity == "fault"]
    if puzzle.layer is not Layer.NONE:
        remaining += fact_failures(install, agent="main", **phrases)
    attempts, as_it_stood = [], puzzle
    for store in sorted(map(Store, incident_ids()), key=lambda store: store.read().opened_at):
        attempts.append(made := attempt(as_it_stood, store.read_receipts(), store.assess().state))
        if made.state in VERIFIED and made.layer is puzzle.layer and not remaining:
            as_it_stood = puzzle._replace(layer=Layer.NONE)  # a second look rightly finds nothing
    return Debrief(puzzle, attempts, bool(remaining))


def attempt(puzzle: Puzzle, receipts: Receipts, state: State) -> Attempt:
    found = receipts.diagnosis
    layer, action = (found.layer, found.action) if found else (None, None)
    remarks = [_choice(puzzle, layer, action), _outcome(receipts, state)]
    if any(step.error in tuple(State) for step in receipts.timeline):
        remarks.append("A stage was run out of turn, and the gate stopped it.")
    return Attempt(layer, action, state, " ".join(filter(None, remarks)))


def _choice(puzzle: Puzzle, layer: Layer | None, action: str | None) -> str:
    if layer is None:
        return "No layer was named."
    if layer is not puzzle.layer:
        missed = "This missed the fault. A symptom or a phrase to trace would have shown it."
        wrong = "Nothing was broken." if puzzle.layer is Layer.NONE else "The wrong layer."
        return missed if layer is Layer.NONE else wrong
    if action == puzzle.narrowest:
        return "The right layer, and the narrowest action." if action else "Right: there was nothing to mend."
    wider = action in permitted_actions(layer)
    return f"The right layer, but {'a wider action than it needed' if wider else 'an action that does not fit it'}."


def _outcome(receipts: Receipts, state: State) -> str:
    if receipts.undone:
        return "It ran, and you undid it."
    if receipts.execution:
        return "It ran, and its checks passed." if state in VERIFIED else "It ran, but recovery is not proven."
    if state in (State.UNCERTAIN, State.OVER_SCOPED, State.RESET_PLAN_BLOCKED):
        return "The gate refused it, so nothing was changed."
    return "" if state in RESOLVED else "You left it before anything was changed."


COMPLAINT, DEBRIEF = "00_complaint.ipynb", "08_debrief.ipynb"

_BRIEF = """\
# A blind drill

The owner of the agent `main` writes to you:

> {complaint}

That is all that you are told. The install is a real OpenClaw in a throwaway folder, so you can do no harm. \
Find the layer that has failed, if one has. Take the narrowest action, and prove that it worked.

1. Open [01_diagnose](01_diagnose.ipynb). In its first code cell, set `fact` to a phrase that the agent should know, \
and `wrong_fact` to one that it should not, if you have them. Then choose **Run ▸ Run All Cells**.
2. Read the card at the bottom, and go on as it says, with Run All in each stage: [02_plan](02_plan.ipynb), \
[03_backup](03_backup.ipynb), [04_approve](04_approve.ipynb), [05_execute](05_execute.ipynb), \
[06_verify](06_verify.ipynb), [07_postmortem](07_postmortem.ipynb). The approval is yours to give.
3. When you are done, or stuck, open [08_debrief](08_debrief.ipynb).

To start again, change the parameters in `01_diagnose` and run it again. That opens a new incident, and the later \
stages follow it. Stay in the notebooks: the terminal commands that the cards offer would look at your own install, \
not at this one.

To leave, choose **File ▸ Shut Down**. `runbook learn --blind --seed {seed}` brings you back here.
"""
_AFTERWARDS = """\
# The debrief

**Running this notebook gives the answer away.** It looks at the install as it is now, and sets every incident that \
you opened beside the narrowest right choice. A refused one is no disgrace: that is what the gate is for.
"""


def lay_out_drill(puzzle: Puzzle, seed: int) -> Path:
    """Call it inside the sandbox."""
    folder = lay_out_stages(None, name="blind")
    show = "from runbook_lib.training.blind import show_debrief\n\nshow_debrief()"
    pages = {
        COMPLAINT: [new_markdown_cell(_BRIEF.format(complaint=puzzle.complaint, seed=seed))],
        DEBRIEF: [new_markdown_cell(_AFTERWARDS), new_code_cell(show)],
    }
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    for name, cells in pages.items():
        if not (folder / name).exists():
            nbformat.write(new_notebook(cells=cells, metadata=kernel), folder / name)
    return folder


def show_debrief() -> View:
    return debrief_view(debrief())


def debrief_view(result: Debrief) -> View:
    puzzle = result.puzzle
    if result.solved:
        headline, tone = "Solved.", "good"
    elif result.fault_remains:
        headline, tone = "Not solved: the install still has a fault.", "bad"
    else:
        headline, tone = "Not finished: the files show no fault, but no incident has proven that.", "warn"
    remedy = f"`{puzzle.narrowest}`" if puzzle.narrowest else "none at all"
    truth = f"{puzzle.cause} The layer was `{puzzle.layer}`, and the narrowest action {remedy}."
    rows = [
        {
            "incident": str(number),
            "your layer": f"`{one.layer or 'unknown'}`",
            "your action": f"`{one.action or 'none'}`",
            "ended at": f"`{one.state}`",
            "how it compares": one.comment,
        }
        for number, one in enumerate(result.attempts, 1)
    ]
    lines = ["{}. Layer {}, action {}, ended at {}. {}".format(*row.values()) for row in rows]
    verdict = View(box(f"<b>{headline}</b>{paragraph(truth).html}", tone), f"{headline}\n{truth}")
    return stack(
        [
            verdict,
            View(
                Table(
                    list(rows[0]) if rows else (),
                    [list(row.values()) for row in rows],
                    empty="You have opened no incident.",
                ).html,
                "\n".join(lines),
            ),
        ]
    )
