"""Real installs of a given size and shape."""

import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from benchmarks.grow import grow
from benchmarks.measure import Timing, timed
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training.sandbox import Sandbox
from runbook_lib.training.toolchain import obtain


class Size(NamedTuple):
    scale: float  # 0 is a fresh install
    shape: str
    seed: int
    filler: str = ""  # a script that takes HOME SCALE SEED, in place of ours

    def __str__(self) -> str:
        shape = "" if self.shape == "year" else f", {self.shape.replace('_', ' ')}"
        return f"scale {self.scale:g}{shape}" if self.scale else "fresh"


@contextmanager
def install(size: Size, agents: int = 2) -> Iterator[Sandbox]:
    with Sandbox.create(obtain(TESTED[0]), Path(tempfile.mkdtemp(prefix="runbook-bench-")), agents=agents) as sandbox:
        try:
            if size.scale:
                (link := sandbox.home / ".openclaw").symlink_to(sandbox.state)
                if size.filler:
                    subprocess.check_call([sys.executable, size.filler, sandbox.home, str(size.scale), str(size.seed)])
                else:
                    grow(sandbox.home, size.scale, size.seed, size.shape)
                link.unlink()
            script(sandbox, f"{openclaw(sandbox)} memory index", f"cp -a {sandbox.home} {sandbox.root}/untouched")
            yield sandbox
        finally:
            sandbox.remove()


def rewind(sandbox: Sandbox) -> Sandbox:
    """The install as `install` made it, with no trace of an earlier run."""
    script(sandbox, f"cd {sandbox.root}", "rm -rf home runbook reports cwd/* official.tar.gz", "cp -a untouched home")
    return sandbox


def with_agents(size: Size, sandbox: Sandbox) -> str:
    return f"{size}, {'1 agent' if len(sandbox.workspaces) == 1 else f'{len(sandbox.workspaces)} agents'}"


def openclaw(sandbox: Sandbox) -> str:
    return shlex.join([str(sandbox.toolchain.openclaw), "--profile", sandbox.profile])


def script(sandbox: Sandbox, *lines: str) -> Timing:
    return timed("\n".join(lines), sandbox.env, cwd=sandbox.cwd)
