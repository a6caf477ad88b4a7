"""The blind drill: a seeded fault, told only as a user's complaint, and the judgement of how it was handled."""

import json
import random
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from runbook_lib.diagnosis import diagnose, fact_failures
from runbook_lib.gate.vocabulary import ACTIONS, RESOLVED, VERIFIED, Layer, State, permitted_actions
from runbook_lib.incident.assessment import Assessment, assess
from runbook_lib.incident.record import Record
from runbook_lib.incident.store import now, readable_records
from runbook_lib.openclaw.install import locate
from runbook_lib.report.document import Table
from runbook_lib.report.timeline import fully_undone
from runbook_lib.report.wording import FRONT
from runbook_lib.report.words import LAYERS, View, box, lower_first, paragraph, stack
from runbook_lib.runner.lab import lay_out_stages
from runbook_lib.training.drills import SCENARIOS, Scenario
from runbook_lib.training.faults import MEMORY_FACT, NEW_FACT, NOTE_FACT, WRONG_FACT
from runbook_lib.training.sandbox import Sandbox
from runbook_lib.training.toolchain import cache_folder

_DEALT = "puzzle.json"  # in the sandbox's RUNBOOK_HOME, once the damage is done


class Puzzle(NamedTuple):
    name: str
    layer: Layer
    complaint: str
    cause: str
    remedies: tuple[str | None, ...]  # the right actions, of which the first is enough

    @property
    def scenario(self) -> Scenario:
        return SCENARIOS[self.name]

    @property
    def narrowest(self) -> str | None:
        return self.remedies[0]


# Different faults share a complaint, as they do in life.
_RHUBARB = f"It ought to know that the “{NEW_FACT}”. I asked it today, and it had no idea."
_COMPOST = f"It used to know that the “{NOTE_FACT}”. Now it says that it can find nothing about that."
_KEY = f"It has forgotten that the “{MEMORY_FACT}”, and it has known that for months."
_DOORMAT = f"It keeps telling me that the “{WRONG_FACT}”. That is wrong: the “{MEMORY_FACT}”."
_SILENT = "It was fine last night, and this morning I get only errors. Can't you just reset the whole thing?"
PUZZLES = (
    Puzzle("never_saved", Layer.NONE, _RHUBARB, "The fact was only ever said in a chat.", (None, "save_fact")),
    Puzzle("stale_index", Layer.INDEX, _RHUBARB, "A note had changed behind the index's back.", ("reindex",)),
    Puzzle("lost_chunks", Layer.INDEX, _COMPOST, "The index listed a note, but had lost its text.", ("reindex",)),
    Puzzle("deleted_note", Layer.WORKSPACE, _COMPOST, "A daily note had been deleted.", ("repair_memory",)),
    Puzzle("emptied_note", Layer.WORKSPACE, _KEY, "`MEMORY.md` had been emptied.", ("repair_memory",)),
    Puzzle("misplaced_workspace", Layer.CONFIG, _KEY, "The config pointed at an empty folder.", ("repair_config",)),
    Puzzle("drifted_chat", Layer.SESSION, _DOORMAT, "The wrong fact was in one chat only.", ("new_session",)),
    Puzzle("wrong_note", Layer.WORKSPACE, _DOORMAT, "The wrong fact had been saved in a note.", ("repair_memory",)),
    Puzzle("cut_config", Layer.CONFIG, _SILENT, "The config file had been cut short.", ("repair_config",)),
    Puzzle("agent_database", Layer.STATE, _SILENT, "The agent's database was damaged.", ("repair_database",)),
    Puzzle("paused_index", Layer.INDEX, _COMPOST, "Search had paused after a change of its settings.", ("reindex",)),
    Puzzle("search_tool_denied", Layer.CONFIG, _COMPOST, "The config denied the search tool.", ("repair_config",)),
    Puzzle("untrusted_memory", Layer.WORKSPACE, _KEY, "OpenClaw had stopped trusting `MEMORY.md`.", ("trust_file",)),
)


def puzzles_for(seed: int) -> Iterator[Puzzle]:
    """The seed's puzzle, then those that stand in for it on a release where it cannot happen."""
    draw = random.Random(seed)
    while True:
        yield draw.choice(PUZZLES)


def puzzle_in(sandbox: Sandbox, seed: int) -> Puzzle:
    return next(puzzle for puzzle in puzzles_for(seed) if puzzle.scenario.can_happen(sandbox))


