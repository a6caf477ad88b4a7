"""Carries a restore out. All is unpacked, checked and rewritten in a folder of ours before the install is touched."""

import errno
import os
import shutil
from collections.abc import Iterable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from runbook_lib import snapshot
from runbook_lib.actions.finish_upgrade import Upgrade, as_it_stands
from runbook_lib.actions.operations import Job, Operation, Outcome, files_changing, make_folders
from runbook_lib.actions.restore_places import Part
from runbook_lib.files import children, remove_tree, set_owner, write_atomically
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.incident.record import AgentMemory, Target
from runbook_lib.openclaw.archives import open_archive, unpack
from runbook_lib.openclaw.databases import UNREADABLE
from runbook_lib.openclaw.relocation import Rewriter, replace_contents
from runbook_lib.openclaw.trust import Provenance, keep_untrusted, untrusted_files
from runbook_lib.paths import ancestors, outermost, owner_among, owners
from runbook_lib.places import scratch_folder
from runbook_lib.progress import progress_bar
from runbook_lib.snapshot.unpack import Adopter

_BEGUN = "restore-begun"  # among the incident's staged files, from the first change on

PATHS_STAY = reason(
    "database_not_relocated",
    "The archive's copy of this database is damaged. It is back as it was, with the old paths in it.",
    "Open a new incident: `runbook run --layer state`.",
    unit="files",
)
NOT_THERE = reason("part_not_restored", "This part of the install is not in its place.", "Open a new incident.")
TRUST_LOST = reason(
    "distrust_not_restored",
    "OpenClaw did not trust these files when the archive was made, and now it does.",
    "Read them, or go back with `runbook undo {id} --yes`.",
    unit="files",
)


