"""A phrase that is not found as typed brings up the nearest lines."""

import os
import pty
import subprocess
import sys
from contextlib import suppress

import pytest

from runbook_lib.diagnosis.near import nearest
from runbook_lib.gate.phrase import Line, Phrase
from runbook_lib.training import faults

NOTE = """\
# Notes
- Lena (Sam's sister) was born on 14 March.
- Das Geburtstagsgeschenk liegt im Keller.
- 下周三上午去修理自行车然后买花盆
- Ключ от гаража лежит под ковриком.
- Le café ferme à dix-huit heures.
- The boiler was serviced in the autumn.
- बहन का जन्मदिन मार्च में है
- The bins go out on the Tuesday.
"""
LINES = [Line("note.md", number, text) for number, text in enumerate(NOTE.splitlines(), 1)]


@pytest.mark.parametrize(
    ("typed", "number"),
    [
        ("sister's birthday", 2),
        ("Geschenk", 3),
        ("修自行车", 4),
        ("ключи от гаража", 5),
        ("CAFE FERMÉ", 6),
        ("boilr service", 7),
        ("जन्मदिन बहन", 8),
    ],
)
def test_the_line_that_was_meant_comes_first_and_can_itself_be_traced(typed, number):
    best = nearest(Phrase(typed), LINES)[0]
    assert best.number == number and Phrase(best.text).is_in(NOTE)


@pytest.mark.parametrize("typed", ["the password of the router", "?!", "x", "\udcff"])
def test_common_words_alone_bring_up_nothing(typed):
    assert nearest(Phrase(typed), LINES) == []


def test_a_part_of_a_word_in_an_untouched_committed_note_is_near_not_lost(workspace, verdict, finding):
    (note := workspace / "memory/old.md").write_text(NOTE)
    identity = ["-c", "user.name=operator", "-c", "user.email=operator@example.invalid"]
    for command in (["init"], ["add", "memory"], [*identity, "commit", "-m", "Notes"]):
        subprocess.run(["git", *command], cwd=workspace, check=True, capture_output=True)
    assert verdict(fact="Geschenk") == verdict(wrong_fact="Geschenk") == ([], "none", None)
    assert finding("fact_near_match", fact="Geschenk").detail == "main: memory/old.md:3: " + LINES[2].text[2:]
    note.unlink()
    assert finding("fact_near_match", fact="Geschenk").detail.startswith("main: git ")


def test_at_a_terminal_a_line_is_taken_by_its_number(sandbox):
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "runbook_lib", "check", "--fact", "compost thursday"]
    os.write(ours, b"1\n")
    done = subprocess.run(command, env=sandbox.env, stdin=theirs, stdout=theirs, stderr=theirs, timeout=60)
    os.close(theirs)
    shown = b""
    with suppress(OSError):  # at the end of a terminal's output
        while part := os.read(ours, 2**16):
            shown += part
    os.close(ours)
    asked, traced = shown.decode().split("Trace which line?")
    assert f"runbook check --fact 'The {faults.NOTE_FACT}.'" in asked and "never saved" not in asked
    assert done.returncode == 0 and "fact_searchable" in traced
