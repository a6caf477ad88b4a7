"""A user, an agent and a program with an open file write notes while incidents, kills, undos and prunes interleave.

The ledger knows each line from its writer, and looks for it with its own eyes. Of the runbook it reads only what an
operator is shown: the diff that is approved, and what a prune says that it removes.
"""

import json
import os
import re
import tarfile
from collections import Counter
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import NamedTuple

from click.testing import CliRunner

from runbook_lib.cli import app
from runbook_lib.training.drills import take_snapshot
from tests.faults.rig import FULL_RESET, Rig
from tests.faults.steps import Stepped

HEADINGS = ("## Alice", "## Bob", "## Safe to delete", "## Never delete")
NOTES = ("MEMORY.md", "USER.md", "memory/garden.md", "memory/shed.md")
_LINE = re.compile(r"- \w+ is item\d+x\.")


class Line(NamedTuple):
    note: str
    heading: str
    text: str


def lines_in(note, text):
    heading = ""
    for line in text.splitlines():
        if line.startswith("#"):
            heading = line
        elif _LINE.fullmatch(line):
            yield Line(note, heading, line)


class Story:
    def __init__(self, rig, chance, kills):
        self.rig, self.chance, self.kills, self.told = rig, chance, kills, []
        self.written = []  # every line, in order
        self.due = set()  # must be in the notes
        self.mislaid = set()  # an accident took them from the notes, so they must be there or in a snapshot
        self.held = None  # the note that the program has open, and its stream
        self.acted = []  # each incident that has begun to act, with the lines whose removal was approved in it
        self.brought_back = {}  # by incident: the mislaid lines that it has restored, which its undo takes away again
        self.counts = Counter()

    def play(self, incidents):
        self.rig.load("fresh")
        try:
            for note in NOTES * 2:
                self.agent_writes(note)
            for _ in range(incidents):
                for _ in range(self.chance.randint(1, 4)):
                    self.someone_writes()
                self.chance.choice([self.reset, self.reset, self.wrong_fact, self.accident, self.rollback])()
                for _ in range(self.chance.choice((0, 1, 1, 2))):
                    self.chance.choice([self.undo, self.undo, self.prune])()
        except AssertionError as failure:
            failure.add_note("\n".join(map(str, self.told[-25:])).replace(str(self.rig.root), ""))
            raise
        finally:
            self.close()

    # The writers. One that gets an error has written nothing.

    def new_line(self, note, heading=None):
        word = self.chance.choice(("Twine", "Compost", "Rhubarb", "Netting"))
        return Line(note, heading or self.chance.choice(HEADINGS), f"- {word} is item{len(self.written)}x.")

    def wrote(self, who, line):
        self.written.append(line)
        self.due.add(line)
        self.told.append((who, *line))
        self.counts[who] += 1

    def someone_writes(self, *, makes_folders=True):
        note, who = self.chance.choice(NOTES), self.chance.randrange(3)
        with suppress(FileNotFoundError):
            if who == 0:
                self.user_edits(note)
            elif who == 1:
                self.agent_writes(note, makes_folders=makes_folders)
            else:
                self.program_writes(note)

    def user_edits(self, note):
        """In the middle, and as editors save: to a new file, unless that would cut the program off."""
        path = self.rig.workspace / note
        rows = path.read_text().splitlines(keepends=True)
        if places := [number for number, row in enumerate(rows) if row.rstrip() in HEADINGS]:
            line = self.new_line(note, rows[place := self.chance.choice(places)].rstrip())
            rows.insert(place + 1, line.text + "\n")
            saved = path if self.held and self.held[0] == note else path.with_suffix(".swp")
            saved.write_text("".join(rows))
            saved.replace(path)
            self.wrote("user", line)

    def agent_writes(self, note, *, makes_folders=True):
        path, line = self.rig.workspace / note, self.new_line(note)
        if makes_folders:
            path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as stream:
            stream.write(f"\n{line.heading}\n{line.text}\n")
        self.wrote("agent", line)

    def program_writes(self, note):
        self.held = self.held or (note, (self.rig.workspace / note).open("a", buffering=1))
        line = self.new_line(self.held[0])
        self.held[1].write(f"\n{line.heading}\n{line.text}\n")
        self.wrote("program", line)

    def close(self):
        if self.held:
            self.held[1].close()
        self.held = None

    # The operator.

    def reset(self):
        self.incident(FULL_RESET, may_remove=())

    def wrong_fact(self):
        if present := sorted(self.due & self.in_notes()):
            wrong = self.chance.choice(present)
            self.incident({"layer": "workspace", "wrong_fact": wrong.text[2:]}, may_remove=[wrong])

    def accident(self):
        """After a routine snapshot, a note is emptied, overwritten or deleted."""
        note = self.chance.choice(NOTES)
        if not (path := self.rig.workspace / note).exists():
            return
        self.close()
        take_snapshot(self.rig.sandbox)
        lost = self.due.intersection(lines_in(note, path.read_text()))
        self.due -= lost
        self.mislaid |= lost
        self.told.append(("accident", note))
        path.unlink() if self.chance.random() < 0.3 else path.write_text("")
        if self.chance.random() < 0.6:
            self.agent_writes(note)
        if self.chance.random() < 0.8:
            self.incident({"layer": "workspace", "files": [note]}, may_remove=())

    def rollback(self):
        take_snapshot(self.rig.sandbox)
        moment, then = datetime.now(UTC), self.in_notes()
        for _ in range(3):
            self.someone_writes()
        self.incident({"at": moment.isoformat()}, may_remove=_AllBut(then))

    def incident(self, request, may_remove):
        rig = self.rig
        self.told.append(request)
        rig.open(**request)
        self.command("resume")
        for _attempt in range(3):  # a note that changes makes another plan, which needs a new approval
            if rig.assess().state != "approval_required":
                break
            shown = rig.record()["plan"]["diff"].splitlines()
            going = {line for line in self.written if f"-{line.text}" in shown and f"+{line.text}" not in shown}
            assert [line for line in going if line not in may_remove] == [], "The plan removes more than was asked."
            rig.approve()
            self.acted += [(rig.id, going)]
            self.command("resume", going, may_give_up=True)
        if not rig.record()["execution"]:
            rig.reject()
        self.acted = [one for one in self.acted if rig.record(one[0])["execution"]]
        self.counts[rig.assess().state] += 1

    def undo(self):
        """Mostly of the last incident. An earlier one must spare what later ones and people have written, too."""
        if self.acted:
            self.rig.id, going = self.acted[-1] if self.chance.random() < 0.7 else self.chance.choice(self.acted)
            self.go_back(going)

    def go_back(self, going):
        record = self.rig.record()
        undone = record["undos"] and record["undos"][-1]["direction"] == "undo" and record["undos"][-1]["finished_at"]
        self.command("redo" if undone else "undo", going if undone else ())

    def prune(self):
        policy = ("--keep", str(self.chance.randint(0, 2)), "--keep-daily", "0", "--keep-weekly", "0")
        before = self.mislaid & self.in_snapshots()
        with self.rig.inside():
            done = CliRunner().invoke(app, ["snapshot", "prune", *policy, "--older-than", "0", "--yes", "--json"])
        answer = json.loads(done.stdout)
        named = {one["path"]: one["lines"] for one in answer["last_copies"]}
        gone = before - self.in_snapshots() - self.in_notes()
        for note, number in Counter(line.note for line in gone).items():
            assert named.get(str(self.rig.workspace / note), 0) >= number, f"A prune took {gone} without a word."
        self.mislaid -= gone
        self.told.append(("prune", len(answer["remove"]), named))
        self.counts["pruned"] += len(answer["remove"])
        self.check()

    def command(self, command, going=(), *, may_give_up=False):
        """To its end, through kills and other people's writes. `going` are the lines that it may remove."""
        rig, chance = self.rig, self.chance
        for attempt in range(8):
            odds, busy = chance.choice((0, 0.02, 0.1)) * (attempt < 3), chance.choice((0, 0.1, 0.4)) * (attempt < 4)
            self.told.append((command, rig.id))
            killed = False
            with Stepped(rig, command) as run:
                for step in run:
                    if chance.random() < busy * step.weight:
                        self.told.append(step)
                        # A folder that is made where OpenClaw is still deleting may go with the rest.
                        self.someone_writes(makes_folders=step.stage != "openclaw")
                    if killed := chance.random() < odds * step.weight:
                        self.kills.append(step.stage.replace("openclaw", "05_execute, inside OpenClaw"))
                        break
            self.told.append(("killed before", *step) if killed else ("ended", run.error, rig.assess().reasons[:2]))
            self.check(going, undoing=command == "undo")
            if killed and chance.random() < 0.5:
                self.someone_writes()
            if killed and chance.random() < 0.15:
                self.prune()
            if killed and may_give_up and rig.record()["execution"] and chance.random() < 0.3:
                return self.command("undo", going)
            if not killed:
                if not {run.error, *rig.assess().reasons} & _BUSY:
                    assert run.error in _REFUSALS, (run.error, run.detail)
                    assert not list(rig.sandbox.home.glob("runbook-kept-*"))
                    self.counts[command] += not run.error
                    return None
                self.close()  # as the operator is told to
        raise AssertionError("The command never gets through.")

    # The oracle.

    def check(self, going=(), *, undoing=False):
        found = self.in_notes()
        self.due -= set(going) - found
        restored = self.brought_back.setdefault(self.rig.id, set())
        if undoing:
            self.mislaid |= (restored & self.due) - found
            self.due -= restored - found
        assert not self.due - found, f"Gone, or under another heading: {self.due - found}"
        assert found.issubset(self.written), f"Where nobody wrote them: {found.difference(self.written)}"
        if absent := self.mislaid - found:
            assert not (gone := absent - self.in_snapshots()), f"The last copy is gone: {gone}"
        restored |= found - self.due
        self.due |= found
        self.mislaid -= found

    def in_notes(self):
        """Also in what is kept beside a note, or waits aside after a kill."""
        found = set()
        for folder, _, names in os.walk(self.rig.sandbox.home):
            for name in names:
                if note := _note_of(name):
                    with suppress(FileNotFoundError), open(os.path.join(folder, name)) as stream:
                        found.update(lines_in(note, stream.read()))
        return found

    def in_snapshots(self):
        found = set()
        for archive in (self.rig.root / "runbook/snapshots").glob("*.tar.gz"):
            with tarfile.open(archive) as members:
                for member in members:
                    if member.isfile() and (note := _note_of(os.path.basename(member.name))):
                        found.update(lines_in(note, members.extractfile(member).read().decode()))
        return found


_BUSY = {"files_open_for_writing", "files_changing", "snapshot_changed"}
# What else a command may rightly answer in such a story.
_REFUSALS = (None, "already_undone", "nothing_to_redo", "nothing_to_undo", "archive_missing", "approval_required")


class _AllBut(NamedTuple):
    lines: set

    def __contains__(self, line):
        return line not in self.lines


def _note_of(name):
    return next((note for note in NOTES if os.path.basename(note) in name), None)


@contextmanager
def rig_for(toolchain, root):
    rig = Rig(toolchain, root)
    try:
        rig.grow(2)
        rig.save("fresh")
        yield rig
    finally:
        rig.remove()
