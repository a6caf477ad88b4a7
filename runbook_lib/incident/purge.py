"""After `forget` or `wipe`: finds the runbook's own copies of what went, and removes them. This cannot be undone."""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from runbook_lib import snapshot
from runbook_lib.errors import GateClosed, UsageError
from runbook_lib.files import PARTIAL, bytes_in, children, remove_tree, write_atomically
from runbook_lib.gate.needle import Needle
from runbook_lib.gate.vocabulary import VERIFIED
from runbook_lib.incident import retention
from runbook_lib.incident.case import Case
from runbook_lib.incident.record import Record
from runbook_lib.incident.store import Store, readable_records
from runbook_lib.openclaw.erasing import blotted
from runbook_lib.openclaw.gateway import writers
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.snapshot_paths import WHOLE_INSTALL, whole_install
from runbook_lib.openclaw.traces import files_below, remaining, repositories_with, trace_of, traces_in
from runbook_lib.paths import ancestors, outermost, owners, real
from runbook_lib.places import clear_scratch, runbook_home, scratch_folder, snapshot_folder
from runbook_lib.progress import progress_bar
from runbook_lib.snapshot.database import SIDECARS
from runbook_lib.snapshot.model import Meter
from runbook_lib.snapshot.reader import contents_of, holder, reading

_GIT_OBJECTS = "/.git/objects/"


@dataclass
class Purge:
    snapshots: list[retention.Stored] = field(default_factory=list)
    others: list[Path] = field(default_factory=list)  # OpenClaw's archives that we made, and databases set aside
    last_copies: list[retention.LastCopy] = field(default_factory=list)  # of earlier lines of notes
    incidents: list[str] = field(default_factory=list)  # whose phrases, diffs and file contents go
    left_out: list[str] = field(default_factory=list)  # of the new snapshot, because they still hold the phrase
    not_purged: dict[Path, str] = field(default_factory=dict)  # snapshots that hold it or may, and why they stay


def plan_purge(case: Case, install: Install) -> Purge:
    """Changes nothing."""
    record = case.read()
    needle = _checked(case, record, install)
    purge = Purge()
    if needle:
        repositories = [str(real(folder / ".git")) for folder in repositories_with(install, needle)]
        holding = [*(one.path for one in traces_in(install, needle) if not one.may_be_chance), *repositories]
        purge.left_out = list(owners(holding, whole_install(install)))
    holds = _finder(needle, purge.left_out) if needle else _held_before_wipe(record)
    ours = [one for one in readable_records() if one.state_folder == record.state_folder]
    # Without its texts an incident cannot be undone, so its snapshots go with them.
    quoting = {one.incident for one in ours if one.incident == case.id or _quotes(one, needle, record)}
    theirs = {real(archive) for one in ours if one.incident in quoting for archive in one.archives}
    places = [os.path.realpath(path) for path in (install.state, *install.workspaces)]
    everything = _all_snapshots(record)
    with progress_bar("Searching snapshots"):
        for stored in everything:
            archive = stored.summary.archive
            try:
                taken = None if archive in theirs else snapshot.load(archive)
                if taken and not holds(taken):
                    continue
                if not taken or owners(taken.entries, places):
                    purge.snapshots.append(stored)
                else:
                    purge.not_purged[archive] = "it is of another install; forget and purge there too"
            except snapshot.SnapshotError:
                purge.not_purged[archive] = "it cannot be read; delete it yourself if it is of this install"
    for archive in {Path(archive) for one in ours for archive in one.archives if not Path(archive).parent.is_dir()}:
        purge.not_purged[archive] = "its folder is not there; if that is another disk, delete it yourself"
    doomed = {stored.summary.archive for stored in purge.snapshots}
    losing = {one.incident for one in ours if doomed.intersection(map(real, _needed_archives(one)))}
    kept = [one.summary.archive for one in everything if one.summary.archive not in doomed]
    purge.last_copies = retention.last_copies(doomed, kept)
    purge.incidents = sorted(quoting | losing)
    purge.others = sorted({path for one in ours for path in _other_copies(one, needle, record)})
    return purge


