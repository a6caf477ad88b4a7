"""The scan behind `runbook forget`, beside `grep -ri` over the same install, and how it grows."""

import shlex
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.grow import grow
from benchmarks.installs import Size
from benchmarks.measure import PYTHON, Timing, compare, timed
from runbook_lib.training.faults import SECRET
from runbook_lib.training.toolchain import clean_environment

# A whole process, as grep's is. It fails unless it finds the one note that has the phrase.
_SCAN = (
    "import os, sys; from runbook_lib.gate.needle import Needle; from runbook_lib.openclaw.install import locate;"
    "from runbook_lib.openclaw.traces import traces_in;"
    "(found,) = traces_in(locate(os.environ), Needle(sys.argv[1])); assert found.kind == 'note'"
)


def _in(home: Path, script: str) -> Timing:
    return timed(script, clean_environment(home, home, Path("/usr/bin")))


def run(size: Size, rounds: int) -> None:
    for share in (0.25, 0.5, 1):
        part = size._replace(scale=size.scale * share)
        with tempfile.TemporaryDirectory(prefix="runbook-bench-") as folder:
            grow(home := Path(folder), part.scale, part.seed, part.shape)
            (home / ".openclaw/workspace/memory/shed.md").write_text(f"- The shed opens with {SECRET}.\n")
            ours = partial(_in, home, f"{PYTHON} -c {shlex.quote(_SCAN)} {shlex.quote(SECRET)}")
            grep = partial(_in, home, shlex.join(["grep", "-ril", SECRET, str(home / ".openclaw")]))
            compare("`forget`'s scan", str(part), rounds, ours, {"`grep -ril`": grep})
