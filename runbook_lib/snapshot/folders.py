"""Adding and removing names, also in read-only folders."""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from runbook_lib.paths import ancestors, owner_among, parent_of

from .errors import SnapshotError
from .model import Obstacle
from .tree import GONE


def publish(partial: str | Path, path: str | Path) -> None:
    """Give a finished file its name, which must be free."""
    try:
        os.link(partial, path, follow_symlinks=False)
    except OSError:
        if os.path.lexists(path):
            raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), str(path)) from None
        os.rename(partial, path)  # a file system without hard links
    else:
        os.unlink(partial)


class Keys:
    """Opens folders that we own, and remembers their modes."""

    def __init__(self) -> None:
        self.modes: dict[str, int] = {}
        self._tried: set[tuple[str, int]] = set()

    def unlock(self, folder: str, need: int = os.W_OK | os.X_OK) -> None:
        if (folder, need) in self._tried:
            return
        self._tried.add((folder, need))
        if not os.access(folder, need):
            with suppress(OSError):  # the write that follows reports it
                mode = stat.S_IMODE(os.stat(folder).st_mode)
                os.chmod(folder, mode | stat.S_IRWXU)
                self.modes.setdefault(folder, mode)


@contextmanager
def borrowed_keys() -> Iterator[Keys]:
    keys = Keys()
    try:
        yield keys
    finally:
        for folder in sorted(keys.modes, reverse=True):
            with suppress(*GONE):
                os.chmod(folder, keys.modes[folder])


def remove(paths: Iterable[str | Path]) -> None:
    """Remove exactly these names. A folder that is not empty stays, and so does what a listed link leads to."""
    names = sorted({os.path.abspath(path) for path in paths}, reverse=True)
    parents = {parent_of(name) for name in names}
    folders = parents.union(*map(ancestors, parents))
    failed = []
    with borrowed_keys() as keys:
        for folder in sorted(folders):
            keys.unlock(folder, os.X_OK)
        links = [folder for folder in folders.intersection(names) if os.path.islink(folder)]
        behind_link = owner_among(links)
        for name in names:
            if behind_link(parent_of(name)):
                continue
            keys.unlock(parent_of(name))
            try:
                (os.rmdir if stat.S_ISDIR(os.lstat(name).st_mode) else os.unlink)(name)
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENOTEMPTY, errno.EEXIST):
                    failed.append(Obstacle(name, "unremovable"))
    if failed:
        raise SnapshotError("destination_unusable", obstacles=failed)
