"""An approved full reset on a real install, which can be put back for each case and killed from outside."""

import contextlib
import hashlib
import json
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil

from runbook_lib.training.sandbox import Sandbox

RUNBOOK = (sys.executable, "-m", "runbook_lib")
_ACT = """
import sys
from runbook_lib.errors import RunbookError
from runbook_lib.incident.case import Case
from runbook_lib.stages import execute
try:
    execute.act(Case(sys.argv[1]))
except RunbookError as error:
    print(error.code)
"""
_SAVED = ("home", "runbook", "reports", "bin")
_PATIENCE_SECONDS = 300


def tree(folder):
    """Each name below `folder` with its mode, and for a file its time and hash."""
    found = {}
    for path in folder.rglob("*"):
        status = path.lstat()
        if stat.S_ISREG(status.st_mode):
            found[path] = status.st_mode, status.st_mtime_ns, hashlib.sha256(path.read_bytes()).hexdigest()
        else:
            found[path] = status.st_mode, os.readlink(path) if path.is_symlink() else None
    return found


class Run:
    """A command in the background, and the kernel that it starts."""

    def __init__(self, rig, *args, **streams):
        streams = streams or {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        self.process = subprocess.Popen(
            [*RUNBOOK, *args], env=rig.env, cwd=rig.sandbox.cwd, text=True, start_new_session=True, **streams
        )
        self.kernel = None
        self._sockets = None

    def until(self, condition):
        """Wait for `condition`. False if the command ended first."""
        deadline, next_look = time.monotonic() + _PATIENCE_SECONDS, 0
        while not condition():
            if self.process.poll() is not None:
                return False
            assert time.monotonic() < deadline, "The command hangs."
            if not self.kernel and time.monotonic() > next_look:
                self._find_kernel()
                next_look = time.monotonic() + 0.1
            time.sleep(0.002)
        return True

    def _find_kernel(self):
        with contextlib.suppress(psutil.Error):
            for child in psutil.Process(self.process.pid).children():
                if connection := next((word for word in child.cmdline() if word.endswith("kernel.json")), None):
                    self.kernel, self._sockets = child, Path(connection).parent

    def kill(self, *, whole_tree):
        """The kernel leads a process group, which holds the OpenClaw commands that it starts."""
        if not self.kernel:
            self._find_kernel()
        self.process.kill()
        if whole_tree and self.kernel:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self.kernel.pid, signal.SIGKILL)
        self.process.wait()

    def answer(self):
        return json.loads(self.process.communicate(timeout=_PATIENCE_SECONDS)[0])

    def close(self):
        with self.process:
            if self.process.poll() is None or (self.kernel and self.kernel.is_running()):
                self.kill(whole_tree=True)
        if self._sockets:
            shutil.rmtree(self._sockets, ignore_errors=True)


