"""Runs the `openclaw` command against one install, from a neutral folder and under a time limit."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.openclaw.config import READ_FAILED
from runbook_lib.openclaw.install import STATE_NAMES, Install
from runbook_lib.openclaw.releases import VERSION
from runbook_lib.places import scratch_folder
from runbook_lib.text import last_lines

# Seconds, by the first words of a command: over six times the slowest run that we have measured.
_TIME_LIMITS = {
    "--version": 30,
    "config validate": 60,
    "reset --dry-run": 90,
    "backup create": 3600,
    "backup verify": 3600,
    "memory index": 1800,
    "reset": 900,
    "agent": 600,
}
_DEFAULT_TIME_LIMIT = 180
_QUIET = {"NO_COLOR": "1", "OPENCLAW_NO_AUTO_UPDATE": "1"}


class CommandTimeoutError(RunbookError):
    pass


@dataclass(frozen=True)
class Output:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self) -> Any:
        """The JSON value on stdout, or None. Notices may stand before it."""
        lines = self.stdout.splitlines(keepends=True)
        for start in (n for n, line in enumerate(lines) if line.startswith(("{", "["))):
            with contextlib.suppress(ValueError):
                return json.JSONDecoder().raw_decode("".join(lines[start:]))[0]
        return None

    @property
    def crowded_out(self) -> bool:
        """2026.9 gives up at its start if another command keeps writing to the shared database."""
        return bool(self.code) and "SQLite source did not stabilize" in self.stdout + self.stderr

    @property
    def complaint(self) -> str:
        """What it said when it failed. Private: it may hold paths."""
        return last_lines(self.stderr.strip() or self.stdout.strip())


def find_program(given: str | None, environ: Mapping[str, str]) -> Path:
    found = shutil.which(os.path.expanduser(given or "openclaw"), path=environ.get("PATH"))
    if not found:
        raise RunbookError(
            "openclaw_not_found",
            "The `openclaw` command was not found.",
            "Put it on PATH or name it with --openclaw. `runbook check` and `runbook undo` work without it.",
            detail=given or "",
        )
    return Path(os.path.abspath(found))


def packaged_version(program: Path) -> str | None:
    """The version in the npm package that `program` belongs to. It saves starting Node."""
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        package = json.loads((program.resolve().parent / "package.json").read_bytes())
        if package["name"] == "openclaw" and (match := VERSION.match(package["version"])):
            return match[0]
    return None


def run_limited(
    argv: Sequence[str],
    env: Mapping[str, str],
    *,
    seconds: float,
    name: str,
    cwd: str | None = None,
    pass_fds: Sequence[int] = (),
) -> Output:
    """Run a program, by default in an empty folder. On a timeout or Ctrl-C, it and its children are ended."""
    # Files, not pipes: a background process that it leaves behind would hold a pipe open.
    with (
        scratch_folder() as empty,
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile() as err,
    ):
        process = subprocess.Popen(
            argv, env=env, cwd=cwd or empty, stdin=subprocess.DEVNULL, stdout=out, stderr=err, pass_fds=pass_fds
        )
        try:
            process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise CommandTimeoutError(
                "timed_out",
                f"{name} did not finish within {seconds:g} seconds and was ended.",
                "See whether it runs by hand, then resume. RUNBOOK_TIMEOUT sets another limit, in seconds.",
            ) from None
        finally:
            if process.poll() is None:
                _end_tree(process)
        out.seek(0)
        err.seek(0)
        return Output(process.returncode, os.fsdecode(out.read()), os.fsdecode(err.read()))


def time_limit(command: str) -> float:
    if chosen := os.environ.get("RUNBOOK_TIMEOUT", "").strip():
        if not chosen.isdecimal() or not int(chosen):
            raise UsageError("bad_timeout", "RUNBOOK_TIMEOUT is not a number of seconds.", "Correct or unset it.")
        return int(chosen)
    return next((limit for words, limit in _TIME_LIMITS.items() if command.startswith(words)), _DEFAULT_TIME_LIMIT)


def _end_tree(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
    process.kill()
    process.wait()


@dataclass(frozen=True)
class OpenClaw:
    program: Path
    install: Install
    held_locks: tuple[int, ...] = ()  # a command that outlives us keeps these

    def command(self, *args: str) -> tuple[list[str], dict[str, str]]:
        """The arguments and the environment that aim a subcommand at this install."""
        install = self.install
        environ = {**install.environ, **_QUIET}
        environ.pop("FORCE_COLOR", None)
        environ.pop("OPENCLAW_CONTAINER", None)  # it would send the command to an install that we cannot see
        if install.dialect.moves_legacy_state and install.state.name == STATE_NAMES[1]:
            environ["OPENCLAW_STATE_DIR"] = str(install.state)
        profile = ["--profile", install.profile] if install.profile else []
        return [str(self.program), *profile, *args], environ

    def run(self, *args: str, env: Mapping[str, str] | None = None, seconds: float | None = None) -> Output:
        """Run a subcommand. A non-zero exit is the caller's to judge; only a timeout raises."""
        argv, environ = self.command(*args)
        try:
            return run_limited(
                argv,
                {**environ, **(env or {})},
                seconds=seconds or time_limit(" ".join(args)),
                name=f"`openclaw {args[0]}`",
                pass_fds=self.held_locks,
            )
        except (FileNotFoundError, PermissionError) as error:
            raise _does_not_start(str(error)) from None

    def version(self) -> str:
        if packaged := packaged_version(self.program):
            return packaged
        output = self.run("--version")
        if output.code or not (match := VERSION.search(output.stdout)):
            raise _does_not_start(output.complaint)
        return match[0]

    def validate(self, env: Mapping[str, str] | None = None) -> tuple[bool | None, str]:
        """Whether OpenClaw accepts the config (None if it would not say), and its private complaint."""
        output = self.run("config", "validate", "--json", env=env)
        answer = output.json if isinstance(output.json, dict) else {}
        if not isinstance(answer.get("valid"), bool):
            return None, output.complaint
        issues = "\n".join(f"{issue.get('path')}: {issue.get('message')}" for issue in answer.get("issues", []))
        return None if READ_FAILED in issues else answer["valid"] and not output.code, issues


def _does_not_start(detail: str) -> RunbookError:
    return RunbookError(
        "openclaw_does_not_start",
        "The `openclaw` command does not start.",
        "Make `openclaw --version` work (it needs a recent Node), then resume.",
        detail=detail,
    )
