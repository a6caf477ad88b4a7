"""What a plan is made of, and the operations on files.

An operation is frozen data. It says what it changes, how to do that, and what must hold afterwards. The stages do the
rest for every kind alike: show, digest, snapshot, journal and undo.
"""

import hashlib
import os
import sqlite3
import stat
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Literal, NamedTuple

from runbook_lib import snapshot
from runbook_lib.actions.merging import last_section
from runbook_lib.errors import RunbookError
from runbook_lib.files import (
    bytes_in,
    children,
    discard_partial,
    exchange,
    is_readable,
    own_like,
    sha256_of,
    sync,
    write_atomically,
)
from runbook_lib.gate.reasons import Model, Reason, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import AgentMemory, Execution, Record, Target
from runbook_lib.openclaw.archives import open_archive, unpacked_database
from runbook_lib.openclaw.config import BOOKKEEPING
from runbook_lib.openclaw.config_text import digest_at
from runbook_lib.openclaw.databases import is_damaged, read_only
from runbook_lib.openclaw.host import open_for_writing
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.trial import install_with
from runbook_lib.openclaw.trust import Provenance, forget_provenance, keep_untrusted, untrusted_files
from runbook_lib.snapshot.database import SIDECARS
from runbook_lib.snapshot.tree import give_name

ABSENT = "absent"  # in place of a file's hash
_MARK = 12  # digits of a hash in a spare name

CHANGED_MEANWHILE = reason(
    "changed_after_approval",
    "This file changed after the approval, so it was left as it is.",
    "Open a new incident, whose plan starts from what the file holds now.",
)
KEPT_BESIDE = reason(
    "written_meanwhile",
    "Another program wrote here during the action. What it wrote is kept beside the original, under a new name.",
    "Look at it, move over what you need, then delete it.",
    unit="files",
)
NOT_WRITTEN = reason("note_not_repaired", "This file is as it was before the repair.", "Open a new incident.")
NOT_IN_FORCE = reason(
    "config_not_as_planned",
    "The config does not hold the approved settings. OpenClaw may have put its own copy back.",
    "`runbook check` shows how it stands. Open a new incident.",
)
SETTING_NOT_IN_FORCE = reason(
    "setting_not_in_force",
    "The config, with its included files merged, does not hold these settings as they were asked for.",
    "Something has changed it since. Open a new incident.",
    unit="settings",
)
NAME_TAKEN = reason(
    "undo_incomplete",
    "A note cannot get its old name back, because another file has that name now.",
    "Move that one aside, then run the same command again.",
)
NOT_SAVED = reason("decisions_not_saved", "A decision is not in memory.", "Add it, then `runbook resume {id}`.")
NOT_REPLACED = reason(
    "database_not_replaced",
    "This database is damaged again, or its copy is gone.",
    "Check the disk, then open a new incident.",
)


@dataclass(frozen=True)
class Job:
    """An action that has started, as its operations see it."""

    case: Case
    record: Record
    install: Install

    @property
    def execution(self) -> Execution:
        assert self.record.execution
        return self.record.execution

    @cached_property
    def snapshot(self) -> snapshot.Snapshot:
        return self.case.open_snapshot(self.record.relies_on)

    def staged(self, digest: str) -> bytes:
        if digest_of(path := self.case.staged / digest) != digest:
            raise self.stuck("staged_file_damaged", "The approved contents of a file are no longer where we kept them.")
        return path.read_bytes()

    def stuck(self, code: str, why: str) -> RunbookError:
        return RunbookError(code, why, f"Go back with `runbook undo {self.case.id} --yes`, and open a new incident.")


class Outcome(NamedTuple):
    deviations: Sequence[Reason] = ()  # where the disk differs from the plan; any one fails the verification
    remarks: Sequence[Reason] = ()
    removed_files: dict[str, int] = {}  # by the role of each target


class Edit(NamedTuple):
    """A note's text on either side of an operation. Undo takes back their difference, and keeps later lines."""

    path: str
    before: bytes
    after: bytes