class Rig:
    def __init__(self, toolchain, root, *, files):
        self.sandbox = sandbox = Sandbox.create(toolchain, root, agents=1)
        self.root, self.workspace, self.bin = sandbox.root, sandbox.workspaces["main"], sandbox.root / "bin"
        self.env = sandbox.env | {"RUNBOOK_OPENCLAW": str(self.bin / "openclaw")}
        self._runs = []
        self._grow(files)
        self._wrap()
        self.unasked = self.tree()  # 2026.7 writes when it is only asked, and undo takes that back too
        self.save("unasked")
        self.id = self.open_incident()
        self.approve()
        self.save("approved")
        self.original = self.tree()

    def _grow(self, files):
        """Half is kept and half is not, so that a kill can land inside the snapshot, the reset and the restore."""
        chance = random.Random(0)
        for number in range(files):
            top = self.workspace / "project" if number % 2 else self.sandbox.state / "media"
            path = top / f"folder-{number // 100}" / f"file-{number}.bin"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(chance.randbytes(chance.randrange(16_000)))
        (self.workspace / "latest").symlink_to("MEMORY.md")
        self.witnesses = [*sorted(self.sandbox.state.rglob("*.bin")), self.sandbox.config]

    def _wrap(self):
        self.bin.mkdir()
        (self.root / "answers").mkdir()
        shutil.copyfile(Path(__file__).with_name("openclaw.sh"), self.bin / "openclaw")
        (self.bin / "openclaw").chmod(0o755)
        for name, text in {
            "package.json": json.dumps({"name": "openclaw", "version": self.sandbox.toolchain.version}),
            "real": str(self.sandbox.toolchain.openclaw),
            "config": str(self.sandbox.config),
            "witnesses": "".join(f"{path}\n" for path in self.witnesses),
            "resets": "",
        }.items():
            (self.bin / name).write_text(text)

    def save(self, name):
        for folder in (name, *_SAVED):
            (self.root / folder).mkdir(0o700, exist_ok=True)
        subprocess.run(["cp", "-a", *_SAVED, name], cwd=self.root, check=True)

    def load(self, name):
        self.stop()
        subprocess.run(["rm", "-rf", *_SAVED], cwd=self.root, check=True)
        subprocess.run(["cp", "-a", *(f"{name}/{part}" for part in _SAVED), "."], cwd=self.root, check=True)

    def stop(self):
        while self._runs:
            self._runs.pop().close()

    def remove(self):
        self.stop()
        self.sandbox.remove()

    def start(self, *args, **streams):
        self._runs.append(run := Run(self, *args, **streams))
        return run

    def call(self, *argv, **env):
        return subprocess.run(argv, env=self.env | env, cwd=self.sandbox.cwd, capture_output=True, text=True)

    def runbook(self, *args, **env):
        return json.loads(self.call(*RUNBOOK, *args, "--json", **env).stdout)

    def open_incident(self):
        opened = self.runbook("run", "--layer", "state", "--action", "full")
        assert opened.get("state") == "approval_required", opened
        return opened["incident"]

    def approve(self, incident=None, minutes=600):
        who = ("--by", "operator", "--confirm", "full", "--minutes", str(minutes))
        approved = self.runbook("approve", incident or self.id, *who)
        assert "state" in approved, approved

    def act_command(self, incident=None):
        return sys.executable, "-c", _ACT, incident or self.id

    def act(self, incident=None):
        """Call `execute.act` by hand. Returns the code of its refusal, if any."""
        done = self.call(*self.act_command(incident))
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def undo(self, *options):
        return self.runbook("undo", self.id, "--yes", *options)

    def reasons(self, incident=None):
        return self.runbook("status", incident or self.id)["reasons"]

    def record_file(self, incident=None):
        return self.root / "runbook/incidents" / (incident or self.id) / "record.json"

    def record(self, incident=None):
        return json.loads(self.record_file(incident).read_bytes())

    def journal(self):
        return (self.record()["execution"] or {}).get("journal", [])

    def snapshotting(self):
        return any((self.root / "runbook/snapshots").glob(".partial-*"))

    def deleting(self):
        return not all(map(os.path.exists, self.witnesses[::50]))

    def resets(self):
        """For each real reset that was started, whether it found the install `whole` or `damaged`."""
        return (self.bin / "resets").read_text().split()

    def tree(self):
        return tree(self.sandbox.home)

    def differences(self, expected=None, *, kept_only=False):
        """Names that are not as they were. `kept_only` looks at what a reset puts back: memory, config, credentials."""
        expected, found = expected or self.original, self.tree()
        kept = (self.workspace, self.sandbox.config, self.sandbox.state / "credentials")
        return sorted(
            str(path.relative_to(self.sandbox.home))
            for path in expected.keys() | found.keys()
            if expected.get(path) != found.get(path) and (not kept_only or any(map(path.is_relative_to, kept)))
        )

    def not_undone(self):
        """Names that are neither as they were at the approval nor as they were before the incident."""
        return sorted(set(self.differences()).intersection(self.differences(self.unasked)))
