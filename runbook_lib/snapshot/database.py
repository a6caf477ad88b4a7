"""One consistent file from a SQLite database that may be in use.

Closing any descriptor of a file drops this process's POSIX locks on it, so the source is never read as a
plain file while a connection to it is open. Callers must hold no connection of their own.
"""

import errno
import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Literal

from runbook_lib.snapshot.model import Entry
from runbook_lib.snapshot.tree import CLOCK_TICK_NS, look

MAGIC = b"SQLite format 3\0"
SIDECARS = ("-wal", "-shm", "-journal")
PARTS = ("", "-wal", "-journal")  # the -shm file holds no data
ATTEMPTS = 4


def maybe_in_use(entry: Entry) -> bool:
    just_written = abs(time.time_ns() - entry.ctime_ns) < CLOCK_TICK_NS
    return just_written or any(os.path.lexists(entry.path + sidecar) for sidecar in SIDECARS)


def capture(path: str, copy: Path) -> Literal["captured", "damaged", "busy"]:
    """Write every committed row to `copy`.

    Even a read-only connection makes or rewrites sidecars. So a database at rest is recovered in a private
    copy, and only one that is being written, whose sidecars are its writer's, is opened for an online backup.
    """
    for attempt in range(1, ATTEMPTS + 1):
        try:
            if _copy_at_rest(path, copy):
                if not any(os.path.exists(f"{copy}{sidecar}") for sidecar in SIDECARS):
                    return "captured"
                with closing(sqlite3.connect(copy)) as private:
                    private.execute("PRAGMA wal_checkpoint(TRUNCATE)")
            elif os.path.exists(path + "-wal") or attempt == ATTEMPTS:
                _back_up(path, copy)
            else:
                continue
            return "captured" if _sound(copy) else "damaged"
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE):
                raise OSError(errno.ENOSPC, str(error)) from error
        except sqlite3.DatabaseError:
            return "damaged"
    return "busy"


def _clear(copy: Path) -> None:
    for suffix in ("", *SIDECARS):
        Path(f"{copy}{suffix}").unlink(missing_ok=True)


def _copy_at_rest(path: str, copy: Path) -> bool:
    _clear(copy)
    before = [look(path + part) for part in PARTS]
    time.sleep(CLOCK_TICK_NS / 1e9)  # from here on, any write changes a stamp
    for part in PARTS:
        if before != [look(path + part) for part in PARTS]:
            return False
        with suppress(FileNotFoundError):
            shutil.copyfile(path + part, f"{copy}{part}")
    return copy.exists() and before == [look(path + part) for part in PARTS]


def _back_up(path: str, copy: Path) -> None:
    _clear(copy)
    with (
        closing(sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True, timeout=2)) as source,
        closing(sqlite3.connect(copy)) as target,
    ):
        # Take the read lock here, where waiting has a limit: backup() would wait for ever.
        source.execute("BEGIN")
        source.execute("PRAGMA schema_version").fetchall()
        target.execute("PRAGMA synchronous = OFF")
        source.backup(target)


def _sound(copy: Path) -> bool:
    with closing(sqlite3.connect(f"{copy.as_uri()}?mode=ro&immutable=1", uri=True)) as database:
        try:
            return database.execute("PRAGMA quick_check(1)").fetchall() == [("ok",)]
        except sqlite3.OperationalError:
            return True  # a function or collation that this SQLite lacks is no damage