class Restore(Operation):
    """Whatever is keyed by a name in the archive is changed in the unpacked copy."""

    kind = "restore"
    words = "Unpack the archive, give its paths their new values, and put each part in its place"

    archive: str
    digest: str
    parts: tuple[Part, ...]
    changed: tuple[Target, ...]
    spared: tuple[str, ...]  # patterns of files that stand here, that the archive cannot hold, and that stay
    left_out: tuple[str, ...]
    links: dict[str, str]
    texts: dict[str, str]  # the hash of each new text
    files: tuple[str, ...]
    databases: tuple[str, ...]
    moves: dict[str, str]
    keys: dict[str, str]
    memory: tuple[AgentMemory, ...]
    untrusted: tuple[str, ...]  # as the archive has it
    still_untrusted: dict[str, dict[str, Any]]  # this install's records of files that stay

    def targets(self) -> list[Target]:
        return list(self.changed)

    def approved(self) -> dict[str, object]:
        """An agent may be writing to a workspace that stays."""
        return self.model_dump(exclude={"memory"})

    def memory_afterwards(self) -> tuple[AgentMemory, ...]:
        return self.memory

    def leaves_untrusted(self) -> Iterable[str]:
        return (*self.untrusted, *self.still_untrusted)

    def apply(self, job: Job) -> Outcome:
        if (taken := open_archive(Path(self.archive))).digest != self.digest:
            raise job.stuck("archive_changed", "The archive is no longer the one that was approved.")
        like = next(
            place for place in map(Path, (self.parts[0].to, *ancestors(self.parts[0].to), "/")) if place.exists()
        )
        owner = Adopter(*(job.record.owner or (like.stat().st_uid, like.stat().st_gid)))
        with scratch_folder() as folder, progress_bar("Restore") as progress:
            unpacked, image = f"{folder}/unpacked", f"{folder}/image"
            unpack(taken, Path(unpacked), adopt=owner, progress=progress)
            damaged = self._rewrite(job, unpacked, owner)
            self._arrange(unpacked, image, owner)
            self._clear(job, image)
            for top in outermost(part.to for part in self.parts if os.path.lexists(image + part.to)):
                make_folders(Path(top).parent)
                _move_in(image + top, top, owner)
        records = (Provenance(Path(path), stored) for path, stored in self.still_untrusted.items())
        keep_untrusted(job.install.reread(), records)
        os.sync()
        return Outcome([PATHS_STAY.listing(damaged)] if damaged else [])

    def took_effect(self, job: Job) -> bool:
        return (job.case.staged / _BEGUN).exists()

    def unmet(self, job: Job) -> list[Reason]:
        unmet = [NOT_THERE.about(part.role, part.to) for part in self.parts if not os.path.lexists(part.to)]
        distrusted = set(map(os.path.realpath, untrusted_files(job.install)))
        trusted = [path for path in self.leaves_untrusted() if os.path.realpath(path) not in distrusted]
        return [*unmet, TRUST_LOST.listing(trusted)] if trusted else unmet

    def leaves_to_others(self, job: Job, paths: Iterable[str]) -> Iterable[str]:
        """What has come since into a folder that was only made to hold a part."""
        places = [part.to for part in self.parts]
        ours, above = owner_among(places), {folder for place in places for folder in ancestors(place)}
        return [path for path in paths if not ours(path) and path not in above]

    def _rewrite(self, job: Job, unpacked: str, owner: Adopter) -> list[str]:
        """Returns the damaged databases. Each name here is an entry's own, so none leads through a link."""
        rewriter, damaged = Rewriter(self.moves, self.keys), []
        for name in (*self.left_out, *self.links):
            remove_tree(unpacked + name)
        for name, digest in self.texts.items():
            replace_contents(Path(unpacked + name), job.staged(digest))
        for name in self.files:
            rewriter.file(Path(unpacked + name))
        for name in self.databases:
            try:
                rewriter.database(Path(unpacked + name))
            except UNREADABLE as error:
                if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                    raise OSError(errno.ENOSPC, str(error)) from error
                damaged.append(name)
        for name, target in self.links.items():
            os.symlink(target, unpacked + name)
            set_owner(unpacked + name, *owner, follow=False)
        return damaged

    def _arrange(self, unpacked: str, image: str, owner: Adopter) -> None:
        """`image` gets each part under its new full path."""
        os.mkdir(image, 0o700)
        set_owner(image, *owner)
        loose = {part: f"{image}-{number}" for number, part in enumerate(self.parts)}
        for part in sorted(self.parts, key=lambda part: part.source or "", reverse=True):
            if part.source and os.path.lexists(unpacked + part.source):
                os.rename(unpacked + part.source, loose[part])
        for part in sorted(self.parts, key=lambda part: part.to):
            for folder in sorted(ancestors(part.to)):
                if os.path.lexists(image + folder) and not _is_folder(image + folder):
                    os.unlink(image + folder)
            make_folders(Path(image + part.to).parent)
            remove_tree(image + part.to)
            if os.path.lexists(loose[part]):
                os.rename(loose[part], image + part.to)
            elif not _is_folder(part.to):
                make_folders(Path(image + part.to))

    def _clear(self, job: Job, image: str) -> None:
        """Remove what stands there, and only what a snapshot holds. A part's own folder stays: it may be mounted."""
        case, places = job.case, [part.to for part in self.parts]
        # After a kill, the stage has just taken a snapshot of what that left.
        saved = snapshot.load(Path(job.record.archives[-1])) if self.took_effect(job) else job.snapshot
        changes = snapshot.changes(saved, places)
        if unsaved := [*changes.added, *changes.modified]:
            raise files_changing(unsaved)

        def stays(path: str) -> bool:
            is_own_folder = path in places and _is_folder(path)
            if not is_own_folder and not any(fnmatch(path, pattern) for pattern in self.spared):
                return False
            return all(_is_folder(image + up) or not os.path.lexists(image + up) for up in (path, *ancestors(path)))

        going = [path for path in owners(saved.entries, places) if not stays(path)]
        # Undo leaves notes alone that have come since, unless it knows them for ours.
        notes = (os.path.join(memory.workspace, name) for memory in self.memory for name in memory.files)
        brought = {path: os.lstat(image + path).st_mtime_ns for path in _in_image(notes, image)}
        effects = case.read().side_effects
        case.write(side_effects=effects.but(written=effects.written | brought))
        case.staged.mkdir(mode=0o700, exist_ok=True)
        write_atomically(case.staged / _BEGUN, b"")
        snapshot.remove(going)


class UpgradeRestored(Upgrade):
    """What it starts from is there only once the restore is done, whose targets hold all that it changes."""

    kind = "upgrade_restored"

    def apply(self, job: Job) -> Outcome:
        return as_it_stands(job.install, ()).apply(job)

    def leaves_to_others(self, job: Job, paths: Iterable[str]) -> Iterable[str]:
        return ()


def _in_image(paths: Iterable[str], image: str) -> list[str]:
    return [path for path in paths if os.path.realpath(image + path) == image + path and os.path.isfile(image + path)]


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)


def _move_in(source: str, destination: str, owner: Adopter) -> None:
    """Folders that are there already are filled."""
    if not (_is_folder(source) and _is_folder(destination)):
        try:
            os.rename(source, destination)
            return
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
        if _is_folder(source):
            os.mkdir(destination, 0o700)
        else:
            shutil.copy2(source, destination, follow_symlinks=False)
        set_owner(destination, *owner, follow=False)
    if _is_folder(source):
        status = os.stat(source)
        os.chmod(destination, status.st_mode)
        for child in children(Path(source)):
            _move_in(str(child), os.path.join(destination, child.name), owner)
        os.utime(destination, ns=(status.st_atime_ns, status.st_mtime_ns))
