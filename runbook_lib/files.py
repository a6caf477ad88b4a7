"""Small file operations that several parts need."""

import fcntl
import hashlib
import io
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

# The one name under which a file is written in any folder, so that what a kill leaves is found again.
PARTIAL = ".runbook-partial"


def write_atomically(
    path: Path, data: bytes | BinaryIO, *, mode: int = 0o600, durable: bool = True, alone: bool = False
) -> None:
    """Replace `path` so that a crash leaves either the old bytes or the new.

    Whoever holds an install's lock writes `alone`: that lock may be on this very folder.
    """
    partial = path.with_name(PARTIAL)
    with nullcontext() if alone else locked(path.parent):
        remove_tree(partial)
        try:
            with os.fdopen(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as stream:
                os.fchmod(stream.fileno(), mode)
                shutil.copyfileobj(io.BytesIO(data) if isinstance(data, bytes) else data, stream)
                if durable:
                    stream.flush()
                    _sync(stream.fileno())
            os.replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
        if durable:
            sync(path.parent)


def exchange(spare: Path, path: Path) -> None:
    """Give two files in one folder each other's names. Whichever file has `path` at that instant is not lost."""
    import ctypes

    sys.audit("os.rename", spare, path, -1, -1)  # as Python's own renames do
    libc, names = ctypes.CDLL(None), (os.fsencode(spare), os.fsencode(path))
    here, swap = -100, 2  # AT_FDCWD; RENAME_EXCHANGE on Linux and RENAME_SWAP on macOS
    if hasattr(libc, "renameat2") and not libc.renameat2(here, names[0], here, names[1], swap):
        return
    if hasattr(libc, "renamex_np") and not libc.renamex_np(*names, swap):
        return
    # A disk that cannot swap, such as NFS. Only a file that is renamed to `path` between these steps is missed.
    partial = spare.replace(path.with_name(PARTIAL))
    try:
        os.link(path, spare)
    except OSError:  # it has no hard links either
        path.rename(spare)
    partial.replace(path)


def discard_partial(folder: str | Path) -> None:
    """Remove what a killed `write_atomically` left in `folder`. It may be a whole copy of a secret."""
    if os.path.lexists(partial := Path(folder, PARTIAL)):
        remove_tree(partial)


@contextmanager
def locked(folder: str | Path, *, wait: bool = True) -> Iterator[int]:
    """The folder's descriptor, with a lock that ends with this process. Without `wait`, it may raise at once."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield descriptor
    finally:
        os.close(descriptor)


def remove_tree(top: str | Path) -> None:
    """Unlike `shutil.rmtree`, this copes with read-only folders, and with any depth."""
    pending, folders = [os.fspath(top)], []
    while pending:
        with suppress(FileNotFoundError):
            if stat.S_ISDIR(os.lstat(path := pending.pop()).st_mode):
                os.chmod(path, 0o700)
                folders.append(path)
                pending += [os.path.join(path, name) for name in os.listdir(path)]
            else:
                os.unlink(path)
    for folder in reversed(folders):
        os.rmdir(folder)


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        _sync(descriptor)
    finally:
        os.close(descriptor)


def _sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):  # on macOS, fsync stops at the drive's own cache
        with suppress(OSError):  # network disks have no such call
            fcntl.fcntl(descriptor, full_sync)


def set_owner(target: str | Path | int, uid: int, gid: int, *, follow: bool = True) -> None:
    """Only root can, and has to: the gateway's user must still be able to read what root has written."""
    if os.geteuid() == 0:
        with suppress(OSError):  # a container or a network disk may not know the owner
            os.chown(target, uid, gid, follow_symlinks=follow)


def own_like(path: Path, like: os.stat_result) -> None:
    set_owner(path, like.st_uid, like.st_gid)


def children(folder: Path) -> list[Path]:
    """What a folder holds, by name; nothing if it cannot be listed."""
    try:
        return [folder / name for name in sorted(os.listdir(folder))]
    except (OSError, ValueError):
        return []


def is_absent(path: Path) -> bool:
    """Not so for a file in a folder that we may not enter: that is unknown."""
    try:
        os.lstat(path)
    except (OSError, ValueError) as error:
        return not isinstance(error, PermissionError)
    return False


def last_change(path: str | Path) -> float:
    """In seconds, and endless if it is not known. A file that was moved in keeps its old modification time."""
    try:
        status = os.stat(path)
    except OSError:
        return float("inf")
    return max(status.st_mtime, status.st_ctime)


def is_readable(path: str | Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)


def bytes_in(path: Path) -> bytes:
    return path.read_bytes() if is_readable(path) else b""


def sha256_of(path: str | Path) -> str:
    with open(path, "rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
