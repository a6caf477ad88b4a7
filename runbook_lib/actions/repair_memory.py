"""Changes in the notes what was asked and nothing else: takes wrong lines out, brings lost ones back, or goes back."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from runbook_lib.actions.merging import lost_lines, merged, statements, without
from runbook_lib.actions.new_session import also_in_chats
from runbook_lib.actions.proposal import NOT_TEXT, Proposal, Situation, blocked, last_copies, which_agent
from runbook_lib.actions.save_fact import plan_saving
from runbook_lib.files import bytes_in, is_readable
from runbook_lib.gate.phrase import Phrase
from runbook_lib.gate.reasons import Option, Reason, reason
from runbook_lib.incident.history import Note, as_of, is_memory_name, named_notes, notes_of
from runbook_lib.incident.versions import INDEX_TEXT, Version, distinct
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.memory import MAX_NOTE_BYTES, NOTES_FOLDER, memory_files, read_text, template_lines
from runbook_lib.paths import real
from runbook_lib.snapshot import SnapshotError
from runbook_lib.text import utf8_text

WHICH_FILE = reason(
    "no_file_chosen",
    "The files do not show which note is wrong.",
    "Name it in a new `runbook run --symptom wrong_note --file NAME`, or give --fact or --wrong-fact. "
    "--from FILE puts your own text in its place.",
)
NOT_MEMORY = reason(
    "file_outside_memory",
    "--file names something that is not a memory file of the workspace.",
    "Run again with a Markdown file at the top of the workspace or in its memory folder, such as --file MEMORY.md.",
)
ONE_FILE = reason(
    "own_file_ambiguous", "Your file can replace only one note.", "Run again with --from FILE and one --file NAME."
)
OWN_FILE_UNUSABLE = reason(
    "own_file_unusable",
    "Your file cannot be read, is not UTF-8 text, is larger than 16 MiB, or still holds the wrong fact.",
    "Correct it, then `runbook resume {id}`.",
)
NO_VERSION = reason(
    "no_earlier_version",
    "Git, the snapshots and OpenClaw's own copies hold no fitting version of this note.",
    "In a new `runbook run`, choose one of those listed, or give your own with --file NAME --from FILE. "
    "If the change was meant, add --removed-on-purpose.",
)
NOTHING_TO_RESTORE = reason(
    "nothing_to_restore",
    "Git, the snapshots and OpenClaw's own copies hold nothing that this workspace lacks.",
    "Name a snapshot from elsewhere with `runbook run --from ARCHIVE`, "
    "or start anew with `runbook run --file MEMORY.md --from FILE`.",
)
SAME = reason("nothing_would_change", "Your file is the same as the note.", "Correct it, then `runbook resume {id}`.")
CONFIG_FIRST = reason(
    "workspace_guessed",
    "Without a usable config, where the workspace lies is only a guess.",
    "Mend that first: `runbook run --layer config`.",
)
OTHER_VERSIONS = reason("other_versions", "Other versions are on offer, for a new run with --file and --from.")
INEXACT = reason(
    "note_rebuilt_inexactly",
    "This note is put together from the index, and does not match its recorded hash. Read it afterwards.",
)
LINES_STAY = reason(
    "later_lines_survive",
    "Lines that the earlier version lacks stay, each under its heading. --wrong-fact TEXT drops a wrong one.",
    unit="lines",
)
LINES_GO = reason("lines_dropped", "These lines leave the note. The snapshot keeps them.", unit="lines")
ONLY_NOTES = reason(
    "only_markdown_restored",
    "Only Markdown that git, a snapshot or the index holds comes back. OpenClaw seeds its own files again.",
    "For other files, unpack a snapshot with `runbook snapshot restore`.",
)
TOO_LARGE = reason(
    "note_too_large",
    "This note is larger than 16 MiB.",
    "Edit it yourself, or split it up and run again.",
)
NOT_IN_NOTE = reason(
    "wrong_fact_not_in_note",
    "This note does not hold the wrong fact.",
    "Run again without --file, so that every note is searched.",
)
NO_VERSION_THEN = reason(
    "no_version_then",
    "No version of this note from that time or before is known.",
    "Choose a later one with --from. `runbook history` shows what each holds.",
)
NO_SUCH_VERSION = reason(
    "no_such_version",
    "No note has the version that --from names.",
    "Check its spelling. `runbook history` lists the versions.",
)
AS_IT_WAS = reason(
    "nothing_would_change",
    "As far as their versions show, the notes are as they were then.",
    "`runbook history` shows when they changed.",
)
CHOSEN = reason("version_chosen", "The text comes from this version.")
FACT_ONLY = reason(
    "only_fact_restored",
    "Only the lines that hold the fact come back, since others may have been removed on purpose.",
    "For the rest, run again with --file and --from, and without --fact.",
)
CORRECTED = reason(
    "corrected_lines_stay_out",
    "These earlier lines do not come back, because the note has a line that seems to correct each.",
    "To have one back all the same, run again with --file and --fact.",
    unit="lines",
)
TEMPLATE_GOES = reason("template_lines_dropped", "Lines of OpenClaw's template leave the note.", unit="lines")
BYTES_GO = reason(
    "unreadable_note_replaced",
    "This note is not UTF-8 text, so its lines cannot be listed. All of it goes. The snapshot keeps it.",
    unit="bytes",
)
NOTE_GOES = reason("note_removed", "The last snapshot or commit before that time lacks this note, so it is removed.")
LEFT_AS_THEY_ARE = reason(
    "no_version_so_left", "No version of these notes from that time is known, so they stay as they are.", unit="files"
)

_WHOLE_WORKSPACE = ("workspace_vanished", "workspace_reseeded")
_LOSSES = (*_WHOLE_WORKSPACE, "note_gone", "note_emptied", "note_overwritten", "memory_file_empty")
_VERSIONS_OFFERED = 5
# A version that keeps less than this share of the words that the index last saw is from after the damage.
_WORDS_KEPT = 1 / 3


class _Task(NamedTuple):
    """What is to come back into a note. Wrong lines leave it in any case."""

    note: Note
    everything: bool = False
    fact: bool = False
    required: bool = True  # otherwise it is passed over if nothing can be done


def propose(situation: Situation) -> Proposal:
    request, asked = situation.request, situation.versions.asked_for
    if situation.install.config.problem:
        return blocked(CONFIG_FIRST)
    plan = Proposal()
    named = [note for given in request.files if (note := _named(plan, situation, given))]
    if plan.blockers:
        return plan
    if request.rollback:
        _roll_back(plan, situation, named)
    else:
        tasks = _one_each(_tasks_for(situation, named) if named else _implied_tasks(plan, situation))
        if asked and os.path.isabs(asked):
            _take_own_file(plan, situation, [task.note for task in tasks if task.required], Path(asked))
        else:
            for task in tasks:
                _repair(plan, situation, task)
    if not plan.operations and not plan.blockers:
        return blocked(_why_nothing(situation))
    changed = {target.path for operation in plan.operations for target in operation.targets()}
    spared = {path for finding in situation.findings for path in finding.paths if os.path.realpath(path) in changed}
    plan.losses += last_copies(situation.install, request, but=spared)
    if request.decisions:
        plan_saving(plan, situation)
    also_in_chats(plan, situation)
    return plan


def _agents(situation: Situation) -> list[Agent]:
    return [agent for agent in situation.install.agents if situation.request.agent in (None, agent.id)]


def _why_nothing(situation: Situation) -> Reason:
    if situation.request.rollback:
        return AS_IT_WAS
    if any(fault.code in _WHOLE_WORKSPACE for fault in situation.faults):
        return NOTHING_TO_RESTORE
    present = (Note.at(agent, path) for agent in _agents(situation) for path in memory_files(agent.workspace))
    return WHICH_FILE.about(detail="\n".join(note.name for note in present))


def _named(plan: Proposal, situation: Situation, given: str) -> Note | None:
    faults, fitting = situation.faults, named_notes(_agents(situation), given)
    likely = (
        [note for note in fitting if any(str(note.path) in fault.paths for fault in faults)]
        or [note for note in fitting if any(note.agent.id == fault.agent for fault in faults)]
        or [note for note in fitting if os.path.lexists(note.path)]
        or fitting
    )
    if situation.request.rollback and not os.path.isabs(given):  # some other fault says nothing about this wish
        likely = [note for note in fitting if note.path.exists() or any(situation.versions.of(note.path))] or fitting
    if len({note.path for note in likely}) == 1:
        return likely[0]
    plan.blockers.append(which_agent(note.agent for note in likely) if likely else NOT_MEMORY.about(detail=given))
    return None


def _tasks_for(situation: Situation, notes: list[Note]) -> Iterator[_Task]:
    """To name a note and no phrase is to ask for what it has lost."""
    request = situation.request
    lost = {path for finding in situation.findings if finding.code in _LOSSES for path in finding.paths}
    asked = not request.fact and bool(request.source or not request.wrong_fact)
    for note in notes:
        is_lost = str(note.path) in lost or not bytes_in(note.path).strip()
        yield _Task(note, everything=asked or is_lost, fact=bool(request.fact))


def _implied_tasks(plan: Proposal, situation: Situation) -> Iterator[_Task]:
    request, faults = situation.request, situation.faults
    empty = [finding for finding in situation.findings if finding.code == "memory_file_empty"]
    for agent in _agents(situation):
        for finding in (finding for finding in faults or empty if finding.agent == agent.id):
            for task in _tasks_for(situation, [Note.at(agent, path) for path in finding.paths]):
                yield task._replace(fact=task.fact and finding.code == "fact_lost")
            if finding.code in _WHOLE_WORKSPACE:
                plan.remarks.append(ONLY_NOTES.about(agent.workspace_role))
                yield from (_Task(note, everything=True, required=False) for note in _last_there(situation, agent))
    if request.fact and not any(fault.code == "fact_lost" for fault in faults):
        yield from _tasks_for(situation, _once_holding(situation, Phrase(request.fact)))


def _one_each(tasks: Iterable[_Task]) -> list[_Task]:
    joined: dict[Path, _Task] = {}
    for task in tasks:
        first = joined.setdefault(path := real(task.note.path), task)
        joined[path] = first._replace(everything=first.everything or task.everything, fact=first.fact or task.fact)
    return list(joined.values())


def _last_there(situation: Situation, agent: Agent) -> list[Note]:
    """The Markdown of the last snapshot that holds memory: those from after the loss hold only templates."""
    top, names = str(real(agent.workspace)), []
    for taken in situation.versions.snapshots():
        with suppress(SnapshotError):
            if taken.entry(f"{top}/MEMORY.md") or taken.hashes(f"{top}/{NOTES_FOLDER}"):
                names = [path.removeprefix(f"{top}/") for path in taken.hashes(top)]
                break
    wanted_back = (name for name in (*names, "MEMORY.md", "USER.md") if name != "BOOTSTRAP.md")  # the first-run ritual
    return [Note(agent, name) for name in wanted_back if is_memory_name(name)]


def _once_holding(situation: Situation, fact: Phrase) -> list[Note]:
    """None if a note still has it. The diagnosis has searched git already."""
    agents = _agents(situation)
    notes = notes_of(situation.versions, agents)
    notes += [Note.at(agent, path) for agent in agents for path in sorted(agent.workspace.glob("*.md"))]
    notes = list({note.path: note for note in notes}.values())
    if any(fact.is_in(read_text(note.path) or "") for note in notes):
        return []

    def once_held(note: Note) -> bool:
        versions = (version for version in situation.versions.of(note.path) if version.origin != "git")
        earlier = distinct(versions, but=bytes_in(note.path))
        return any(fact.is_in(data.decode(errors="replace")) for _, data in earlier)

    return list(filter(once_held, notes))


def _take_own_file(plan: Proposal, situation: Situation, notes: list[Note], own: Path) -> None:
    wrong = situation.request.wrong_fact
    data = own.read_bytes() if is_readable(own) and own.stat().st_size <= MAX_NOTE_BYTES else None
    text = None if data is None or b"\0" in data else utf8_text(data)
    if len(notes) != 1:
        plan.blockers.append(ONE_FILE.about(detail="\n".join(f"--file {note.name}" for note in notes)))
    elif data is None or text is None or (wrong and Phrase(wrong).is_in(text)):
        plan.blockers.append(OWN_FILE_UNUSABLE.about(detail=own))
    elif is_readable(notes[0].path) and data == bytes_in(notes[0].path):
        plan.blockers.append(SAME.about(detail=own))
    else:
        _replace(plan, notes[0], Version.holding(data, str(own), 0), data)


def _roll_back(plan: Proposal, situation: Situation, named: list[Note]) -> None:
    request, versions, asked = situation.request, situation.versions, situation.versions.asked_for
    unknown = []
    for note in {real(note.path): note for note in named or notes_of(versions, _agents(situation))}.values():
        if request.at:
            chosen = as_of(versions, note.path, request.at)
        else:
            chosen = versions.named(note.path, asked or "", old_indexes=False)
        if not chosen or (data := chosen.read()) is None:
            if named:
                refusal = (NO_VERSION if asked else NO_VERSION_THEN).about(note.agent.workspace_role, note.path)
                plan.blockers.append(refusal.offering(_on_offer(situation, note)))
            elif note.path.exists():
                unknown.append(str(note.path))
        elif (chosen.exists, data) != (note.path.exists(), bytes_in(note.path)):
            _replace(plan, note, chosen, data)
            _say_which(plan, situation, note, chosen, offer_others=bool(named))
    if unknown and plan.operations:
        plan.survivors.append(LEFT_AS_THEY_ARE.listing(unknown))
    elif unknown:
        plan.blockers.append(NO_SUCH_VERSION.about(detail=asked) if asked else NO_VERSION_THEN.listing(unknown))


def _replace(plan: Proposal, note: Note, version: Version, data: bytes) -> None:
    """Make the note exactly that version."""
    role, present = _next_role(plan), bytes_in(note.path)
    if (text := utf8_text(present)) is None:
        plan.losses.append(BYTES_GO.about(role, note.path, amount=len(present)))
    elif lost := lost_lines(text, utf8_text(data) or ""):
        plan.losses.append(LINES_GO.listing(list(map(str, lost)), role))
    if not version.exists:
        plan.losses.append(NOTE_GOES.about(role, note.path))
    _write(plan, note, data if version.exists else None, version)


def _repair(plan: Proposal, situation: Situation, task: _Task) -> None:
    note, request, role = task.note, situation.request, _next_role(plan)
    wrong, fact = (Phrase(words) if words else None for words in (request.wrong_fact, request.fact))
    if is_readable(note.path) and note.path.stat().st_size > MAX_NOTE_BYTES:
        plan.blockers.append(TOO_LARGE.about(role, note.path))
        return
    if (present := utf8_text(bytes_in(note.path))) is None:
        plan.blockers.append(NOT_TEXT.about(role, note.path))
        return
    draft = _Draft(situation, note, present)
    if wrong:
        draft.take_out(wrong)
    if task.everything:
        draft.restore_everything()
    if task.fact and fact and not fact.is_in(draft.text):
        draft.restore_fact(fact)

    if draft.text != present:
        draft.explain(plan, role)
        _write(plan, note, draft.text.encode(), draft.sources[0] if draft.sources else None)
        for version in draft.sources:
            _say_which(plan, situation, note, version, offer_others=task.required)
    elif task.everything and not wrong and (grown_from := draft.asked_version()):
        # Nothing of that version is missing, so all that can be meant is to go back to it.
        _replace(plan, note, *grown_from)
        _say_which(plan, situation, note, grown_from[0], offer_others=True)
    elif draft.met_other_encoding and task.required:
        plan.blockers.append(NOT_TEXT.about(role, note.path).offering(_on_offer(situation, note)))
    elif not (task.everything or task.fact):
        plan.blockers.append(NOT_IN_NOTE.about(role, note.path))
    elif task.required:
        refusal = NO_VERSION.about(note.agent.workspace_role, note.path)
        plan.blockers.append(refusal.offering(_on_offer(situation, note)))


class _Draft:
    """A note's new text, and how it came about."""

    def __init__(self, situation: Situation, note: Note, text: str) -> None:
        self._situation, self._note = situation, note
        self._template = template_lines(situation.install.host.program, note.name)
        self._wrong: Phrase | None = None
        self._lost: list[str] = []
        self._seeded: list[str] = []
        self._superseded: list[str] = []
        self._later = 0
        self._fact_only = False
        self.text = text
        self.sources: list[Version] = []
        self.met_other_encoding = False

    def take_out(self, wrong: Phrase) -> None:
        self._wrong = wrong
        self.text, self._lost = without(self.text, wrong)

    def restore_everything(self) -> None:
        """From the last version before the loss: an older one may hold lines that were corrected or removed since."""
        last_seen = _words(self._last_indexed()) - _words(" ".join((self.text, *self._template)))
        needed = 0 if self._situation.versions.asked_for else _WORDS_KEPT * len(last_seen)
        for version, earlier in self._candidates():
            missing = (lost.line for lost in lost_lines(earlier, self.text) if lost.line not in self._template)
            if any(map(_words, missing)) and len(_words(earlier) & last_seen) >= needed:
                self._merge(version, earlier, None)
                return

    def restore_fact(self, fact: Phrase) -> None:
        for version, earlier in self._candidates():
            if fact.is_in(earlier):
                self._fact_only = not self.sources
                self._merge(version, earlier, fact)
                return

    def asked_version(self) -> tuple[Version, bytes] | None:
        asked = self._situation.versions.asked_for
        version = self._situation.versions.named(self._note.path, asked) if asked else None
        found = next(distinct([version] if version else [], but=bytes_in(self._note.path)), None)
        return None if self.met_other_encoding else found

    def explain(self, plan: Proposal, role: str) -> None:
        if self._lost:
            plan.losses.append(LINES_GO.listing(self._lost, role))
        if self._seeded:
            plan.losses.append(TEMPLATE_GOES.listing(self._seeded, role))
        if self._superseded:
            plan.remarks.append(CORRECTED.listing(self._superseded, role))
        if self._fact_only:
            plan.remarks.append(FACT_ONLY.about(role, self._note.path))
        elif self._later:
            plan.survivors.append(LINES_STAY.about(role, self._note.path, amount=self._later))

    def _candidates(self) -> Iterator[tuple[Version, str]]:
        """The versions that may be used, newest first, each without its wrong lines."""
        versions, path = self._situation.versions, self._note.path
        found: Iterable[Version] = (version for version in versions.of(path) if version.label != INDEX_TEXT)
        if versions.asked_for:
            found = filter(None, [versions.named(path, versions.asked_for)])
        for version, data in distinct(found, but=bytes_in(path)):
            if (text := utf8_text(data)) is None:
                self.met_other_encoding = True
                return  # to pass it over would bring back an outdated one
            yield version, without(text, self._wrong)[0] if self._wrong else text

    def _last_indexed(self) -> str:
        versions = self._situation.versions.of(self._note.path, old_indexes=False)
        return next(((one.read() or b"").decode() for one in versions if one.origin == "index"), "")

    def _merge(self, version: Version, earlier: str, only: Phrase | None) -> None:
        result = merged(earlier, self.text, only=only, template=frozenset() if only else self._template)
        for lost in lost_lines(self.text, result.text):
            (self._seeded if lost.line in self._template else self._lost).append(str(lost))
        self._superseded += result.superseded
        self._later = self._later if only else len(statements(result.text) - statements(earlier))
        self.text = result.text
        self.sources.append(version)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.lower()))


