"""Where the parts go, what their paths become, and the way back."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from functools import partial

import pytest

from runbook_lib.actions import restoring
from runbook_lib.errors import RunbookError
from runbook_lib.incident.approval import approve
from runbook_lib.incident.inventory import differing_files
from runbook_lib.openclaw.install import locate
from runbook_lib.openclaw.releases import is_newer
from runbook_lib.openclaw.relocation import Rewriter
from runbook_lib.openclaw.trust import untrusted_files
from runbook_lib.stages import backup, execute, plan, undo
from tests.incidents import bare_install, diagnosed, unmet
from tests.restore.support import (
    approved,
    configure,
    home,
    other_install,
    ours,
    planned,
    restored,
    said,
    theirs,
    tree,
    write,
)

PACKERS = {"ours": ours, "ours, undescribed": partial(ours, described=False), "theirs": theirs}
each_kind = pytest.mark.parametrize("pack", PACKERS.values(), ids=list(PACKERS))


@pytest.fixture
def old(tmp_path):
    return tmp_path / "home/alice"


def here(**chosen):
    return locate(os.environ, **chosen)


@each_kind
def test_an_empty_home_gets_every_part_and_undo_empties_it_again(pack, old, tmp_path):
    state = other_install(old)
    note, archive = (state / "workspace/MEMORY.md").read_bytes(), pack(old, tmp_path)
    source, empty = tree(old), tree(home())

    case = restored(archive, profile="work")

    install = here(profile="work")
    assert install.workspaces == [home() / ".openclaw-work/workspace", home() / "research"]
    assert (install.workspaces[0] / "MEMORY.md").read_bytes() == note  # a note's words are not a setting
    assert (install.credentials / "channel.json").is_file()
    assert untrusted_files(install) == [home() / "research/MEMORY.md"]
    assert [sorted(one.files) for one in case.read().executed.memory] == [
        ["MEMORY.md", "memory/2026-03-02.md"],
        ["MEMORY.md"],
    ]
    assert not any(map(differing_files, case.read().executed.memory))
    assert f"{old}/research -> {home()}/research" in said(case, "remarks")["part_goes_to"]
    assert unmet(case) == []
    after = tree(home())
    undo.revert(case, "undo")
    assert tree(home()) == empty
    undo.revert(case, "redo")
    assert tree(home()) == after
    assert tree(old) == source


@each_kind
def test_what_stood_there_is_named_as_lost_and_undo_brings_it_back(pack, old, tmp_path):
    other_install(old)
    state = bare_install()
    mine = write(state / "workspace/memory/2026-12-24.md", "- Mine.\n")
    before = tree(home())

    case = restored(pack(old, tmp_path))

    assert not mine.exists()
    assert said(case, "losses")["notes_replaced"].splitlines() == [str(state / "workspace/MEMORY.md"), str(mine)]
    since = write(home() / "research/memory/later.md", "- Written after the restore.\n")
    undo.revert(case, "undo")
    assert tree(state) == {path: was for path, was in before.items() if path.startswith(str(state))}
    assert [path for path in (home() / "research").rglob("*") if path.is_file()] == [since]


@each_kind
def test_on_its_own_machine_an_install_comes_back_byte_for_byte(pack, tmp_path):
    state = other_install(home(), tmp_path / "srv/agent")
    (state / "workspace/today.md").symlink_to("memory/2026-03-02.md")
    files = {path: path.read_bytes() for path in [*state.rglob("*.*"), tmp_path / "srv/agent/MEMORY.md"]}
    archive = pack(home(), tmp_path)
    shutil.rmtree(state)
    (tmp_path / "srv/agent/MEMORY.md").write_text("- Spoilt.\n")

    restored(archive)

    assert {path: path.read_bytes() for path in files} == files
    assert os.readlink(state / "workspace/today.md") == "memory/2026-03-02.md"


def test_paths_change_in_includes_variables_copies_and_jobs_and_nothing_else_does(old, tmp_path):
    state = other_install(old)
    text = "{\n  // was in OLD\n  load: {extraDirs: ['STATE/skills', '~/.openclaw/more', 'OLDia/x', '/opt/gone/x']},\n}"
    write(state / "conf/skills.json5", text.replace("OLD", str(old)).replace("STATE", str(state)))
    configure(state, skills={"$include": "conf/skills.json5"}, channels={"whatsapp": {"token": "${BOT_TOKEN}"}})
    shutil.copy(state / "openclaw.json", state / "openclaw.json.bak")
    write(state / ".env", f"NOTES={old}/research/x\nOPENCLAW_STATE_DIR={state}\nKEY=abc\n")
    write(state / "agents/main/sessions/sessions.json", {"main": {"sessionFile": f"{state}/agents/main/1.jsonl"}})
    write(state / "tmp/openclaw-0/gateway.state.lock", {"stateDir": str(state)})
    with closing(sqlite3.connect(state / "state/openclaw.sqlite")) as database, database:
        database.execute("CREATE TABLE cron_jobs (store_key, job)")
        job = json.dumps({"message": f"Run\n{old}/research/job.sh", "content": f"{old}/x"})
        database.execute("INSERT INTO cron_jobs VALUES (?, ?)", (f"{state}/cron/jobs.json", job))

    case = restored(ours(old, tmp_path), profile="work")

    new = home() / ".openclaw-work"
    assert (new / "conf/skills.json5").read_text() == (
        f'{{\n  // was in {old}\n  load: {{extraDirs: ["{new}/skills", "~/.openclaw-work/more",'
        f" '{old}ia/x', '/opt/gone/x']}},\n}}"
    )
    assert (new / ".env").read_text() == f"NOTES={home()}/research/x\nOPENCLAW_STATE_DIR={new}\nKEY=abc\n"
    assert str(old) not in (new / "openclaw.json.bak").read_text()
    assert f"{new}/agents/main/1.jsonl" in (new / "agents/main/sessions/sessions.json").read_text()
    assert not (new / "tmp").exists()
    with closing(sqlite3.connect(new / "state/openclaw.sqlite")) as database:
        ((key, job),) = database.execute("SELECT * FROM cron_jobs")
    assert key == f"{new}/cron/jobs.json"
    assert json.loads(job) == {"message": f"Run\n{home()}/research/job.sh", "content": f"{old}/x"}
    by_hand = said(case, "remarks")
    assert by_hand["link_channels_by_hand"] == "whatsapp"
    assert by_hand["set_variables_by_hand"] == "BOT_TOKEN"
    assert by_hand["bring_files_by_hand"] == "skills.load.extraDirs"


@pytest.mark.parametrize("name", ['a "b" c', "größe", "back\\slash", os.fsdecode(b"caf\xe9")])
def test_any_name_of_a_folder_stays_json(name):
    there, back = Rewriter({"/home/a": f"/home/{name}"}), Rewriter({f"/home/{name}": "/home/a"})
    text = json.dumps({"/home/a": ["/home/a/x", "/home/ab", "file:///home/a/y", json.dumps({"cwd": "/home/a"})]})
    new = f"/home/{name}"
    (inner, *rest) = json.loads(there.text(text))[new][::-1]
    assert (json.loads(inner), rest) == ({"cwd": new}, [f"file://{new}/y", "/home/ab", f"{new}/x"])
    assert back.text(there.text(text)) == text


def test_links_to_other_disks_are_followed_and_lead_to_the_restored_files(old, tmp_path):
    disk = tmp_path / "disk"
    (disk / "agent").mkdir(parents=True)
    old.mkdir(parents=True)
    (old / "research").symlink_to(disk / "agent")
    state = other_install(old)
    for name in ("workspace/memory", "openclaw.json"):
        (state / name).rename(moved := disk / os.path.basename(name))
        (state / name).symlink_to(moved)
    archive = ours(old, tmp_path)
    shutil.rmtree(disk)

    case = restored(archive)

    install = here()
    assert (install.workspaces[0] / "memory/2026-03-02.md").read_text() == "- Sowed the tomatoes.\n"
    assert untrusted_files(install) == [install.workspaces[1] / "MEMORY.md"]
    assert install.workspaces[1].is_relative_to(install.state)
    assert not any(map(differing_files, case.read().executed.memory))
    assert not disk.exists()


def test_a_home_behind_a_link_keeps_the_distrust(old, tmp_path, monkeypatch):
    other_install(old)
    (tmp_path / "link").symlink_to(home())
    monkeypatch.setenv("HOME", str(tmp_path / "link"))
    restored(ours(old, tmp_path))
    assert [path.name for path in untrusted_files(here())] == ["MEMORY.md"]


def test_a_config_and_credentials_that_lay_elsewhere_go_where_this_install_looks(old, tmp_path):
    state = other_install(old)
    configure(state, tools={"$include": "tools.json"})
    write(tmp_path / "etc/tools.json", {"profile": "coding"})
    (state / "openclaw.json").rename(config := tmp_path / "etc/claw.json")
    (state / "credentials").rename(keys := tmp_path / "keys")
    restored(ours(old, tmp_path, OPENCLAW_CONFIG_PATH=str(config), OPENCLAW_OAUTH_DIR=str(keys)))
    assert here().config.get("tools.profile") == "coding"
    assert (here().credentials / "channel.json").is_file()


def test_a_workspace_that_was_the_whole_home_does_not_replace_this_one(old, tmp_path):
    other_install(old, second=old)
    mine = write(home() / "MEMORY.md", "Mine.")
    restored(ours(old, tmp_path))
    assert mine.read_text() == "Mine."
    assert untrusted_files(here()) == [here().workspaces[1] / "MEMORY.md"]
    assert here().workspaces[1].is_relative_to(here().state)


def test_what_their_archive_cannot_hold_stays_and_is_named(tmp_path):
    state = other_install(home())
    write(state / "agents/main/sessions/sessions.json", {})
    kept = [write(state / "agents/main/sessions/1.jsonl", "{}"), write(state / "npm/plugin/index.js", "")]
    before = tree(*kept, state / "workspace", home() / "research")

    def is_skipped(name):
        return name.endswith((".jsonl", "/npm", "/workspace", "/research"))

    archive = theirs(home(), tmp_path, without=is_skipped, options={"includeWorkspace": False})
    case = restored(archive)

    assert tree(*kept, state / "workspace", home() / "research") == before
    assert "the workspaces" in said(case, "losses")["official_archive_lacks"]
    assert "archive_lacks_part" in said(case, "losses")
    assert untrusted_files(here()) == [home() / "research/MEMORY.md"]
    plan.make_plan(rollback := diagnosed(rollback=True, source=archive))
    assert not rollback.read().planned.operations  # it does not take the notes for absent


def test_a_newer_release_is_refused_and_an_older_one_is_migrated(old, tmp_path):
    other_install(old)
    refusal = said(planned(theirs(old, tmp_path, runtimeVersion="2026.9.7")), "blockers")
    assert refusal == {"archive_from_newer_release": "The archive is from 2026.9.7, and 2026.9.6 is installed."}
    configure(old / ".openclaw", meta={"lastTouchedVersion": "2026.10.1"})
    assert list(said(planned(ours(old, tmp_path)), "blockers")) == ["archive_from_newer_release"]
    older = planned(theirs(old, tmp_path, runtimeVersion="2026.7.1-2")).read().planned
    assert [operation.kind for operation in older.operations] == ["restore", "upgrade_restored"]
    order = ["2026.7.1-beta.2", "2026.7.1", "2026.7.1-2", "2026.7.10", "2026.10.1"]
    assert [[is_newer(a, b) for b in order] for a in order] == [[m > n for n in range(5)] for m in range(5)]


@pytest.mark.parametrize("ending", ["resume", "undo"])
def test_a_restore_that_stops_half_way_can_be_finished_or_undone(ending, old, tmp_path, monkeypatch):
    other_install(old)
    bare_install()
    before, case, move_in = tree(home()), approved(ours(old, tmp_path)), restoring._move_in

    def stop_at_the_workspace(source, destination, owner):
        if destination.endswith("/workspace/memory"):
            raise KeyboardInterrupt
        move_in(source, destination, owner)

    with monkeypatch.context() as patch:
        patch.setattr(restoring, "_move_in", stop_at_the_workspace)
        with pytest.raises(KeyboardInterrupt):
            execute.act(case)
    if ending == "resume":
        execute.act(case)
        assert unmet(case) == []
        assert not any(map(differing_files, case.read().executed.memory))
    undo.revert(case, "undo")
    assert tree(home()) == before


def test_a_note_that_is_written_during_the_unpacking_is_not_removed_unsaved(old, tmp_path, monkeypatch):
    other_install(old)
    late, unpack = bare_install() / "workspace/memory/late.md", restoring.unpack
    case = approved(ours(old, tmp_path))
    with monkeypatch.context() as patch:
        patch.setattr(restoring, "unpack", lambda *a, **k: (unpack(*a, **k), write(late, "- Late.\n")))
        with pytest.raises(RunbookError) as stopped:
            execute.act(case)
    assert (stopped.value.code, late.read_text()) == ("files_changing", "- Late.\n")


def test_a_destination_on_another_disk_is_copied_to(old, tmp_path, monkeypatch):
    state = other_install(old)
    (state / "workspace/today.md").symlink_to("MEMORY.md")
    archive, rename = ours(old, tmp_path), os.rename

    def within_one_disk(source, destination):
        if str(destination).startswith(f"{home()}/") != str(source).startswith(f"{home()}/"):
            raise OSError(18, "Invalid cross-device link")
        rename(source, destination)

    monkeypatch.setattr(os, "rename", within_one_disk)
    restored(archive)
    assert list(tree(home() / ".openclaw/workspace").values()) == list(tree(state / "workspace").values())


def test_a_repair_takes_notes_and_databases_from_their_archive(tmp_path):
    state = other_install(home())
    note, database = state / "workspace/MEMORY.md", state / "state/openclaw.sqlite"
    was, archive = note.read_bytes(), theirs(home(), tmp_path)
    note.write_text("- Overwritten.\n")
    _mend(rollback=True, source=archive)
    assert note.read_bytes() == was
    database.write_bytes(b"no database" * 500)
    _mend(action="repair_database", source=archive)
    assert untrusted_files(here()) == [home() / "research/MEMORY.md"]


def _mend(**request):
    plan.make_plan(case := diagnosed(**request))
    backup.back_up(case)
    approve(case, by="tester", confirm=case.read().diagnosed.action)
    execute.act(case)
