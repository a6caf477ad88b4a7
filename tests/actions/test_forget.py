"""`forget`, `wipe` and `purge`. What is left is judged by the tests' own scan."""

import hashlib
import json
import os
import pty
import select
import sqlite3
import subprocess
import sys
import termios
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest
import zstandard

from runbook_lib import snapshot
from runbook_lib.errors import GateClosed
from runbook_lib.incident.case import Case
from runbook_lib.incident.store import incident_ids
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.stages import execute, undo, verify
from runbook_lib.training import faults
from runbook_lib.training.drills import SCENARIOS, take_snapshot
from runbook_lib.training.faults import SECRET
from runbook_lib.training.sandbox import NOTES
from tests.actions.test_real_repairs import verified
from tests.command import ask, assert_shares_nothing, contents, runbook
from tests.oracle import all_rows, decoded, places_with, query

WORD = "quokka"
LINE = f"- The tool shed opens with {SECRET}.\n"


def add(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as stream:
        stream.write(text)
    return path


def change(database, statement, *values):
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute("PRAGMA secure_delete = OFF")
        connection.execute(statement, values)


def codes(reasons):
    return {reason.code: reason.detail for reason in reasons}


def without_damage(drill):
    return replace(SCENARIOS[drill], damage=lambda sandbox: None)


@contextmanager
def undone_for_a_moment(sandbox, case):
    """A redo would have to be verified again, which costs a turn."""
    subprocess.run("mkdir kept && cp -a home runbook kept", shell=True, cwd=sandbox.root, check=True)
    undo.revert(case, "undo")
    yield
    subprocess.run("rm -rf home runbook && mv kept/* . && rmdir kept", shell=True, cwd=sandbox.root, check=True)


def sent(sandbox):
    return json.dumps(sandbox.model.requests).lower()


@pytest.mark.parametrize("version", TESTED)
def test_a_secret_is_forgotten_and_purged_and_then_the_agent_is_wiped(make_sandbox, version):
    sandbox = make_sandbox(version)
    memory, ours = sandbox.workspaces["main"] / "MEMORY.md", sandbox.root / "runbook"
    faults.use_embeddings(sandbox, "scripted-embedding")
    earlier = take_snapshot(sandbox).archive
    # So long that 2026.9 compresses it.
    said = f"The pond is shallow, and {SECRET} is secret. " + "More words follow. " * 900
    sandbox.chat("main", f"{said}\nSAVE MEMORY.md {json.dumps(memory.read_text() + LINE)}")
    sandbox.openclaw("memory", "index", "--force").check_returncode()
    holding = take_snapshot(sandbox).archive
    before, saved = places_with(WORD, sandbox.home), memory.read_text()
    assert {"MEMORY.md", "memory_index_chunks", "memory_index_chunks_fts_content"} < before
    assert "transcript_events" in before or any(name.endswith(".trajectory.jsonl") for name in before)
    sandbox.model.requests.clear()

    with verified(sandbox, without_damage("pasted_secret")) as case:
        assert places_with(WORD, sandbox.home) == set()
        assert memory.read_text() == NOTES["main"]["MEMORY.md"] + "- The tool shed opens with [forgotten].\n"
        with undone_for_a_moment(sandbox, case):
            assert memory.read_text() == saved
            assert {place for place in before if ".sqlite" not in place} <= places_with(WORD, sandbox.home)
    sandbox.chat("main", "Go on.")
    assert "pond is shallow" in sent(sandbox)
    assert WORD not in sent(sandbox)

    files = contents(ours)
    preview = ask(sandbox, "purge", case.id, code=0)
    assert contents(ours) == files
    assert {"archive": str(holding), "undo": None} in preview["remove"]
    assert f"runbook undo {case.id}" in [one["undo"] for one in preview["remove"]]
    assert places_with(WORD, ours)
    done = ask(sandbox, "purge", case.id, "--yes", code=0)
    assert done["remove"] == preview["remove"]
    assert places_with(WORD, ours, sandbox.home, sandbox.root / "reports") == set()
    assert earlier.exists()
    assert snapshot.read_file(snapshot.verify(sandbox.root / done["snapshot"]), memory) == memory.read_bytes()
    assert ask(sandbox, "undo", case.id, "--yes", code=1)["error"]
    assert_shares_nothing(sandbox.root / "reports", WORD)

    past, notes = ("pond is shallow", "watering can", "tomato seedlings"), contents(memory.parent)
    kept = contents(sandbox.state / "credentials") | {str(soul := memory.with_name("SOUL.md")): notes[str(soul)]}
    sandbox.model.requests.clear()
    with verified(sandbox, without_damage("blank_slate")) as case:
        assert [word for word in past if places_with(word, sandbox.home)] == []
        assert kept.items() <= contents(sandbox.home).items()
        assert not [word for word in past if word in sent(sandbox)]
        with undone_for_a_moment(sandbox, case):
            assert contents(memory.parent) == notes
            assert all(places_with(word, sandbox.state / "agents") for word in past)
    ask(sandbox, "purge", case.id, "--yes", code=0)
    assert [word for word in past if places_with(word, ours, sandbox.home)] == []


def test_every_kind_of_place_is_cleared_or_named(open_desk):
    desk = open_desk(agents=2)
    sandbox, workspace = desk.sandbox, desk.workspace
    event = json.dumps({"type": "message", "message": {"content": f"Say\n{SECRET.upper()}"}}) + "\n"
    for name in ("DREAMS.md", "SOUL.md", "users/ann/USER.md", "memory/.dreams/session-corpus/1.txt"):
        add(workspace / name, LINE)
    add(sandbox.workspaces["research"] / "MEMORY.md", LINE)
    (wide := workspace / "memory/wide.md").write_text(LINE, encoding="utf-16")
    add(sandbox.state / "agents/retired/sessions/1.jsonl", event)
    database, packed = sandbox.agent_database("main"), zstandard.compress(event.encode())
    (cold := sandbox.state / f"agents/main/sessions/cold/{'0' * 64}.jsonl.zst").parent.mkdir(parents=True)
    cold.write_bytes(packed)
    sha = hashlib.sha256(packed).hexdigest()
    archive = "INSERT INTO session_transcript_cold_archives VALUES (?, 'g', ?, ?, 1, 9, ?, 1, 1, ?, ?)"
    change(database, archive, "a", cold.name, sha, len(packed), "file", None)
    change(database, archive, "b", "other", sha, len(packed), "sqlite", packed)
    change(sandbox.agent_database("research"), "INSERT INTO cache_entries VALUES ('s', 'k', ?, NULL, 1, 1)", LINE * 900)
    change(sandbox.agent_database("research"), "DELETE FROM cache_entries")
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(
            "INSERT INTO session_nodes (session_key, current_session_id, entry_json, updated_at)"
            " VALUES ('k', 'a', ?, 1)",
            [json.dumps({"label": SECRET})],
        )
        connection.execute("UPDATE session_nodes SET entry_valid = 1")
        connection.executemany(
            "INSERT INTO session_windows (session_id, session_key, created_at, updated_at) VALUES (?, 'k', 1, 1)", "ab"
        )
    theirs = [add(workspace / "projects/a.txt", LINE), add(sandbox.state / ".env", f"DOOR='{SECRET}'\n")]
    git = ["git", "-C", workspace, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for step in (["init", "-q"], ["add", "DREAMS.md"], ["commit", "-qm", "Dream"]):
        subprocess.check_call([*git, *step])
    before = contents(sandbox.home)

    case = desk.repaired(phrase=SECRET)
    assert places_with(WORD, sandbox.home) == {path.name for path in theirs}
    assert wide.read_text(encoding="utf-16") == "- The tool shed opens with [forgotten].\n"
    assert json.loads(decoded(cold.read_bytes()))["message"]["content"] == "Say\n" + "#" * len(SECRET)
    for sha, size, blob in query(
        database, "SELECT archive_sha256, archive_bytes, archive_blob FROM session_transcript_cold_archives"
    ):
        data = blob or cold.read_bytes()
        assert (sha.decode(), size) == (hashlib.sha256(data).hexdigest(), len(data))
    assert query(database, "SELECT entry_valid FROM session_nodes") == [(1,)]
    plan = case.read().planned
    assert WORD not in plan.diff.lower()
    left = codes(plan.survivors)
    assert [left[f"phrase_stays_in_{place}"] for place in ("files", "settings", "git")] == [
        *map(str, theirs),
        str(workspace),
    ]
    undo.revert(case, "undo")
    assert before.items() <= contents(sandbox.home).items()


def test_no_agent_takes_a_turn_while_a_note_still_holds_the_phrase(desk):
    add(desk.workspace / "MEMORY.md", LINE)
    case = desk.repaired(phrase=SECRET)
    add(desk.workspace / "USER.md", LINE)
    desk.program.write_text(f"#!/bin/sh\ntouch {desk.sandbox.root}/asked\n")
    verify.run_checks(case)
    assert case.assess().state == "memory_unverified"
    assert "phrase_remains" in case.assess().reasons
    assert not (desk.sandbox.root / "asked").exists()
    assert ask(desk.sandbox, "purge", case.id, "--yes", code=3)["error"]
    assert snapshot.verify(desk.sandbox.root / case.read().relies_on.archive)


def test_what_would_gut_or_break_memory_is_stopped(desk):
    add(desk.workspace / "memory/beds.md", "".join(f"- Bed {n} was weeded.\n" for n in range(9)))
    add(desk.workspace / "memory/marguerite.md", "- Marguerite called.\n")
    add(desk.sandbox.state / "agents/main/sessions/1.jsonl", '{"message":{"role":"toolResult"}}\n')
    assert "phrase_too_common" in desk.blockers(phrase="was weeded")
    assert "marguerite.md" in desk.blockers(phrase="Marguerite")["phrase_names_something"]
    assert "1.jsonl" in desk.blockers(phrase="toolResult")["phrase_names_something"]
    change(desk.sandbox.agent_database("main"), "PRAGMA user_version = 99")
    assert "database_not_editable" in desk.blockers(phrase="watering can")
    assert "database_not_editable" in desk.blockers(action="wipe", agent="main")


def test_a_phrase_that_is_only_in_our_copies_can_be_purged(desk):
    sandbox, note = desk.sandbox, desk.workspace / "memory/shed.md"
    add(note, LINE)
    take_snapshot(sandbox)
    quoting = desk.planned(layer="workspace", wrong_fact=SECRET)
    note.unlink()
    project = add(desk.workspace / "projects/a.txt", LINE)
    foreign = snapshot.create(
        [add(sandbox.root / "elsewhere/a.md", LINE)], sandbox.root / "runbook/snapshots", label="x"
    )
    case = desk.planned(phrase=SECRET)
    add(quoting.reports / "notes.txt", f"I pasted {SECRET}.\n")

    done = ask(sandbox, "purge", case.id, "--yes", code=3)
    assert [one["archive"] for one in done["not_purged"]] == [str(foreign.archive)]
    assert places_with(WORD, sandbox.root / "runbook", sandbox.root / "reports") == {f"{foreign.archive.name}: a.md"}
    assert done["left_out"] == [str(project)]
    assert str(desk.workspace / "MEMORY.md") in snapshot.verify(sandbox.root / done["snapshot"]).entries
    assert ask(sandbox, "purge", case.id, code=2)["error"]["code"] == "already_purged"
    assert ask(sandbox, "purge", quoting.id, code=2)["error"]["code"] == "nothing_to_purge"


@pytest.mark.parametrize("version", TESTED)
def test_a_wipe_leaves_the_other_agent_the_keys_and_what_a_link_leads_to(open_desk, version):
    desk = open_desk(version, agents=2)
    sandbox, vault = desk.sandbox, desk.sandbox.home / "vault"
    (desk.workspace / "memory").rename(vault)
    (desk.workspace / "memory").symlink_to(vault)
    change(sandbox.agent_database("main"), "INSERT INTO auth_profile_store VALUES ('primary', '{}', 1)")
    row = "INSERT INTO plugin_state_entries VALUES ('memory-core', 'dreaming-memory-backups', ?, ?, 1, NULL)"
    for agent, workspace in sandbox.workspaces.items():
        change(sandbox.state_database, row, agent, json.dumps({"workspaceDir": str(workspace)}))
    theirs = vault, sandbox.workspaces["research"], sandbox.state / "agents/research"
    before, everything = contents(*theirs), contents(sandbox.home)

    case = desk.repaired(action="wipe", agent="main")
    assert contents(*theirs) == before
    assert list((desk.workspace / "memory").iterdir()) == []
    assert places_with("watering", sandbox.home) == set()
    assert len(all_rows(sandbox.agent_database("main"))["auth_profile_store"]) == 1
    assert query(sandbox.state_database, "SELECT entry_key FROM plugin_state_entries") == [(b"research",)]
    assert case.read().executed.memory[0].files == {}
    undo.revert(case, "undo")
    assert (desk.workspace / "memory").readlink() == vault
    assert everything.items() <= contents(sandbox.home).items()
    undo.revert(case, "redo")
    assert places_with("watering", sandbox.home) == set()
    assert contents(*theirs) == before


def test_a_shared_workspace_is_named_and_stops_a_wipe(open_desk):
    desk = open_desk(agents=2)
    config = desk.sandbox.config
    config.write_text(config.read_text().replace(str(desk.sandbox.workspaces["research"]), str(desk.workspace)))
    assert desk.blockers(action="wipe", agent="main") == {"workspace_shared": f"research: {desk.workspace}"}


def test_a_note_that_is_written_after_the_approval_is_not_wiped_unseen(desk):
    case = desk.approved(action="wipe", agent="main")
    late = add(desk.workspace / "memory/late.md", "- New.\n")
    with pytest.raises(GateClosed):
        execute.act(case)
    assert late.exists()


def test_the_prompt_does_not_show_what_is_typed():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "runbook_lib", "forget"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, start_new_session=True) as process:
        shown = b""
        while termios.tcgetattr(theirs)[3] & termios.ECHO or b"Phrase" not in shown:
            assert process.poll() is None, shown
            shown += os.read(ours, 1000) if select.select([ours], [], [], 0.05)[0] else b""
        os.write(ours, f"{SECRET}\n".encode())
        while b"no OpenClaw install" not in shown:
            shown += os.read(ours, 1000)
    os.close(ours)
    os.close(theirs)
    assert WORD.encode() not in shown.lower()


def test_the_phrase_comes_from_stdin_and_is_printed_nowhere(desk):
    key = "sk-live-4f9aQuokka81bb02c7d6e5"
    add(desk.workspace / "MEMORY.md", f"- The key is {key}\n")
    command = [sys.executable, "-m", "runbook_lib", "forget", "--openclaw", desk.program]
    done = subprocess.run(command, input=f"{key}\n", capture_output=True, text=True)
    assert done.returncode == 3
    assert "Rotate it first" in done.stderr.splitlines()[0]
    assert WORD not in (done.stdout + done.stderr).lower()
    assert Case(incident_ids()[0]).assess().state == "approval_required"
    assert_shares_nothing(desk.sandbox.root / "reports", WORD)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "--action", "full", "--agent", "main"], "runbook wipe --agent"),
        (["run", "--action", "wipe"], "runbook wipe --agent"),
        (["run", "--action", "forget"], "runbook forget"),
        (["forget"], "at least three"),
    ],
)
def test_an_incomplete_wish_opens_no_incident(arguments, words):
    assert words in runbook(*arguments, code=2).stderr
    assert incident_ids() == []