def _next_role(plan: Proposal) -> str:
    return f"<note {len(plan.operations) + 1}>"


def _write(plan: Proposal, note: Note, data: bytes | None, source: Version | None) -> None:
    label, origin = (source.label, source.origin) if source else ("without the wrong lines", "operator")
    plan.write_note(note.path, data, _next_role(plan), label, origin=origin)


def _say_which(plan: Proposal, situation: Situation, note: Note, chosen: Version, *, offer_others: bool) -> None:
    role = note.agent.workspace_role
    plan.remarks.append(CHOSEN.about(role, f"{note.name}: {chosen.label}, {chosen.when}"))
    if chosen.label == INDEX_TEXT:
        plan.remarks.append(INEXACT.about(role, note.path))
    if offer_others and (others := _on_offer(situation, note, but=chosen.read())):
        plan.remarks.append(OTHER_VERSIONS.about(role, note.path).offering(others))


def _on_offer(situation: Situation, note: Note, but: bytes | None = None) -> list[Option]:
    earlier = distinct(situation.versions.of(note.path, old_indexes=False), but=bytes_in(note.path))
    others = ((version, data) for version, data in earlier if data != but and data.strip())
    return [version.option(data, files=str(note.path)) for version, data in islice(others, _VERSIONS_OFFERED)]
