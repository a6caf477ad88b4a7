"""OpenClaw's own backup: its preview, its commands, and its archives, which are read as our snapshots are."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from runbook_lib.errors import UsageError
from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.databases import is_damaged
from runbook_lib.openclaw.host import Output
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.releases import dialect_of
from runbook_lib.paths import within
from runbook_lib.places import private_folder, scratch_folder
from runbook_lib.snapshot import Lookup, Progress, SnapshotError, restore
from runbook_lib.snapshot.archive import is_snapshot
from runbook_lib.snapshot.database import PARTS
from runbook_lib.snapshot.foreign import Tarball
from runbook_lib.snapshot.model import STEPS_SUFFIX
from runbook_lib.snapshot.tree import describe
from runbook_lib.snapshot.unpack import Adopter

_MAX_MANIFEST_BYTES = 16 << 20
_PAYLOAD = "/payload/posix"
_LOG_FOLDERS = ("sessions", "agents/*/sessions", "cron/runs", "logs")
# Its preview does not name the files that it will leave out. These patterns, below the state folder, are
# the ones that every tested release skips.
_SKIPPED = (
    *("*.tmp", "*.tmp/*", "*.pid", "*.sock", "extensions/*/node_modules/*"),
    *(f"{folder}/*.{end}" for folder in _LOG_FOLDERS for end in ("jsonl", "log")),
    *(f"{queue}/*.{end}" for queue in ("delivery-queue", "session-delivery-queue") for end in ("json", "delivered")),
)
# Of what it leaves out, these are worth keeping where they still stand.
NEVER_ARCHIVED = (
    *("agents/*/sessions/*.jsonl", "extensions/*/node_modules/*"),
    *(f"{folder}/*" for folder in ("dev", "git", "npm", "npm-runtime", "tools")),
)


def preview_roots(install: Install) -> list[str] | None:
    """The folders that its backup would hold, or None if it cannot make one."""
    output = install.run("backup", "create", "--dry-run", "--json", seconds=120)
    assets = dig(output.json, "assets")
    if output.code or not isinstance(assets, list):
        return None
    # A workspace inside the state folder is no asset; it is skipped as `covered`, and is in the archive.
    covered = [item for item in dig(output.json, "skipped") or [] if dig(item, "reason") == "covered"]
    return [str(install.host.paths.to_host(str(dig(item, "sourcePath")))) for item in (*assets, *covered)]


def create_archive(install: Install, folder: Path) -> tuple[str | None, Output]:
    """Its path, if one was written."""
    with TemporaryDirectory(dir=folder) as lent:  # a container is not shown the other archives
        install = install.on(install.host.sharing(Path(lent)))
        output = install.run("backup", "create", "--verify", "--json", "--output", str(install.inside(lent)))
        if path := dig(output.json, "archivePath"):
            path = str(install.path(path).rename(folder / os.path.basename(path)))
            os.chmod(path, 0o600)  # it holds secrets, and 2026.7 lets everyone read it
    return path, output


def verify_archive(install: Install, path: str) -> Output:
    with scratch_folder() as lent:
        if install.host.address:
            install = install.on(install.host.sharing(lent))
            path = str(install.inside(shutil.copy(path, lent)))
        return install.run("backup", "verify", path, "--json")


def is_openclaws_database(path: str) -> bool:
    return any(fnmatch(path, pattern) for pattern in ("*/state/openclaw*.sqlite", "*/openclaw-agent*.sqlite"))


def known_to_skip(install: Install, paths: list[str]) -> list[str]:
    state = f"{install.state.resolve()}/"
    inside = [path for path in paths if path.startswith(state)]
    return [path for path in inside if any(fnmatch(path.removeprefix(state), pattern) for pattern in _SKIPPED)]


def content_hashes(archive: Path) -> dict[str, str] | None:
    """The SHA-256 of every file that can be extracted, by its original path. None if it is no sound archive."""
    try:
        return TheirArchive(archive).hashes("/")
    except SnapshotError:
        return None


class TheirArchive(Tarball):
    """One that `openclaw backup create` wrote. Its entries go by their original paths, as a snapshot's do."""

    def __init__(self, archive: Path) -> None:
        super().__init__(archive, private_folder("scratch"))
        try:
            (path,) = (path for path in self.entries if path.count("/") == 2 and path.endswith("/manifest.json"))
            if self.entries[path].size > _MAX_MANIFEST_BYTES:
                raise ValueError("it is too large")
            self.manifest = json.loads(b"".join(self.contents(path)))
            if self.manifest["schemaVersion"] != 1 or self.manifest.get("platform") == "win32":
                raise SnapshotError("unknown_format", "Only a manifest of version 1 from Linux or macOS is understood.")
            self.created = datetime.fromisoformat(self.manifest["createdAt"]).astimezone()
            self.assets = {asset["sourcePath"]: asset["kind"] for asset in self.manifest["assets"]}
            self.keep_only(os.path.dirname(path) + _PAYLOAD, self.assets)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError) as error:
            raise SnapshotError(
                "archive_damaged", f"no index of ours, and no manifest of OpenClaw's: {error}"
            ) from None
        if absent := [str(path) for path in self.assets if path not in self.entries]:
            raise SnapshotError("archive_damaged", f"its manifest lists what it does not hold: {', '.join(absent)}")

    @property
    def has_workspaces(self) -> bool:
        return dig(self.manifest, "options.includeWorkspace") is not False

    @property
    def lacks(self) -> list[str]:
        """In words."""
        chats = [] if dialect_of(str(self.manifest.get("runtimeVersion"))).chats_in_database else ["every transcript"]
        workspaces = [] if self.has_workspaces else ["the workspaces"]
        return [
            *workspaces,
            *chats,
            "logs",
            "undelivered messages",
            "installed packages",
            "*.tmp, *.pid and *.sock files",
        ]

    def require_sound_databases(self) -> None:
        """They can speak for themselves, which no other file in it can."""
        for path in (path for path in self.entries if is_openclaws_database(path) and self.entries[path].size):
            with unpacked_database(self, path) as copy:
                if is_damaged(copy):
                    raise SnapshotError("archive_damaged", f"a damaged database: {path!r}")

    def covers(self, path: str) -> bool:
        """Whether the archive would hold this note, had it been there."""
        return self.has_workspaces and any(within(path, asset) for asset in self.assets)


