"""Runs the real `runbook` command, and compares trees."""

import hashlib
import json
import os
import pty
import re
import subprocess
import sys
import termios
from contextlib import suppress
from pathlib import Path


def runbook(*arguments, env=None, cwd=None, code=None, crash=False):
    done = subprocess.run(
        [sys.executable, "-m", "runbook_lib", *map(str, arguments)],
        env=env,
        cwd=cwd or (env or os.environ)["HOME"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert code is None or done.returncode == code, done.stdout + done.stderr
    assert crash or "Traceback" not in done.stdout + done.stderr, done.stdout + done.stderr
    return done


def ask(sandbox, *arguments, code):
    """The JSON answer of a command run on a sandbox."""
    return json.loads(runbook(*arguments, "--json", env=sandbox.env, cwd=sandbox.cwd, code=code).stdout)


def contents(*roots):
    """Every file below `roots`, by its hash."""
    files = (path for root in roots for path in Path(root).rglob("*") if path.is_file())
    return {str(path): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def assert_shares_nothing(folder, *secrets):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    assert files
    for path in files:
        text = f"{path.relative_to(folder)}\n{path.read_text()}".lower()
        assert not [secret for secret in (*secrets, sys.prefix, "site-packages") if secret.lower() in text], path


def at_a_terminal(*arguments, typed, env=None, cwd=None):
    """The exit code and the screen of a command on a terminal of 80 columns. Each prompt gets its answer in turn."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    command, screen, answers = [sys.executable, "-m", "runbook_lib", *arguments], b"", list(typed)
    cwd = cwd or (env or os.environ)["HOME"]
    with subprocess.Popen(command, env=env, cwd=cwd, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        with open(ours, "r+b", buffering=0) as terminal, suppress(OSError):  # how Linux reports the end
            while chunk := terminal.read(4096):
                if (screen := screen + chunk).endswith((b"[y/N] ", b"say no: ")):
                    terminal.write(f"{answers.pop(0)}\n".encode())
    assert not answers, screen.decode()
    lines = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", screen.decode()).split("\r\n")
    return process.returncode, "\n".join(line.rpartition("\r")[2] for line in lines)
