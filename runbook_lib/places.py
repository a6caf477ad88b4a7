"""Where the runbook keeps its own files."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

import platformdirs

from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.files import locked, remove_tree

# As scp, restic and Windows write them: host:path, s3://bucket, \\server\share.
_REMOTE = re.compile(r"[^/]+:|\\\\")


def local_path(typed: str | Path) -> Path:
    """A path as the operator typed it, made absolute. A remote address is refused, not taken for a folder's name."""
    if _REMOTE.match(str(typed)):
        raise UsageError(
            "remote_path",
            "That looks like the address of another machine, and the runbook writes only to folders of this one.",
            "Name a local or mounted folder. For a name that holds a colon, give the full path.",
            detail=str(typed),
        )
    return Path(os.path.abspath(os.path.expanduser(typed)))


def runbook_home() -> Path:
    """Records, snapshots and working copies. Asking does not create it."""
    chosen = os.environ.get("RUNBOOK_HOME", "").strip()
    return local_path(chosen or platformdirs.user_data_dir("openclaw-runbook"))


def private_folder(*names: str) -> Path:
    """A folder under RUNBOOK_HOME, made so that only its owner can enter it."""
    folder = runbook_home()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        for name in names:
            (folder := folder / name).mkdir(mode=0o700, exist_ok=True)
    except OSError as error:
        raise RunbookError(
            "home_unusable",
            "The runbook cannot write to its own folder.",
            "Set RUNBOOK_HOME to a folder of your own with free space.",
            detail=str(error),
        ) from None
    return folder


def scratch_folder() -> AbstractContextManager[Path]:
    """An empty, private folder for the time of a `with`. If we are killed, the next call removes it."""
    return _temporary(private_folder("scratch").resolve(), "")


def socket_folder() -> AbstractContextManager[Path]:
    """The same for sockets, whose paths must be shorter than RUNBOOK_HOME or TMPDIR may be."""
    return _temporary(Path("/tmp"), "runbook-sockets-")


def clear_scratch() -> None:
    _clear_abandoned(runbook_home() / "scratch", "")


@contextmanager
def _temporary(parent: Path, prefix: str) -> Iterator[Path]:
    _clear_abandoned(parent, prefix)
    with ExitStack() as stack:
        while True:
            folder = Path(tempfile.mkdtemp(prefix=prefix, dir=parent))
            with suppress(FileNotFoundError):  # until it is locked, another process may take it for abandoned
                stack.enter_context(locked(folder))
                stack.callback(remove_tree, folder)
                # The lock stays on the outer folder, because `write_atomically` locks the one that it writes in.
                (folder / "in").mkdir(0o700)
                break
        yield folder / "in"


def _clear_abandoned(parent: Path, prefix: str) -> None:
    for folder in parent.glob(prefix + "*"):
        with suppress(OSError), locked(folder, wait=False):
            if folder.lstat().st_uid == os.geteuid():
                remove_tree(folder)


def snapshot_folder(backup_dir: str | Path | None) -> Path:
    return local_path(backup_dir) if backup_dir else private_folder("snapshots")


def notebook_folder() -> Path:
    """The shipped notebooks: beside the package in a checkout, inside it in a wheel."""
    package = Path(__file__).parent
    return package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
