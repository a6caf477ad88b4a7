"""Where the runbook keeps its own files."""

import os
from pathlib import Path

import platformdirs

from runbook_lib.errors import RunbookError


def runbook_home() -> Path:
    """Records, snapshots and working copies. Asking does not create it."""
    chosen = os.environ.get("RUNBOOK_HOME", "").strip()
    return Path(os.path.abspath(os.path.expanduser(chosen or platformdirs.user_data_dir("openclaw-runbook"))))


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


def snapshot_folder(backup_dir: str | Path | None) -> Path:
    return Path(backup_dir) if backup_dir else private_folder("snapshots")


def notebook_folder() -> Path:
    """The shipped notebooks: beside the package in a checkout, inside it in a wheel."""
    package = Path(__file__).parent
    return package / "notebooks" if (package / "notebooks").is_dir() else package.parent / "notebooks"