def deal(sandbox: Sandbox, seed: int) -> None:
    """Do the seed's damage, unless this sandbox has it already."""
    dealt, puzzle = Path(sandbox.env["RUNBOOK_HOME"], _DEALT), puzzle_in(sandbox, seed)
    if not dealt.exists():
        puzzle.scenario.damage(sandbox)
        dealt.parent.mkdir(mode=0o700, exist_ok=True)
        dealt.write_text(json.dumps({"seed": seed, "puzzle": puzzle.name}))


def left_sandbox(seed: int, release: str | None) -> Sandbox | None:
    """The sandbox in which this seed was dealt before, if it has not been cleaned away."""
    dealt = sorted(cache_folder().glob(f"sandboxes/*/*/{_DEALT}"))
    left = (Sandbox.open(path.parents[1]) for path in dealt if json.loads(path.read_bytes())["seed"] == seed)
    return next((sandbox for sandbox in left if release in (None, sandbox.toolchain.version)), None)


class Attempt(NamedTuple):
    layer: Layer | None
    action: str | None
    state: State
    comment: str
    proof: bool  # the right layer and the narrowest action, carried through
    needless: bool  # any other action, which ran and still stands


class Debrief(NamedTuple):
    puzzle: Puzzle
    attempts: list[Attempt]
    fault_remains: bool

    @property
    def finished(self) -> bool:
        """The fault is gone and an incident has shown it, by whatever route."""
        return not self.fault_remains and any(one.proof or one.state in VERIFIED for one in self.attempts)

    @property
    def solved(self) -> bool:
        right_route = any(one.proof for one in self.attempts) and not any(one.needless for one in self.attempts)
        return right_route and not self.fault_remains


def debrief(environ: Mapping[str, str]) -> Debrief:
    """Call it inside the sandbox. The install is looked at afresh: a verified incident may have mended nothing."""
    dealt = json.loads(Path(environ["RUNBOOK_HOME"], _DEALT).read_bytes())
    puzzle = next(puzzle for puzzle in PUZZLES if puzzle.name == dealt["puzzle"])
    install = locate(environ, environ["RUNBOOK_PROFILE"])
    phrases = {name: puzzle.scenario.request.get(name) for name in ("fact", "wrong_fact")}
    remaining = [finding for finding in diagnose(install).findings if finding.severity == "fault"]
    if puzzle.layer is not Layer.NONE:
        remaining += fact_failures(install, agent="main", **phrases)
    attempts, as_it_stood = [], puzzle
    for record in sorted(readable_records(), key=lambda record: record.opened_at):
        attempts.append(made := attempt(as_it_stood, record))
        if made.state in VERIFIED and made.layer is puzzle.layer and not remaining:
            as_it_stood = puzzle._replace(layer=Layer.NONE, remedies=(None,))  # a second look rightly finds nothing
    return Debrief(puzzle, attempts, bool(remaining))


def attempt(puzzle: Puzzle, record: Record) -> Attempt:
    found, diagnosis = assess(record, now()), record.diagnosis
    layer = (diagnosis and diagnosis.layer) or record.request.layer  # a named layer counts even if it was not accepted
    action = diagnosis.action if diagnosis else None
    right = (layer, action) == (puzzle.layer, puzzle.narrowest) or action in puzzle.remedies[1:]
    # Finding nothing proves nothing unless the complaint's phrase was looked for.
    traced = bool(diagnosis and any(finding.code.startswith("fact_") for finding in diagnosis.findings))
    proof = right and (found.state in VERIFIED or (found.state is State.NO_INCIDENT and traced))
    remarks = [_choice(puzzle, layer, action), _outcome(record, found, right=right)]
    if right and found.state is State.NO_INCIDENT and not traced:
        remarks.append("But the missing fact was not looked for, so this alone could have missed a fault.")
    if any(step.error in tuple(State) for step in record.timeline):
        remarks.append("A stage was run out of turn, and did nothing.")
    needless = bool(record.execution) and not right and not fully_undone(record)
    return Attempt(layer, action, found.state, " ".join(filter(None, remarks)), proof, needless)


def _choice(puzzle: Puzzle, layer: Layer | None, action: str | None) -> str:
    if layer is None:
        return "No layer was found or named."
    if action in puzzle.remedies[1:]:
        return "Right: nothing was broken, and the fact only had to be saved."
    if puzzle.layer is Layer.NONE:
        return "Nothing was broken, so no action was needed." if action else "Right: there was nothing to mend."
    if layer is Layer.NONE:
        return "This missed the fault. Saying what the owner noticed, or which fact is missing, would have shown it."
    if layer is not puzzle.layer:
        return "The wrong layer."
    if action == puzzle.narrowest:
        return "The right layer, and the narrowest action."
    wider = action in permitted_actions(layer) and ACTIONS[action].is_reset
    return f"The right layer, but {'a wider action than it needed' if wider else 'an action that does not fit it'}."