class Operation(Model):
    kind: ClassVar[str]  # its name in the record and in the journal
    words: ClassVar[str]  # what it does, for anyone to read

    @abstractmethod
    def targets(self) -> list[Target]:
        """Every path that it may change."""

    @abstractmethod
    def apply(self, job: Job) -> Outcome | None:
        """After a kill it is called again."""

    def approved(self) -> dict[str, object]:
        """What an approval of it is bound to."""
        return self.model_dump()

    def unmet(self, job: Job) -> list[Reason]:
        """What should hold afterwards, and does not hold now."""
        return []

    def exposed(self, job: Job) -> list[Reason]:
        """What it should have removed, and a turn would send to a provider. It is asked before and after the turns."""
        return []

    def took_effect(self, job: Job) -> bool:
        """After it was cut short: may it have changed anything?"""
        return True

    def recover(self, job: Job) -> list[Reason]:
        """After it was cut short, before anything else is done. Returns remarks."""
        return []

    def leaves(self, staged: Path) -> dict[Path, bytes | None]:
        """The files that it gives other bytes or removes. It is asked just before the action."""
        return {}

    def memory_afterwards(self) -> Sequence[AgentMemory]:
        """If it replaces the agents themselves: the notes that each must have."""
        return ()

    def leaves_untrusted(self) -> Iterable[str]:
        """The files that it brings along with OpenClaw's distrust of them."""
        return ()

    def leaves_to_others(self, job: Job, paths: Iterable[str]) -> Iterable[str]:
        """Of these paths inside its targets, those that it never changes. Undo takes them for later work."""
        return ()

    def edit(self, job: Job) -> Edit | None:
        """For a change to the text of a note."""
        return None


class SelfReverting(Operation):
    """Undo asks it to go back, instead of restoring its targets from the snapshot. Redo applies it again."""

    @abstractmethod
    def take_back(self, job: Job) -> None:
        """After a kill it is called again."""


class _FileChange(Operation):
    path: str  # a link stays a link, and the file behind it changes
    role: str
    layer: Layer
    before: str  # the hash that was approved

    @property
    def real(self) -> Path:
        return Path(os.path.realpath(self.path))

    def changed_meanwhile(self, job: Job) -> bool:
        planned = job.record.plan.paths if job.record.plan else ()
        return digest_of(self.real) != self.before or str(self.real) not in planned

    def left_as_it_is(self, job: Job) -> Outcome | None:
        """After a kill, the change may be our own, with later lines added to it."""
        was_cut_short = any(step.name.startswith(self.kind) and not step.finished_at for step in job.execution.journal)
        if was_cut_short and self.took_effect(job):
            return None
        return Outcome([CHANGED_MEANWHILE.about(self.role, self.path)])


class Write(_FileChange):
    kind = "write"
    words = "Write the approved text"

    after: str
    origin: str | None = None

    def targets(self) -> list[Target]:
        return file_targets(self.real, self.role, self.layer, "overwrite", self.origin)

    def apply(self, job: Job) -> Outcome | None:
        if digest_of(self.real) == self.after:
            return None
        if self.changed_meanwhile(job):
            return self.left_as_it_is(job)
        return Outcome(remarks=replace_watched(self.real, job.staged(self.after), self.before, job.case.id))

    def unmet(self, job: Job) -> list[Reason]:
        return [NOT_WRITTEN.about(self.role, self.path)] if digest_of(self.real) == self.before else []

    def took_effect(self, job: Job) -> bool:
        """Someone may have added to the file since, whether or not we had written it."""
        now, edit = bytes_in(self.real), self.edit(job)
        if not edit:
            return digest_of(self.real) == self.after
        ours, theirs = set(edit.after.splitlines()), set(edit.before.splitlines())
        lines = set(now.splitlines())
        return self.real.exists() and ours - theirs <= lines and lines.isdisjoint(theirs - ours)

    def leaves(self, staged: Path) -> dict[Path, bytes | None]:
        return {Path(self.path): (staged / self.after).read_bytes()}

    def edit(self, job: Job) -> Edit | None:
        if self.layer is not Layer.WORKSPACE:
            return None
        before = b"" if self.before == ABSENT else snapshot.read_file(job.snapshot, str(self.real))
        return Edit(str(self.real), before, job.staged(self.after))


class ExpectedSetting(Model):
    key: tuple[str, ...]
    digest: str | None  # of its value; None: it must have none


