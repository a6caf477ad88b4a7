"""Runs a command's work in a forked process that stops before each change, so that a test can act or kill right there.

Python's audit events announce the changes. A seed therefore fixes the very moment, however busy the machine is.
"""

import contextlib
import json
import os
import select
import signal
import sys
import tempfile
import threading
import time
import traceback
import warnings
from pathlib import Path
from typing import NamedTuple

import psutil

from runbook_lib.errors import RunbookError
from runbook_lib.incident.case import Case
from runbook_lib.incident.purge import carry_out, plan_purge
from runbook_lib.runner import advance
from runbook_lib.stages import backup, diagnose, execute, plan, undo, verify
from runbook_lib.waiting import wait_until

# Where in an event's arguments the changed path stands.
_CHANGES = {"os.rename": 1, "os.link": 1, "os.symlink": 1, "os.remove": 0, "os.rmdir": 0, "os.mkdir": 0, "open": 0}
_PATIENCE_SECONDS = 900
_WORK = {
    "01_diagnose": lambda case: diagnose.name_the_layer(case, diagnose.copy_first(case)),
    "02_plan": plan.make_plan,
    "03_backup": backup.back_up,
    "04_approve": lambda case: None,
    "05_execute": execute.act,
    "06_verify": verify.run_checks,
    "undo": lambda case: undo.revert(case, "undo"),
    "redo": lambda case: undo.revert(case, "redo"),
    "purge": lambda case: carry_out(case, install := case.resolve(), plan_purge(case, install)),
}


class Step(NamedTuple):
    stage: str  # or `undo`, `redo`, or `openclaw` for the stand-in
    change: str  # `run` starts OpenClaw, and `record` replaces the incident's record
    path: str  # for `run`, the command

    @property
    def weight(self):
        """How much more often than others it is chosen. A snapshot has many steps, which cannot harm the install."""
        return 0.2 if "/runbook/snapshots/" in self.path else 1 if self.change in ("record", "run") else 1.5


class Stepped:
    """Iterate over it for the steps. Each is taken when the next is asked for; leaving the `with` kills it.

    `command` is `resume`, `undo`, `redo`, or one stage.
    """

    def __init__(self, rig, command, incident=None):
        self.error, self.detail = None, ""  # of its refusal
        self._rig, self._stage, self._waits = rig, command, False
        pipes = Path(tempfile.mkdtemp(prefix="pipes-", dir=rig.root))
        for name in ("steps", "go"):
            os.mkfifo(pipes / name)
        self._steps, self._go = (os.open(pipes / name, os.O_RDWR) for name in ("steps", "go"))
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about the idle model's thread
            self.pid = os.fork()
        if not self.pid:
            self._serve(command, incident or rig.id, pipes)
        os.setpgid(self.pid, self.pid)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        family = psutil.Process(self.pid).children(recursive=True)
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        os.close(self._steps)
        os.close(self._go)
        # A temporary gateway has a session of its own, and must end by itself.
        assert wait_until(lambda: not any(map(_lives, family)), _PATIENCE_SECONDS)

    def __iter__(self):
        while True:
            line = b""
            while not line.endswith(b"\n"):
                assert select.select([self._steps], [], [], _PATIENCE_SECONDS)[0], "The command hangs."
                line += os.read(self._steps, 65536)
            step = Step(*json.loads(line))
            assert step.change != "crash", step.path
            if step.change == "end":
                self.error, self.detail = step.stage or None, step.path
                return
            self._waits = True
            yield step
            self._let_go()

    def _let_go(self):
        if self._waits:
            os.write(self._go, b".")
        self._waits = False

    def into_openclaw(self, until):
        """Take a `run` step, and wait for `until(cpu_seconds)`. Whether OpenClaw is still running then."""
        self._let_go()
        while not select.select([self._steps], [], [], 0)[0]:
            with contextlib.suppress(psutil.Error):
                family = psutil.Process(self.pid).children(recursive=True)
                seconds = sum(sum(member.cpu_times()[:2]) for member in family)
                for _ in range(50):
                    if family and until(seconds):
                        return True
                    time.sleep(0.002)
        return False

    def _serve(self, command, incident, pipes):
        last = ["", "end", ""]
        try:
            os.setpgid(0, 0)
            os.dup2(os.open(pipes / "go", os.O_RDONLY), self._go, inheritable=False)
            os.environ.clear()
            os.environ.update(self._rig.env, STEP_PIPES=str(pipes))
            os.chdir(self._rig.sandbox.cwd)
            self._lock, self.pid = threading.Lock(), os.getpid()
            sys.addaudithook(self._announce)
            case = Case(incident)

            def run(stage):
                self._stage = stage
                _WORK[stage](case)

            if command == "resume":
                advance(case, run)
            else:
                run(command)
        except RunbookError as error:
            last = [error.code, "end", error.detail[:500]]
        except BaseException:
            last[1:] = "crash", traceback.format_exc()[-3500:]
        finally:
            os.write(self._steps, json.dumps(last).encode() + b"\n")
            os._exit(0)

    def _announce(self, event, arguments):
        if event == "subprocess.Popen" and "--profile" in (words := list(arguments[1])):
            change, path = "run", " ".join(words[words.index("--profile") + 2 :][:2])
        elif event == "sqlite3.connect" and str(arguments[0]).endswith("?mode=rw"):
            change, path = "edit", arguments[0]
        elif event in _CHANGES and not isinstance(target := arguments[_CHANGES[event]], int):
            change, path = event.removeprefix("os."), os.fsdecode(target)
            if change == "rename" and path.endswith("/record.json"):
                change = "record"
            elif not self._matters(change, path, arguments):
                return
        else:
            return
        if os.getpid() == self.pid:
            with self._lock:
                os.write(self._steps, json.dumps([self._stage, change, path]).encode() + b"\n")
                if not os.read(self._go, 1):  # the test itself was killed
                    os.killpg(0, signal.SIGKILL)

    def _matters(self, change, path, arguments):
        places = str(self._rig.sandbox.home), str(self._rig.root / "runbook/snapshots")
        if change == "open":
            return path.startswith(places) and arguments[2] & (os.O_WRONLY | os.O_RDWR)
        would_fail = {"remove": not os.path.lexists(path), "mkdir": os.path.lexists(path)}
        return path.startswith(places) and not would_fail.get(change)


def _lives(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def finish(rig, command, meanwhile=lambda step: None, incident=None):
    """Run it to its end. Returns the code of its refusal, if any."""
    with Stepped(rig, command, incident) as run:
        for step in run:
            meanwhile(step)
    return run.error


def resetting(step):
    """Everything is moved aside, and OpenClaw is about to start."""
    return step.path == "reset --scope"


def kill_at(rig, command, is_due, incident=None):
    """Returns the step that it was killed before, or None if it ended first."""
    with Stepped(rig, command, incident) as run:
        return next(filter(is_due, run), None)
