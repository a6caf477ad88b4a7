"""The two pages that a blind drill adds to the stage notebooks: the complaint, and the debrief."""

from pathlib import Path

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook

from runbook_lib.report.markup import View, box
from runbook_lib.report.tables import table
from runbook_lib.runner.copies import lay_out_stages
from runbook_lib.training.blind import Debrief, Puzzle, debrief
from runbook_lib.training.lessons.widgets import paragraph, stack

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
    show = "from runbook_lib.training.lessons.final import show_debrief\n\nshow_debrief()"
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
    return stack([verdict, View(table(rows, "You have opened no incident.").html, "\n".join(lines))])