class WriteConfig(Write):
    kind = "write_config"
    words = "Write the approved config"

    settings: tuple[ExpectedSetting, ...] = ()  # from the request, and not from the text that is written

    def unmet(self, job: Job) -> list[Reason]:
        written = job.install.config.written
        if keys := [".".join(one.key) for one in self.settings if digest_at(written, one.key) != one.digest]:
            return [SETTING_NOT_IN_FORCE.listing(keys, self.role)]
        # OpenClaw stamps a config and adds defaults to it, so the bytes may differ by now.
        intended = install_with(job.install, {Path(self.path): job.staged(self.after)}).config.data
        settings = {key: value for key, value in intended.items() if key not in BOOKKEEPING}
        holds = digest_of(self.real) != self.before and _holds(job.install.config.data, settings)
        return [] if holds else [NOT_IN_FORCE]


class Remove(_FileChange):
    kind = "remove"
    words = "Remove a file"

    def targets(self) -> list[Target]:
        return [Target(role=self.role, layer=self.layer, path=str(self.real), effect="delete")]

    def apply(self, job: Job) -> Outcome | None:
        if not self.real.exists():
            return None
        if self.changed_meanwhile(job):
            return self.left_as_it_is(job)
        return Outcome(remarks=replace_watched(self.real, None, self.before, job.case.id))

    def unmet(self, job: Job) -> list[Reason]:
        return [NOT_WRITTEN.about(self.role, self.path)] if digest_of(self.real) == self.before else []

    def took_effect(self, job: Job) -> bool:
        edit = self.edit(job)
        if edit and digest_of(self.real) != self.before:
            old = {line for line in edit.before.splitlines() if line.strip() and not line.startswith(b"#")}
            return old.isdisjoint(bytes_in(self.real).splitlines())
        return not self.real.exists()

    def edit(self, job: Job) -> Edit | None:
        """The agent may begin a new note under the same name."""
        if self.layer is not Layer.WORKSPACE:
            return None
        return Edit(str(self.real), snapshot.read_file(job.snapshot, str(self.real)), b"")

    def leaves(self, staged: Path) -> dict[Path, bytes | None]:
        return {Path(self.path): None}


class Append(Operation):
    """One appending write, because replacing the file could drop what a running agent adds meanwhile."""

    kind = "append"
    words = "Add lines to a note"

    path: str
    role: str
    text: str
    heading: str = ""  # for the lines, where another section would otherwise claim them

    def targets(self) -> list[Target]:
        return file_targets(Path(self.path), self.role, Layer.WORKSPACE, "modify", "operator")

    def apply(self, job: Job) -> None:
        if addition := self._addition(bytes_in(path := Path(self.path))):
            make_folders(path.parent)
            is_new = not path.exists()
            with path.open("ab", buffering=0) as stream:
                stream.write(addition)
            sync(path)
            if is_new:
                own_like(path, path.parent.stat())

    def unmet(self, job: Job) -> list[Reason]:
        return [NOT_SAVED.about(self.role, self.path)] if self._lacking(bytes_in(Path(self.path))) else []

    def took_effect(self, job: Job) -> bool:
        return not self.unmet(job)

    def edit(self, job: Job) -> Edit:
        before = snapshot.read_file(job.snapshot, self.path) if self.path in job.snapshot.entries else b""
        return Edit(self.path, before, self.added_to(before))

    def added_to(self, text: bytes) -> bytes:
        return text + self._addition(text)

    def _addition(self, text: bytes) -> bytes:
        if not (lines := self._lacking(text)):
            return b""
        if self.heading and last_section(text.decode(errors="replace")) not in ("", self.heading):
            lines = f"\n{self.heading}\n".encode() + lines
        return _line_end(text) + lines

    def _lacking(self, text: bytes) -> bytes:
        present = set(text.splitlines())
        return b"".join(line + b"\n" for line in self.text.encode().splitlines() if line not in present)


class Move(SelfReverting):
    """A renamed note is the same file, so whatever is written to it goes along, there and back."""

    kind = "move"
    words = "Rename a note"

    path: str
    to: str
    role: str

    def targets(self) -> list[Target]:
        old = Target(role=self.role, layer=Layer.WORKSPACE, path=self.path, effect="modify")
        return [old, *file_targets(Path(self.to), f"{self.role[:-1]}, renamed>", Layer.WORKSPACE, "modify", None)]

    def apply(self, job: Job) -> Outcome | None:
        if _rename(Path(self.path), Path(self.to)):
            return None
        return Outcome([CHANGED_MEANWHILE.about(self.role, self.to)])

    def take_back(self, job: Job) -> None:
        if not _rename(Path(self.to), Path(self.path)):
            raise job.case.error(NAME_TAKEN.about(self.role, self.path))

    def unmet(self, job: Job) -> list[Reason]:
        return [] if _is_named(Path(self.to)) else [NOT_WRITTEN.about(self.role, self.path)]

    def took_effect(self, job: Job) -> bool:
        return not self.unmet(job)

    def leaves(self, staged: Path) -> dict[Path, bytes | None]:
        return {Path(self.path): None, Path(self.to): bytes_in(Path(self.path))}