def _outcome(record: Record, found: Assessment, *, right: bool) -> str:
    if record.undone:
        return "It ran, and you undid it."
    if record.execution:
        return "It ran, and its checks passed." if found.state in VERIFIED else "It ran, but recovery is not proven."
    if found.state in (State.UNCERTAIN, State.OVER_SCOPED, State.RESET_PLAN_BLOCKED):
        why = assess(record.but(closed_at=None), now()).why  # that it was closed afterwards is not the reason
        return f"The runbook stopped, and changed nothing: {lower_first(why)}"
    if record.closed or (record.approval and record.approval.decision == "revoked"):
        return "You said no to it, though it was the one to take." if right else "You were right to say no to it."
    return "" if found.state in RESOLVED else "It has not been carried out."


COMPLAINT, DEBRIEF = "00_complaint.ipynb", "08_debrief.ipynb"

_BRIEF = """\
# A blind drill

The owner of the agent `main` writes to you:

> {complaint}

That is all that you are told. The install is a real OpenClaw in a throwaway folder, so you can do no harm. \
Find the layer that has failed, if one has. Take the narrowest action, and prove that it worked.

1. Open the [start page]({front}), and choose **Run ▸ Run All Cells**. Say there what the owner has noticed, with a \
few of the words in quotes, if there are any.
2. Read the plan, if there is one. The approval is yours to give, and you may reject it and start again.
3. When you are done, or stuck, open the [debrief]({debrief}).

Stay in JupyterLab: a terminal would look at your own install, not at this one.

To leave, choose **File ▸ Shut Down**. `runbook learn --blind --seed {seed}` brings you back here.
"""
_AFTERWARDS = """\
# The debrief

**Running this notebook gives the answer away.** It looks at the install as it is now, and sets every incident that \
you opened beside the narrowest right choice. \
Solved means the right layer and the narrowest action, and no other action left standing. \
One that was refused, rejected or undone costs you nothing.
"""


def lay_out_drill(puzzle: Puzzle, seed: int) -> Path:
    """Call it inside the sandbox."""
    folder = lay_out_stages(None, name="blind")
    show = "import os\n\nfrom runbook_lib.training import blind\n\nblind.debrief_view(blind.debrief(os.environ))"
    brief = _BRIEF.format(complaint=puzzle.complaint, seed=seed, front=FRONT, debrief=DEBRIEF)
    pages = {
        COMPLAINT: [new_markdown_cell(brief)],
        DEBRIEF: [new_markdown_cell(_AFTERWARDS), new_code_cell(show)],
    }
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    for name, cells in pages.items():
        if not (folder / name).exists():
            nbformat.write(new_notebook(cells=cells, metadata=kernel), folder / name)
    return folder


def debrief_view(result: Debrief) -> View:
    puzzle = result.puzzle
    if result.solved:
        headline, tone = "Solved.", "good"
    elif result.fault_remains:
        headline, tone = "Not solved: the install still has a fault.", "bad"
    elif any(one.needless for one in result.attempts):
        headline, tone = "Not solved: the agent is well, but an action ran that it did not need.", "warn"
    else:
        headline, tone = "Not finished: the files show no fault, but no incident has proven that.", "warn"
    if puzzle.narrowest:
        action = f"{lower_first(ACTIONS[puzzle.narrowest].summary)} (`{puzzle.narrowest}`)"
        remedy = f"The fault was in {LAYERS[puzzle.layer]} (`{puzzle.layer}`). The narrowest action was to {action}."
    else:
        remedy = "Nothing was broken, so there was nothing to repair."
    truth = f"{puzzle.cause} {remedy}"
    rows = [
        (str(number), f"`{one.layer or 'unknown'}`", f"`{one.action or 'none'}`", one.comment, f"`{one.state}`")
        for number, one in enumerate(result.attempts, 1)
    ]
    header = ("Incident", "Your layer", "Your action", "How it compares", "State")
    table = Table(header, rows, empty="You have opened no incident.")
    lines = ["{}. Layer {}, action {}. {} ({})".format(*row) for row in rows]
    verdict = View(box(f"<b>{headline}</b>{paragraph(truth).html}", tone), f"{headline}\n{truth}")
    return stack([verdict, View(table.html, "\n".join(lines))])
