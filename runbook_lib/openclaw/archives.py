"""OpenClaw's own backup: its preview, its commands, and what one of its archives really contains."""

import hashlib
import os
import shutil
import tarfile
import zlib
from fnmatch import fnmatch
from pathlib import Path
from tempfile import TemporaryDirectory

from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.host import Output
from runbook_lib.openclaw.install import Install
from runbook_lib.places import scratch_folder

_PAYLOAD = "/payload/posix"
_LOG_FOLDERS = ("sessions", "agents/*/sessions", "cron/runs", "logs")
# Its preview does not name the files that it will leave out. These patterns, below the state folder, are
# the ones that every tested release skips.
_SKIPPED = (
    *("*.tmp", "*.tmp/*", "*.pid", "*.sock", "extensions/*/node_modules/*"),
    *(f"{folder}/*.{end}" for folder in _LOG_FOLDERS for end in ("jsonl", "log")),
    *(f"{queue}/*.{end}" for queue in ("delivery-queue", "session-delivery-queue") for end in ("json", "delivered")),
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


def known_to_skip(install: Install, paths: list[str]) -> list[str]:
    state = f"{install.state.resolve()}/"
    inside = [path for path in paths if path.startswith(state)]
    return [path for path in inside if any(fnmatch(path.removeprefix(state), pattern) for pattern in _SKIPPED)]


def content_hashes(archive: Path) -> dict[str, str] | None:
    """The SHA-256 of every file that can be extracted, by its original path. None if it is no readable tar."""
    hashes: dict[str, str] = {}
    try:
        with tarfile.open(archive) as tar:
            for member in tar:
                if member.islnk():
                    hashes[member.name] = hashes.get(member.linkname, "")
                elif member.isfile() and (content := tar.extractfile(member)):
                    hashes[member.name] = hashlib.file_digest(content, "sha256").hexdigest()  # type: ignore[call-overload]
    except (OSError, EOFError, tarfile.TarError, zlib.error):
        return None
    return {name.partition(_PAYLOAD)[2]: digest for name, digest in hashes.items() if _PAYLOAD in name}
