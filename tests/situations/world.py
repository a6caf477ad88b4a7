"""Builds a situation in a throwaway folder, from which nothing of the developer's own can be reached."""

import ctypes
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from runbook_lib.training.toolchain import OFFLINE, cache_folder
from tests.situations.trees import ROOT, Situation

_PR_CAPBSET_DROP, _CAPABILITY_V3 = 24, 0x20080522
_IGNORE_PERMISSIONS = (1, 2, 3)  # CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH, CAP_FOWNER


class World(NamedTuple):
    situation: Situation
    root: Path  # the situation's tree; records, archives and temporary files lie beside it
    program: Path


@contextmanager
def entered(situation, toolchain):
    """This process, and all that it starts, sees only the situation."""
    with tempfile.TemporaryDirectory(prefix="situation-") as name:
        base = Path(name).resolve()
        root, programs, temp = base / "root", base / "bin", base / "temp"
        for folder in (root, programs, temp):
            folder.mkdir()
        (programs / "node").symlink_to(toolchain.node)
        (compiled := cache_folder() / "node-compile-cache").mkdir(parents=True, exist_ok=True)
        (temp / compiled.name).symlink_to(compiled)
        program = root / situation.program if situation.program else programs / "openclaw"
        program.parent.mkdir(parents=True, exist_ok=True)
        program.symlink_to(toolchain.openclaw)
        situation.build(root)
        environ = {
            "HOME": str(root / situation.home),
            "TMPDIR": str(temp),
            "XDG_CACHE_HOME": str(temp),
            "LANG": "C.UTF-8",
            "RUNBOOK_HOME": str(base / "runbook"),
            "RUNBOOK_REPORTS": str(base / "reports"),
            "OPENCLAW_NO_RESPAWN": "1",
            **OFFLINE,
            # OpenClaw finds a service by profile, not by HOME. Here it has no systemctl or launchctl,
            # no session bus, and names that no real service has.
            "PATH": str(programs),
            "XDG_RUNTIME_DIR": str(temp),
            "DBUS_SESSION_BUS_ADDRESS": f"unix:path={temp}/no-bus",
            "OPENCLAW_SYSTEMD_UNIT": base.name,
            "OPENCLAW_LAUNCHD_LABEL": base.name,
            **{name: value.replace(ROOT, str(root)) for name, value in situation.env.items()},
        }
        with mock.patch.dict(os.environ, environ, clear=True), chdir(root / situation.cwd):
            yield World(situation, root, program)


def bound_by_permissions(work, *args):
    """`work(*args)`. Root does it in a child that has given up its right to ignore file modes."""
    if os.geteuid():
        return work(*args)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _drop_capabilities) as child:
        return child.submit(work, *args).result()


def _drop_capabilities():
    libc = ctypes.CDLL(None, use_errno=True)
    failures = [libc.prctl(_PR_CAPBSET_DROP, capability, 0, 0, 0) for capability in _IGNORE_PERMISSIONS]
    if any(failures) or libc.capset((ctypes.c_uint32 * 2)(_CAPABILITY_V3, 0), (ctypes.c_uint32 * 6)()):
        raise OSError(ctypes.get_errno(), "Could not give up root's capabilities")