Archive = Lookup | TheirArchive


def open_archive(archive: Path) -> Archive:
    """Ours or theirs. Theirs takes seconds to open, so the last one stays open while its file is unchanged."""
    if archive.name.endswith(STEPS_SUFFIX):
        message = "That file holds the steps for a restore with tar alone, and not the data."
        raise UsageError("bad_usage", message, "Name the .tar.gz that lies beside it.", detail=str(archive))
    if is_snapshot(archive) or not os.path.isfile(archive):
        return Lookup(archive)
    return _theirs(archive, describe(str(archive), archive.stat()).stamp)


@lru_cache(maxsize=1)
def _theirs(archive: Path, stamp: object) -> TheirArchive:
    return TheirArchive(archive)


def unpack(taken: Archive, folder: Path, *, adopt: Adopter | None = None, progress: Progress | None = None) -> None:
    """Below an empty folder, each file under its full path."""
    if isinstance(taken, TheirArchive):
        taken.restore(folder, adopt=adopt)
    else:
        restore(taken.archive, folder, adopt=adopt, progress=progress)


@contextmanager
def unpacked_database(taken: Archive, path: str) -> Iterator[Path]:
    """An archive's database with its sidecars, in a private folder."""
    with scratch_folder() as folder:
        copy = folder / os.path.basename(path)
        for part in PARTS:
            if taken.entry(path + part):
                with open(f"{copy}{part}", "wb") as stream:
                    stream.writelines(taken.contents(path + part))
        yield copy
