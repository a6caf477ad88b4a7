"""From members back to where they came from."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from runbook_lib.files import PARTIAL
from runbook_lib.paths import ancestors, anchor, owner_among, parent_of

from .compare import locate, same_contents
from .errors import writing
from .folders import Keys, borrowed_keys, publish, remove
from .model import Entry, Meter, Progress, Snapshot
from .nodes import make, set_attributes
from .reader import contents_of, holder, reading
from .tree import look


def put_back(
    snapshot: Snapshot,
    paths: Iterable[str | Path],
    *,
    exclude: Iterable[str | Path] = (),
    progress: Progress | None = None,
) -> list[str]:
    """Return what is missing at or below `paths` to its place, and list what is not as the snapshot has it.

    Nothing is overwritten. After a kill at any moment, the same call finishes the job.
    """
    included, excluded = owner_among(locate(snapshot, paths)), owner_among(locate(snapshot, exclude))
    chosen = [entry for path, entry in snapshot.entries.items() if included(path) and not excluded(path)]
    with writing(sum(entry.size for entry in chosen)), borrowed_keys() as keys:
        job = _PutBack(snapshot, keys)
        job.fill([entry for entry in chosen if job.prepare(entry)], progress)
        job.settle_folders()
    os.sync()
    return sorted(job.conflicts)


class _PutBack:
    def __init__(self, snapshot: Snapshot, keys: Keys) -> None:
        self.conflicts: set[str] = set()
        self._snapshot = snapshot
        self._keys = keys
        self._usable = {"": True}
        self._to_settle: dict[str, Entry] = {}
        self._partial = "/" + PARTIAL
        self._names: dict[str, list[str]] = defaultdict(list)  # of hard-linked files, by first name
        for entry in snapshot.entries.values():
            if entry.hard_link:
                self._names[entry.hard_link].append(entry.path)

    def prepare(self, entry: Entry) -> bool:
        """Make the entry's folders, and say whether the entry itself has yet to be made."""
        if not self._reach(entry.path if entry.kind == "dir" else parent_of(entry.path), entry):
            self.conflicts.add(entry.path)
        elif entry.kind == "dir":
            self._to_settle[entry.path] = entry
        elif (now := look(entry.path)) is None:
            return True
        elif not same_contents(self._snapshot, entry, now):
            self.conflicts.add(entry.path)
        return False

    def _reach(self, folder: str, content: Entry) -> bool:
        """Whether the folder and all above it are real folders, making those that are missing."""
        if folder not in self._usable:
            for step in sorted({folder, *ancestors(folder)}):
                if step not in self._usable:
                    self._usable[step] = self._usable[parent_of(step)] and self._enter(step, content)
        return self._usable[folder]

    def _enter(self, folder: str, content: Entry) -> bool:
        now = look(folder)
        if now is None:
            archived = self._snapshot.entries.get(folder)
            if archived:
                self._to_settle[folder] = archived
            model = archived or content._replace(kind="dir", mode=0o700)
            partial = self._partial_beside(folder)
            os.mkdir(partial, 0o700)
            set_attributes(partial, model)
            os.rename(partial, folder)
        elif now.kind != "dir":
            return False
        self._keys.unlock(folder, os.X_OK)
        if os.path.lexists(folder + self._partial):
            remove([folder + self._partial])
        return True

    def _partial_beside(self, path: str) -> str:
        self._keys.unlock(parent_of(path))
        return parent_of(path) + self._partial

    def fill(self, missing: list[Entry], progress: Progress | None) -> None:
        missing.sort(key=lambda entry: holder(self._snapshot, entry).offset)
        members = [holder(self._snapshot, entry) for entry in missing]
        meter = Meter(progress, sum(member.size for member in members))
        twins: dict[str, str | None] = {}
        with reading(self._snapshot.archive, members) as stream:
            for entry, member in zip(missing, members, strict=True):
                partial = self._partial_beside(entry.path)
                if member.path in self._names:
                    twin = twins[member.path] = twins.get(member.path) or self._surviving_name(member)
                    with suppress(OSError):  # another disk, say: a copy will do
                        if twin:
                            os.link(twin, entry.path)
                            continue
                try:
                    if make(partial, member, contents_of(member, stream, meter)):
                        publish(partial, entry.path)
                    elif entry.kind == "device":
                        self.conflicts.add(entry.path)
                except BaseException as error:
                    remove([partial])
                    if not isinstance(error, FileExistsError):
                        raise
                    self.conflicts.add(entry.path)
        meter.finish()

    def _surviving_name(self, member: Entry) -> str | None:
        """A name of this hard-linked file that is on disk as it was archived."""
        for name in (member.path, *self._names[member.path]):
            with suppress(PermissionError):
                now = look(name)
                if (
                    now
                    and (now.mode, now.mtime_ns) == (member.mode, member.mtime_ns)
                    and anchor(name) == name
                    and same_contents(self._snapshot, member, now)
                ):
                    return name
        return None

    def settle_folders(self) -> None:
        """Last and deepest first, because writing in a folder needs its mode and changes its time."""
        for folder in sorted(self._to_settle, reverse=True):
            with suppress(PermissionError):  # another user's folder
                set_attributes(folder, self._to_settle[folder])
                self._keys.modes.pop(folder, None)
