"""From an archive to the disk: into an empty folder, or back to where the files came from."""

import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from runbook_lib.errors import UsageError
from runbook_lib.files import PARTIAL, set_owner
from runbook_lib.paths import ancestors, anchor, owner_among, parent_of
from runbook_lib.snapshot import workers
from runbook_lib.snapshot.archive import read_head
from runbook_lib.snapshot.model import Entry, Meter, Progress, Snapshot, require_room, writing
from runbook_lib.snapshot.reader import Contents, check, contents_of, holder, read_all, reading
from runbook_lib.snapshot.tree import Keys, as_archived, borrowed_keys, give_name, look, remove, same_contents, scan


class Adopter(NamedTuple):
    """Makes another machine's entries this user's. Nodes and set-id bits are left out, and folders can be written."""

    uid: int
    gid: int

    def __call__(self, entry: Entry) -> Entry | None:
        if entry.kind not in ("file", "dir", "symlink"):
            return None
        mode = entry.mode & 0o777 | (0o700 if entry.kind == "dir" else 0)
        return Entry._make((*entry[:2], mode, self.uid, self.gid, *entry[5:]))


def restore(
    archive: Path, destination: Path, *, adopt: Adopter | None = None, progress: Progress | None = None
) -> Snapshot:
    """Unpack below an empty or new folder, checking all that `verify` checks. A failure leaves nothing."""
    head = read_head(archive)
    # A file may leave most of a disk block unused.
    with empty_folder(destination, head.bytes + 4096 * head.files) as top, workers.crew(head.files) as crew:
        return _unpack(archive, top, adopt, crew, Meter(progress, head.bytes))


@contextmanager
def empty_folder(destination: Path, needed: int) -> Iterator[str]:
    """Its real path. After a failure it is as it was."""
    top = os.path.realpath(destination)
    with writing(needed):
        existed = os.path.exists(top)
        if existed and (not os.path.isdir(top) or os.listdir(top)):
            message, next_step = "The destination is not an empty folder.", "Choose a new or empty folder."
            raise UsageError("destination_not_empty", message, next_step, detail=top)
        require_room(Path(top), needed)
        os.makedirs(top, 0o700, exist_ok=existed)
        try:
            yield top
        except BaseException:
            remove(path for path in scan([top]).entries if path != top or not existed)
            raise


def _unpack(archive: Path, top: str, adopt: Adopter | None, crew: Executor, meter: Meter) -> Snapshot:
    # Every folder that is written to is one that mkdir made here, so no write passes through a link.
    made = {""}

    def make_folders(part: list[Entry]) -> None:
        for entry in part:
            folder = entry.path if entry.kind == "dir" else parent_of(entry.path)
            if folder not in made:
                for missing in reversed([folder, *takewhile(lambda above: above not in made, ancestors(folder))]):
                    os.mkdir(top + missing, 0o700)
                    made.add(missing)

    snapshot = read_all(archive, crew, meter, partial(_make_below, top, adopt), make_folders)
    levels: dict[int, list[Entry]] = defaultdict(list)
    for entry in snapshot.entries.values():
        if entry.hard_link:
            os.link(top + entry.hard_link, top + entry.path, follow_symlinks=False)
        elif entry.kind == "dir":
            levels[entry.path.count("/")].append((adopt and adopt(entry)) or entry)
    for _, folders in sorted(levels.items(), reverse=True):  # a folder's own mode may bar the way to those below
        list(crew.map(partial(_settle, top), (folders[n :: workers.COUNT] for n in range(workers.COUNT))))
    return snapshot


def _settle(top: str, folders: list[Entry]) -> None:
    for folder in folders:
        set_attributes(top + folder.path, folder)


def _make_below(top: str, adopt: Adopter | None, entry: Entry, contents: Contents) -> None:
    if entry.kind != "dir" and not entry.hard_link and (wanted := adopt(entry) if adopt else entry):
        make(top + entry.path, wanted, contents)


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
    included, excluded = owner_among(as_archived(snapshot, paths)), owner_among(as_archived(snapshot, exclude))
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
                        give_name(partial, entry.path)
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


CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL
NODES = {"socket": stat.S_IFSOCK, "c": stat.S_IFCHR, "b": stat.S_IFBLK}


def set_attributes(target: str | int, entry: Entry) -> None:
    """The owner goes first, because changing it clears the set-id bits."""
    follow = entry.kind != "symlink"
    set_owner(target, entry.uid, entry.gid, follow=follow)
    if follow or os.chmod in os.supports_follow_symlinks:
        os.chmod(target, entry.mode, follow_symlinks=follow)
    os.utime(target, ns=(entry.mtime_ns, entry.mtime_ns), follow_symlinks=follow)


def make(path: str, member: Entry, contents: Contents) -> bool:
    """Make a file, link or node at a free name. False for a socket or device that the system does not allow."""
    if member.kind == "file":
        descriptor = os.open(path, CREATE, 0o600)
        try:
            for piece in contents:
                while piece:
                    piece = piece[os.write(descriptor, piece) :]
            set_attributes(descriptor, member)
        finally:
            os.close(descriptor)
        return True
    check(contents)
    if member.kind == "symlink":
        os.symlink(member.link, path)
    elif member.kind == "fifo":
        os.mkfifo(path, 0o600)
    else:
        kind, major, minor = (member.device or "socket 0 0").split()
        try:
            os.mknod(path, NODES[kind] | 0o600, os.makedev(int(major), int(minor)))
        except PermissionError:
            return False
    set_attributes(path, member)
    return True
