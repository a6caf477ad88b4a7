"""`runbook snapshot`: whole-install snapshots and the restore drill."""

import json
import os
from pathlib import Path

import pytest

from runbook_lib import snapshot
from runbook_lib.incident.request import parse_request
from runbook_lib.openclaw.install import require_install
from runbook_lib.openclaw.snapshot_paths import rewritable_paths
from tests.command import ask, contents, runbook
from tests.incidents import at_approval, bare_install
from tests.snapshot.support import picture, refused


def answer(*arguments, code=0):
    return json.loads(runbook("snapshot", *arguments, "--json", code=code).stdout)


def test_create_follows_the_links_that_an_install_depends_on(tmp_path):
    state = bare_install()
    elsewhere = state.parent / "synced"
    (state / "workspace").rename(elsewhere)
    (state / "workspace").symlink_to(elsewhere)
    made = answer("create")
    answer("restore", made["archive"], "--to", tmp_path / "out")
    assert (tmp_path / "out" / str(elsewhere)[1:] / "MEMORY.md").read_bytes() == (elsewhere / "MEMORY.md").read_bytes()
    assert made.keys() == {"archive", "files", "bytes", "written"}
    assert (
        answer("restore", made["archive"], "--to", tmp_path / "out", code=2)["error"]["code"] == "destination_not_empty"
    )


def test_a_home_behind_a_link_can_be_snapshotted_and_reset_with_the_default_folders(tmp_path, monkeypatch):
    state = bare_install()
    (home := tmp_path / "home").symlink_to(state.parent)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("RUNBOOK_HOME")
    archive = Path(answer("create")["archive"])
    assert archive.is_relative_to(state.parent)
    assert {str(home), str(state / "workspace/MEMORY.md")} < snapshot.load(archive).entries.keys()
    assert at_approval().read().backup.snapshot


@pytest.mark.parametrize("toolchain", ["2026.7.1-2"], indirect=True)
def test_a_profile_without_a_version_stamp_has_its_workspace_where_its_release_keeps_it(toolchain, monkeypatch):
    home = Path(os.environ["HOME"])
    for name, text in {".openclaw-work/openclaw.json": "{}", ".openclaw/workspace-work/MEMORY.md": "- Oak.\n"}.items():
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text(text)
    monkeypatch.setenv("PATH", str(home))
    assert "holds none of its notes" in runbook("snapshot", "create", "--profile", "work", code=0).stderr

    monkeypatch.setenv("PATH", str(toolchain.openclaw.parent))
    taken = snapshot.load(Path(answer("create", "--profile", "work")["archive"]))
    assert snapshot.read_file(taken, str(home / ".openclaw/workspace-work/MEMORY.md")) == b"- Oak.\n"
    assert "fact_loaded" in runbook("check", "--profile", "work", "--fact", "Oak", "--json").stdout


def test_a_workspace_that_is_a_loop_of_links_is_stored_as_those_links():
    state = bare_install()
    (state / "workspace").rename(state / "was")
    (state / "workspace").symlink_to(state / "workspace")
    for options in ([], ["--memory"]):
        taken = snapshot.load(Path(answer("create", *options)["archive"]))
        assert taken.entries[str(state / "workspace")].kind == "symlink"
        assert all(Path(root).is_relative_to(state) for root in taken.roots)
    assert state / "openclaw.json" in rewritable_paths(require_install(os.environ))


def test_memory_alone_is_written_only_when_notes_or_config_have_changed():
    state = bare_install()
    for name in ("workspace/SOUL.md", "workspace/project.js", "chat.jsonl"):
        (state / name).write_text("one")
    first = answer("create", "--memory")
    held = {os.path.relpath(path, state) for path in snapshot.load(Path(first["archive"])).entries}
    assert held == {"openclaw.json", "workspace/MEMORY.md", "workspace/SOUL.md", "workspace/memory"}

    (state / "workspace/project.js").write_text("two")
    folder = picture(Path(first["archive"]).parent)
    assert answer("create", "--memory") == first | {"written": False}
    assert picture(Path(first["archive"]).parent) == folder

    for name in ("workspace/memory/new.md", "workspace/USER.md", "workspace/SOUL.md", "openclaw.json"):
        (state / name).write_text("{ }")
        last = answer("create", "--memory")
        assert last["written"], name
    with open(last["archive"], "r+b") as archive:
        archive.write(b"spoilt")
    assert answer("create", "--memory")["written"]


@pytest.mark.parametrize("remote", ["user@nas:/backups", "nas:backups", "s3://bucket/x", r"\\nas\backups"])
def test_a_remote_address_is_refused_and_makes_no_folder(remote):
    home = bare_install().parent
    assert answer("create", "--backup-dir", remote, code=2)["error"]["code"] == "remote_path"
    with refused("remote_path"):
        parse_request(backup_dir=remote)
    assert os.listdir(home) == [".openclaw"]


def test_a_destination_is_never_ignored_or_misread(tmp_path):
    home = bare_install().parent
    archive = answer("create", "--backup-dir=~/snap:shots")["archive"]
    assert Path(archive).parent == home / "snap:shots"
    assert answer("verify", archive, "--to", tmp_path / "copy", code=2)["error"]["code"] == "bad_usage"
    assert answer("restore", archive, "--to", "nas:/copy", code=2)["error"]["code"] == "remote_path"


def test_a_rehearsal_uses_the_copy_and_leaves_the_live_install_alone(sandbox, tmp_path):
    real = sandbox.home / "linked-research"
    sandbox.workspaces["research"].rename(real)
    sandbox.workspaces["research"].symlink_to(real)
    archive = ask(sandbox, "snapshot", "create", code=0)["archive"]
    for workspace in sandbox.workspaces.values():
        (workspace / "MEMORY.md").write_text("Only the copy has the old words.\n")
    before = snapshot.scan([sandbox.home]).entries

    result = ask(sandbox, "snapshot", "verify", archive, "--rehearse", "--to", tmp_path / "copy", code=0)

    assert result["rehearsed"] == ["config_valid", "memory_searchable (main)", "memory_searchable (research)"]
    assert snapshot.scan([sandbox.home]).entries == before
    assert not sandbox.model.requests
    assert any(name.endswith("MEMORY.md") for name in contents(tmp_path / "copy"))
    assert len(os.listdir(sandbox.root / "runbook/rehearsals")) == 1


def test_a_rehearsal_fails_when_openclaw_cannot_use_the_copy(make_sandbox):
    sandbox = make_sandbox()
    sandbox.config.write_text(sandbox.config.read_text().replace("{", '{"typo": 1,', 1))
    archive = ask(sandbox, "snapshot", "create", code=0)["archive"]
    assert ask(sandbox, "snapshot", "verify", archive, "--rehearse", code=1)["error"]["code"] == "rehearsal_failed"
    assert not os.listdir(sandbox.root / "runbook/scratch")
