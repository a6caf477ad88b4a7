"""A throwaway install that can be saved and put back for each case, and commands on it that can be killed."""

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

from runbook_lib import snapshot
from runbook_lib.incident.approval import approve, reject
from runbook_lib.incident.case import Case
from runbook_lib.incident.request import parse_request
from runbook_lib.incident.store import Store
from runbook_lib.openclaw.databases import rows
from runbook_lib.training.drills import inside
from runbook_lib.training.sandbox import Sandbox
from tests.faults.steps import finish

FULL_RESET = {"layer": "state", "action": "full"}
RUNBOOK = (sys.executable, "-m", "runbook_lib")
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
            [*RUNBOOK, *args],
            env=rig.env,
            cwd=rig.sandbox.cwd,
            text=True,
            start_new_session=True,
            # A test run in the background of a shell would pass on that Ctrl-C is ignored.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **streams,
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
    """An install that the real OpenClaw built. Its commands go to the stand-in, unless `real`."""

    def __init__(self, toolchain, root, *, real=False, agents=1):
        self.sandbox = sandbox = Sandbox.create(toolchain, root, agents=agents).__enter__()
        self.root, self.workspace, self.bin = sandbox.root, sandbox.workspaces["main"], sandbox.root / "bin"
        self.env = sandbox.env | {"RUNBOOK_OPENCLAW": str(self.bin / "openclaw")}
        self.real, self.id, self._runs = real, None, []
        self.bin.mkdir()
        (self.root / "answers").mkdir()
        shutil.copyfile(sandbox.agent_database("main"), self.bin / "agent.sqlite")
        indexed = rows(self.bin / "agent.sqlite", "SELECT path FROM memory_index_sources WHERE path NOT LIKE '%/%'")
        for name, text in {
            "openclaw": Path(__file__).with_name("openclaw.sh").read_text(),
            "stand-in": f"#!{sys.executable} -IS\n" + Path(__file__).with_name("stand_in.py").read_text(),
            "package.json": json.dumps({"name": "openclaw", "version": toolchain.version}),
            "real": str(toolchain.openclaw if real else self.bin / "stand-in"),
            "config": str(sandbox.config),
            "indexed": " ".join(indexed),
            "resets": "",
        }.items():
            (self.bin / name).write_text(text)
            (self.bin / name).chmod(0o755)
        self.watch([sandbox.config])

    def watch(self, witnesses):
        """Files that a reset deletes. Each reset notes whether all of them are still there when it starts."""
        self.witnesses = witnesses
        (self.bin / "witnesses").write_text("".join(f"{path}\n" for path in witnesses))

    def grow(self, files):
        """Half is kept and half is not, so that a kill can land inside the snapshot, the reset and the undo."""
        chance = random.Random(0)
        for number in range(files):
            top = self.workspace / "project" if number % 2 else self.sandbox.state / "media"
            path = top / f"folder-{number // 100}" / f"file-{number}.bin"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(chance.randbytes(chance.randrange(16_000)))
        (self.workspace / "latest").symlink_to("MEMORY.md")
        self.watch(sorted(self.sandbox.state.glob("media/*/*")))

    @contextlib.contextmanager
    def inside(self):
        with inside(self.sandbox):
            os.environ.update(self.env)
            del os.environ["RUNBOOK_DRILL"]
            yield

    def open(self, **request):
        """Open an incident, which becomes the one in hand. No stage runs."""
        with self.inside():
            self.id = Case.open(parse_request(**request)).id

    def approve(self, incident=None, minutes=600):
        with self.inside():
            store = Store(incident or self.id)
            approve(store, by="operator", confirm=store.read().diagnosed.action, minutes=minutes)

    def reject(self):
        with self.inside():
            reject(Store(self.id), by="operator")

    def assess(self, incident=None):
        with self.inside():
            return Store(incident or self.id).assess()

    def approved(self, **request):
        self.open(**request)
        assert finish(self, "resume") is None
        self.approve()
        return self.id

    def prepare_full_reset(self):
        """Saves the install as `unasked` and as `approved`."""
        self.unasked = self.tree()  # 2026.7 writes when it is only asked, and undo takes that back too
        self.save("unasked")
        self.approved(**FULL_RESET)
        self.save("approved")
        self.original = self.tree()

    def save(self, name):
        shutil.rmtree(self.root / name, ignore_errors=True)
        for folder in (name, *_SAVED):
            (self.root / folder).mkdir(0o700, exist_ok=True)
        subprocess.run(["cp", "-a", *_SAVED, name], cwd=self.root, check=True)
        (self.root / name / "incident").write_text(self.id or "")

    def load(self, name):
        self.stop()
        subprocess.run(["rm", "-rf", *_SAVED], cwd=self.root, check=True)
        subprocess.run(["cp", "-a", *(f"{name}/{part}" for part in _SAVED), "."], cwd=self.root, check=True)
        self.id = (self.root / name / "incident").read_text()

    def stop(self):
        while self._runs:
            self._runs.pop().close()

    def remove(self):
        self.stop()
        self.sandbox.__exit__()
        self.sandbox.remove()

    def start(self, *args, **streams):
        self._runs.append(run := Run(self, *args, **streams))
        return run

    def call(self, *argv, **env):
        return subprocess.run(argv, env=self.env | env, cwd=self.sandbox.cwd, capture_output=True, text=True)

    def runbook(self, *args, **env):
        return json.loads(self.call(*RUNBOOK, *args, "--json", **env).stdout)

    def act(self, incident=None):
        """Call `execute.act` by hand. Returns the code of its refusal, if any."""
        return finish(self, "05_execute", incident=incident) or ""

    def undo(self, *options):
        return self.runbook("undo", self.id, "--yes", *options)

    def reasons(self, incident=None):
        return self.assess(incident).reasons

    def record_file(self, incident=None):
        return self.root / "runbook/incidents" / (incident or self.id) / "record.json"

    def record(self, incident=None):
        return json.loads(self.record_file(incident).read_bytes())

    def hold(self, hook):
        """Start the `resume` command, and return it once it waits in that hook of `openclaw.sh` for `release`."""
        (self.bin / hook).write_text(f"cd '{self.bin}'; : >held; while [ -e held ]; do sleep 0.05; done")
        run = self.start("resume", self.id, "--json")
        assert run.until(lambda: run.kernel and (self.bin / "held").exists())
        (self.bin / hook).unlink()
        return run

    def release(self):
        (self.bin / "held").unlink()

    def deleting(self):
        return not all(map(os.path.exists, self.witnesses[:: max(1, len(self.witnesses) // 20)]))

    def resets(self):
        """For each reset that was started, whether it found the install `whole` or `damaged`."""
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

    def resume_and_check(self):
        """Memory is back, and the reset is verified, unless it was cut short."""
        assert finish(self, "resume") is None
        assert self.differences(kept_only=True) == []
        found = self.assess()
        if any(map(os.path.exists, self.witnesses)):
            assert "planned_not_removed" in found.reasons
        assert found.state == "verified_reset" or "planned_not_removed" in found.reasons, found
        assert set(self.resets()) == {"whole"}, "A reset was repeated."
        assert not list(self.sandbox.home.glob("runbook-kept-*"))

    def undo_and_check(self):
        """The install is as it was, to the byte."""
        assert finish(self, "undo") in (None, "nothing_to_undo")
        assert self.not_undone() == []
        for summary in snapshot.list_archives(self.root / "runbook/snapshots"):
            snapshot.verify(summary.archive)
