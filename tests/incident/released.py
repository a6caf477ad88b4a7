"""Puts back an incident that the first release stored, at the path where it was made."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from runbook_lib.incident.case import Case
from runbook_lib.training.drills import inside
from runbook_lib.training.sandbox import MARKER, Sandbox, link_programs
from tests.conftest import obtain_as_user

SAMPLES = Path(__file__).parents[1] / "fixtures/incidents-v1"
NAMES = sorted(path.name.removesuffix(".tar.xz") for path in SAMPLES.glob("*.tar.xz"))
_BASE = Path("/tmp/runbook-format-1")


@contextmanager
def released(name, moment):
    """Yields the sandbox and its incident, with this process inside."""
    root = _BASE / name
    _BASE.mkdir(exist_ok=True)
    with FileLock(_BASE / f"{name}.lock"):  # a sample has one root and one pair of ports
        shutil.rmtree(root, ignore_errors=True)
        root.mkdir()
        # Not tarfile, which rounds the nanoseconds of an mtime.
        options = ("--no-same-owner", "--strip-components=1", "-C", root)
        subprocess.run(["tar", "-xpf", SAMPLES / f"{name}.tar.xz", *options, moment], check=True)
        marker = json.loads((root / MARKER).read_bytes())
        toolchain = obtain_as_user(marker["version"])
        link_programs(toolchain, root)
        (root / MARKER).write_text(
            json.dumps(marker | {"openclaw": str(toolchain.openclaw), "node": str(toolchain.node)})
        )
        sandbox = Sandbox.open(root)
        try:
            with sandbox, inside(sandbox):
                (folder,) = (root / "runbook/incidents").iterdir()
                yield sandbox, Case(folder.name)
        finally:
            sandbox.remove()
