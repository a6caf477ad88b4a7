"""The machine that an install lives on: how to run a program there, and whose files these are."""

import contextlib
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.files import set_owner
from runbook_lib.openclaw.mounts import LOCAL, PathMap
from runbook_lib.openclaw.releases import VERSION
from runbook_lib.paths import owner_among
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
    "doctor": 1800,
    # systemd lets a gateway finish its work for 315 s, and a start may have to wait for that.
    "gateway stop": 400,
    "gateway start": 400,
    "agent": 600,
}
_DEFAULT_TIME_LIMIT = 180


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


def _end_tree(process: subprocess.Popen[bytes]) -> None:
    import psutil  # slow to load, and `check` starts no process

    with contextlib.suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
    process.kill()
    process.wait()


class Owner(NamedTuple):
    """The user whose install root is working on."""

    uid: int
    gid: int
    since_ns: int  # what root has written from then on is our doing


class Launch(NamedTuple):
    argv: Sequence[str]
    environ: Mapping[str, str]
    host: "Host"  # on which further commands reach what was launched


@dataclass(frozen=True)
class Host:
    """This machine. `container.py` has the other kind."""

    environ: Mapping[str, str]  # ours, which chose the install
    program: Path = Path("openclaw")
    owner: Owner | None = None
    locks: tuple[int, ...] = ()  # a command that outlives us keeps these
    said_release: str | None = None  # by the program itself; a wrapper or an unlabelled image has no other
    paths: PathMap = LOCAL
    notice: str = ""  # for the operator, if it was recognised and not named

    @property
    def address(self) -> str | None:
        """Of its container, as --container takes it."""
        return None

    @property
    def variables(self) -> Mapping[str, str]:
        """Those that OpenClaw starts with."""
        return self.environ

    @property
    def release(self) -> str | None:
        """The program's version, if that is known without starting it."""
        program = shutil.which(self.program, path=self.environ.get("PATH", ""))
        return packaged_version(Path(program)) if program else None

    @property
    def typed(self) -> list[str]:
        """How a person starts OpenClaw here."""
        return ["openclaw"]

    def with_program(self, given: str | None) -> Self:
        return replace(self, program=find_program(given, self.environ))

    def sharing(self, folder: Path) -> Self:
        """A host whose commands can also use this scratch folder of ours, at `paths.to_inside(folder)`."""
        return self

    def is_still_acting(self) -> bool:
        """Whether a command of a killed incident goes on although `locks` are free."""
        return False

    def has_process(self, pid: int) -> bool:
        import psutil

        return psutil.pid_exists(pid)

    @contextlib.contextmanager
    def launching(
        self, argv: Sequence[str], environ: Mapping[str, str], *, with_input: bool = False
    ) -> Iterator[Launch]:
        """What to start on this machine so that `argv` runs here."""
        yield Launch(argv, environ, self)

    def time_limit(self, command: str) -> float:
        if chosen := self.environ.get("RUNBOOK_TIMEOUT", "").strip():
            if not chosen.isdecimal() or not int(chosen):
                raise UsageError("bad_timeout", "RUNBOOK_TIMEOUT is not a number of seconds.", "Correct or unset it.")
            return int(chosen)
        return next((limit for words, limit in _TIME_LIMITS.items() if command.startswith(words)), _DEFAULT_TIME_LIMIT)

    def run(self, argv: Sequence[str], environ: Mapping[str, str], *, seconds: float, name: str) -> Output:
        try:
            return run_limited(argv, environ, seconds=seconds, name=name, pass_fds=self.locks)
        except (FileNotFoundError, PermissionError) as error:
            raise does_not_start(str(error)) from None

    def written_by_root(self, roots: Iterable[Path]) -> list[str]:
        """What we, or an OpenClaw that we started, have left in another user's install."""
        if not self.owner:
            return []
        from runbook_lib.snapshot import walk

        entries = walk(map(os.path.realpath, roots), [])
        return [entry.path for entry in entries if entry.uid == 0 and entry.mtime_ns >= self.owner.since_ns]

    def hand_over(self, roots: Iterable[Path]) -> None:
        """Give those files to the install's owner, whose gateway could not use them otherwise."""
        for path in self.written_by_root(roots):
            assert self.owner
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(path)
                if os.path.isdir(path) or status.st_nlink == 1:  # a second name may be a file of root's own
                    set_owner(path, self.owner.uid, self.owner.gid, follow=False)


def owner_if_root(folder: Path) -> tuple[int, int] | None:
    """Its user and group, if we are root and it is another user's."""
    if os.geteuid() or not folder.exists() or not (status := folder.stat()).st_uid:
        return None
    return status.st_uid, status.st_gid


def open_for_writing(roots: Iterable[str]) -> list[str]:
    """Each other process that has a file open for writing at or below `roots`, by its name, number and file."""
    import psutil

    owner, found = owner_among(roots), []
    for process in psutil.process_iter(["name"]):
        with contextlib.suppress(psutil.Error, OSError):
            # Only Linux tells the mode.
            files = [file.path for file in process.open_files() if getattr(file, "mode", "w") != "r"]
            if process.pid != os.getpid():
                found += [f"{process.info['name']} (process {process.pid}): {path}" for path in files if owner(path)]
    return found


def does_not_start(detail: str) -> RunbookError:
    return RunbookError(
        "openclaw_does_not_start",
        "The `openclaw` command does not start.",
        "Make `openclaw --version` work (it needs a recent Node), then resume.",
        detail=detail,
    )