def carry_out(case: Case, install: Install, purge: Purge) -> snapshot.Snapshot:
    """Returns the new snapshot. The phrase goes from this incident last, so that a purge cut short can be repeated."""
    record = case.read()
    roots = list(_without(whole_install(install), purge.left_out))
    label = "clean" if purge.left_out else WHOLE_INSTALL
    with progress_bar("Snapshot") as progress:
        folder = snapshot_folder(record.request.backup_dir)
        clean = snapshot.create(roots, folder, label=label, live=bool(writers(install)), progress=progress)
    clean.require_complete()
    for stored in purge.snapshots:
        snapshot.delete(stored.summary.archive)
    for path in purge.others:
        remove_tree(path)
    clear_scratch()
    for store in (Store(incident) for incident in purge.incidents if incident != case.id):
        remove_tree(store.staged)
        store.forget_request()
    remove_tree(case.staged)
    needle = Needle(record.request.phrase) if record.request.phrase else None
    own = os.path.realpath(case.folder / "record.json")
    if needle:
        _blot(needle, (path for path in _our_files(record) if path != own))
    if record.plan and record.execution and not purge.not_purged:  # the report must no longer say that we keep it
        stays, remarks = (
            tuple(one for one in said if one.code != "runbook_keeps_copies")
            for said in (record.plan.survivors, record.execution.remarks)
        )
        case.write(plan=case.read().planned.but(survivors=stays), execution=record.execution.but(remarks=remarks))
    case.forget_request()
    if needle:
        _blot(needle, [own])
    return clean


def _checked(case: Case, record: Record, install: Install) -> Needle | None:
    """The phrase, or None after a wipe. It raises unless the copies are all that is left."""
    action, state = record.diagnosis and record.diagnosis.action, case.assess().state
    if action not in ("forget", "wipe"):
        message = "Only a `forget` or a `wipe` can be purged."
        raise UsageError("nothing_to_purge", message, "`runbook snapshot prune` removes old snapshots.")
    if record.forgotten:
        raise UsageError(
            "already_purged",
            "This incident has been purged or pruned, and no longer knows what went.",
            "To search the snapshots for a phrase again, run `runbook forget` and purge that incident.",
        )
    found_nothing = not record.execution and "phrase_not_found" in case.assess().reasons
    if state not in VERIFIED and not found_nothing:
        message = "Until this incident is verified, its snapshots may be needed."
        raise GateClosed(state, message, f"See `runbook status {case.id}`.")
    needle = Needle(record.request.phrase) if record.request.phrase else None
    if needle and remaining(install, needle):
        message = "The phrase is in the install again, so a new snapshot would hold it."
        raise GateClosed(state, message, "Run `runbook forget` again, and purge that incident.")
    if busy := [one for one in readable_records() if one.state_folder == record.state_folder and one.interrupted]:
        message = f"Incident {busy[0].incident} stopped in the middle of a change, and needs its snapshots."
        raise GateClosed(state, message, "Resume or undo it first.")
    return needle


def _all_snapshots(record: Record) -> list[retention.Stored]:
    chosen = retention.stored_snapshots(Path(record.request.backup_dir)) if record.request.backup_dir else []
    return list({one.summary.archive: one for one in (*retention.stored_snapshots(None), *chosen)}.values())


def _finder(needle: Needle, still_holding: Collection[str]) -> Callable[[snapshot.Snapshot], bool]:
    """Most files are the same in every snapshot, and are searched once."""
    known: dict[tuple[str, ...], bool] = {}

    def holds(taken: snapshot.Snapshot) -> bool:
        files = {path: entry for path, entry in taken.entries.items() if entry.kind == "file"}
        # Git packs its objects, so those that the repository no longer has may be the ones with the phrase.
        objects = [path for path in files if _GIT_OBJECTS in path]
        if owners(objects, still_holding) or not all(map(os.path.exists, objects)):
            return True
        # A database is searched with its sidecars. Notes and databases come first, since one find is enough.
        groups = {path: [end for end in ("", *SIDECARS) if path + end in files] for path in files}
        keys: dict[tuple[str, ...], str] = {}
        for path, ends in groups.items():  # in the archive's order
            keys.setdefault(tuple(files[path + end].sha256 for end in ends), path)
        if any(known.get(key) for key in keys) or needle.is_in(os.fsencode("\n".join(files))):
            return True
        for is_likely in (True, False):
            due = {k: p for k, p in keys.items() if k not in known and p.endswith((".md", ".sqlite")) == is_likely}
            members = [holder(taken, files[path + end]) for path in due.values() for end in groups[path]]
            with scratch_folder() as scratch, reading(taken.archive, members) as stream:
                for key, path in due.items():
                    copy = f"{scratch}/copy{Path(path).suffix}"
                    for end in groups[path]:
                        with open(copy + end, "wb") as file:
                            file.writelines(contents_of(holder(taken, files[path + end]), stream, Meter()))
                    known[key] = trace_of(copy, needle) is not None
                    for end in groups[path]:
                        os.unlink(copy + end)
                    if known[key]:
                        return True
        return False

    return holds


