"""The default drill, and the notebooks that need no install."""

import os
import shlex
import tempfile
from pathlib import Path

from benchmarks.measure import PYTHON, RUNBOOK, report, timed
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.places import notebook_folder
from runbook_lib.training.lessons import lessons
from runbook_lib.training.toolchain import obtain


def run() -> None:
    obtain(TESTED[0])  # downloading is not counted
    with tempfile.TemporaryDirectory() as name:
        env, folder = {**os.environ, "RUNBOOK_HOME": name}, Path(name)
        report("`drill`", "2 agents", timed(f"{RUNBOOK} drill --release {TESTED[0]}", env, cwd=folder))
        timings = [
            timed(f"{PYTHON} -m papermill {shlex.quote(str(notebook))} out.ipynb", env, cwd=folder)
            for notebook in (notebook_folder() / "canonical_cases.ipynb", *lessons())
        ]
        report("Canonical cases, papermill", "", timings[0])
        report("A lesson, papermill", f"the slowest of {len(timings) - 1}", max(timings[1:]))
