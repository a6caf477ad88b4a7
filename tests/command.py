"""Runs the real `runbook` command, and compares trees."""

import hashlib
import json
import os
import subprocess
import sys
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