def _wiped(record: Record) -> list[str]:
    return [target.path for target in record.planned.targets]


def _held_before_wipe(record: Record) -> Callable[[snapshot.Snapshot], bool]:
    end = (record.undos[-1] if record.undos else record.executed).finished_at
    assert end
    in_git = any(survivor.code == "notes_stay_in_git" for survivor in record.planned.survivors)
    workspace = next(one.workspace for one in record.executed.memory if one.agent == record.request.agent)
    places = [*_wiped(record), *([str(real(Path(workspace, ".git")))] if in_git else [])]
    return lambda taken: taken.created <= end and bool(owners(taken.entries, places))


def _quotes(other: Record, needle: Needle | None, purged: Record) -> bool:
    """After a wipe, any earlier incident that concerned the agent may quote its notes."""
    if needle:
        return any(trace_of(path, needle) for path in files_below([str(Store(other.incident).folder)]))
    concerned = other.plan.agents if other.plan else None
    is_earlier = other.opened_at <= purged.executed.started_at
    return is_earlier and not other.forgotten and (concerned is None or purged.request.agent in concerned)


def _needed_archives(record: Record) -> Iterator[str]:
    yield from (archive for archive, _ in retention.undos_of(record))
    if not record.execution:
        yield from record.archives


def _other_copies(other: Record, needle: Needle | None, purged: Record) -> Iterator[Path]:
    """Neither can be decoded in full, so all from before the erasure go."""
    if other.opened_at > (purged.execution.started_at if purged.execution else purged.opened_at):
        return
    if other.request.openclaw_backup == "create" and other.backup and other.backup.official_archive:
        yield from filter(Path.exists, [Path(other.backup.official_archive)])
    for target in other.plan.targets if other.plan and other.execution else ():
        if target.role.endswith(", set aside>") and os.path.isdir(target.path):
            beside_wiped = not needle and os.path.dirname(target.path) in map(os.path.dirname, _wiped(purged))
            if beside_wiped or (needle and any(trace_of(path, needle) for path in files_below([target.path]))):
                yield Path(target.path)


def _without(roots: Iterable[str], left_out: Collection[str]) -> Iterator[str]:
    """The same files, less those. A folder that holds one is given by its other contents."""
    gone = {path + end for path in left_out for end in ("", *SIDECARS)}
    divided = {above for path in left_out for above in ancestors(path)}
    pending = outermost(roots) if left_out else list(roots)
    while pending:
        if (path := pending.pop(0)) in divided:
            pending += map(str, children(Path(path)))
        elif path not in gone:
            yield path


def _our_files(purged: Record) -> Iterator[str]:
    """Records, working notebooks, logs and reports. What an operator typed into any of them may hold the phrase."""
    records = readable_records()
    folders = [runbook_home(), *(Path(record.reports_folder) for record in records)]
    stores = {runbook_home() / "snapshots", *(Path(archive).parent for one in records for archive in one.archives)}
    foreign = [Store(one.incident).folder for one in records if one.state_folder != purged.state_folder]
    files = list(files_below(map(os.path.realpath, folders)))
    # What is left there is clean, or another install needs it as it is.
    spared = owners(files, [str(real(path)) for path in (*stores, *foreign) if real(path) != real(runbook_home())])
    return (path for path in files if path not in spared and not path.endswith(".tar.gz"))


def _blot(needle: Needle, paths: Iterable[str]) -> None:
    for path in map(Path, paths):
        if (new := blotted(old := bytes_in(path), needle)) != old:
            if path.name == PARTIAL:
                path.unlink(missing_ok=True)
            else:
                write_atomically(path, new, mode=path.stat().st_mode & 0o777)