class Trust(SelfReverting):
    kind = "trust"
    words = "Remove OpenClaw's record that it distrusts a file"

    path: str
    role: str
    shown: str  # the hash of the text that the approver saw
    stored: dict[str, Any]  # the record

    def targets(self) -> list[Target]:
        return [Target(role=self.role, layer=Layer.WORKSPACE, path=self.path, effect="modify")]

    def apply(self, job: Job) -> Outcome | None:
        if digest_of(Path(self.path)) != self.shown:
            return Outcome([CHANGED_MEANWHILE.about(self.role, self.path)])
        forget_provenance(job.install, Provenance(Path(self.path), self.stored))
        return None

    def take_back(self, job: Job) -> None:
        keep_untrusted(job.install, [Provenance(Path(self.path), self.stored)])

    def unmet(self, job: Job) -> list[Reason]:
        still = self.path in map(os.path.realpath, untrusted_files(job.install))
        return [NOT_WRITTEN.about(self.role, self.path)] if still else []


class SetAside(Operation):
    """Into a folder of its own, where the sidecars keep their names and OpenClaw does not open it."""

    kind = "set_aside"
    words = "Move a damaged database away"

    path: str
    role: str
    folder: str

    def targets(self) -> list[Target]:
        return [
            Target(role=self.role, layer=Layer.STATE, path=self.path, effect="delete"),
            Target(role=f"{self.role[:-1]}, set aside>", layer=Layer.STATE, path=self.folder, effect="create"),
        ]

    def apply(self, job: Job) -> None:
        make_folders(folder := Path(self.folder))
        # The database goes last: a WAL left without it would be replayed into its successor.
        for part in (Path(self.path + suffix) for suffix in (*SIDECARS, "")):
            if part.exists() and not (folder / os.path.basename(self.path)).exists():
                part.rename(folder / part.name)

    def unmet(self, job: Job) -> list[Reason]:
        return [NOT_REPLACED.about(self.role, self.path)] if is_damaged(Path(self.path)) else []

    def took_effect(self, job: Job) -> bool:
        return os.path.exists(self.folder)


class RestoreDatabase(Operation):
    kind = "restore_database"
    words = "Put a sound copy of a database back"

    path: str
    role: str
    archive: str
    sha256: str

    def targets(self) -> list[Target]:
        return [Target(role=self.role, layer=Layer.STATE, path=self.path, effect="overwrite", origin="snapshot")]

    def apply(self, job: Job) -> None:
        taken = open_archive(Path(self.archive))
        if not (entry := taken.entry(self.path)) or entry.sha256 != self.sha256:
            raise job.stuck("copy_changed", "The snapshot no longer holds the copy that was approved.")
        with unpacked_database(taken, self.path) as unpacked:
            whole = unpacked.with_name("whole")
            with read_only(unpacked) as source, closing(sqlite3.connect(whole)) as destination:
                source.backup(destination)
            snapshot.remove(self.path + suffix for suffix in SIDECARS)
            with whole.open("rb") as contents:
                replace_file(Path(self.path), contents)

    def unmet(self, job: Job) -> list[Reason]:
        return [] if os.path.exists(self.path) else [NOT_REPLACED.about(self.role, self.path)]


def digest_of(path: Path) -> str:
    if is_readable(path):
        return sha256_of(path)
    return "unreadable" if os.path.exists(path) else ABSENT


def file_targets(
    path: Path, role: str, layer: Layer, effect: Literal["overwrite", "modify"], origin: str | None
) -> list[Target]:
    """The file, after the outermost folder that has to be made for it."""
    made = [folder for folder in path.parents if not os.path.lexists(folder)][-1:]
    folders = [Target(role="<new folder>", layer=layer, path=str(folder), effect="create") for folder in made]
    fate = effect if os.path.lexists(path) else "create"
    return [*folders, Target(role=role, layer=layer, path=str(path), effect=fate, origin=origin)]


def make_folders(folder: Path) -> None:
    for missing in reversed([above for above in (folder, *folder.parents) if not above.exists()]):
        missing.mkdir(mode=0o700)
        own_like(missing, missing.parent.stat())


def replace_file(path: Path, data: bytes | BinaryIO, *, like: Path | None = None) -> None:
    """Keeps the mode and the owner, or takes those of the file `like`."""
    make_folders(path.parent)
    exists = (like := like or path).exists()
    status = (like if exists else path.parent).stat()
    write_atomically(path, data, mode=stat.S_IMODE(status.st_mode) if exists else 0o600, alone=True)
    own_like(path, status)


def replace_watched(path: Path, data: bytes | None, expected: str, incident: str) -> list[Reason]:
    """Replace or remove a file that should have the hash `expected`. A write at this very moment is not lost.

    The old file gets a spare name, and goes only if it is as expected and nobody can write to it any more.
    That name says which contents may go, so the same is decided after a kill.
    """
    hashes = expected[:_MARK], hashlib.sha256(data or b"").hexdigest()[:_MARK]
    spare = path.with_name(f".{path.name}.{incident}.{'-'.join(hashes)}")
    if data is None:
        with suppress(FileNotFoundError):
            path.rename(spare)
    else:
        replace_file(spare, data, like=path)
        try:
            give_name(spare, path)
        except FileExistsError:
            exchange(spare, path)
        sync(path.parent)
    return _settle(spare, incident) if spare.exists() else []


def clear_after_kill(targets: Iterable[Target], incident: str) -> list[Reason]:
    """What a write that was cut short has left beside these. Returns remarks."""
    remarks = []
    for folder in sorted({os.path.dirname(target.path) for target in targets}):
        discard_partial(folder)
        for path in children(Path(folder)):
            if path.name.startswith(".") and path.name.rpartition(".")[0].endswith(f".{incident}"):
                remarks += _settle(path, incident)
    return remarks


def _settle(spare: Path, incident: str) -> list[Reason]:
    name, _, hashes = spare.name[1:].rpartition(f".{incident}.")
    path = spare.with_name(name)
    is_second_name = path.exists() and spare.samefile(path)
    if is_second_name or (not open_for_writing([str(spare)]) and digest_of(spare)[:_MARK] in hashes.split("-")):
        spare.unlink()
        return []
    return [KEPT_BESIDE.listing([keep_beside(str(spare), str(path), incident)])]


def keep_beside(newcomer: str, original: str, incident: str) -> str:
    """Rename what someone else has written, to a free name beside the original."""
    name, number = beside(original, incident), 1
    while os.path.lexists(name):
        number += 1
        name = f"{beside(original, incident)}-{number}"
    os.rename(newcomer, name)
    return name


def beside(original: str, incident: str) -> str:
    return f"{original}.written-during-{incident}"


def kept_beside(originals: Iterable[str], incident: str) -> list[str]:
    marks = tuple(beside(path, incident) for path in originals)
    near = (path for folder in sorted(set(map(os.path.dirname, marks))) for path in children(Path(folder)))
    return [str(path) for path in near if str(path).startswith(marks)]


def files_changing(paths: list[str]) -> RunbookError:
    return RunbookError(
        "files_changing",
        "Files keep changing, so no snapshot holds them as they are. Nothing was removed.",
        "Stop whatever writes to them, then run the same command again.",
        detail="\n".join(paths),
    )


def _rename(path: Path, to: Path) -> bool:
    """Whether it has the new name afterwards. Nothing is replaced."""
    if _is_named(path) and not _is_named(to):
        make_folders(to.parent)
        path.rename(to)
    return not _is_named(path)


def _is_named(path: Path) -> bool:
    """Letter for letter, also where the disk ignores case."""
    return path in children(path.parent)


def _line_end(text: bytes) -> bytes:
    return b"" if text[-1:] in (b"", b"\n") else b"\n"


def _holds(actual: object, wanted: object) -> bool:
    if isinstance(actual, dict) and isinstance(wanted, dict):
        return all(_holds(actual.get(key), value) for key, value in wanted.items())
    return actual == wanted
