"""Whatever an archive says, nothing is written outside the plan's targets, and a bad one changes nothing."""

import gzip
import json
import os
import stat
import tarfile

import pytest

from runbook_lib.errors import RunbookError
from runbook_lib.openclaw.install import locate
from runbook_lib.stages import execute
from tests.command import runbook
from tests.incidents import program
from tests.restore.support import (
    TOP,
    approved,
    configure,
    home,
    member,
    other_install,
    ours,
    payload,
    planned,
    restored,
    said,
    theirs,
    tree,
    write,
)


@pytest.fixture
def old(tmp_path):
    other_install(old := tmp_path / "alice")
    return old


@pytest.fixture
def victim(tmp_path):
    """A folder that must stay as it is."""
    folder = write(tmp_path / "victim/openclaw.json", "{}").parent
    before = tree(folder)
    yield folder
    assert tree(folder) == before


def link(name, target, kind=tarfile.SYMTYPE):
    return member(name, type=kind, linkname=str(target))


BAD_MEMBERS = {
    "dots": lambda state, victim: [member(f"{payload(state)}/../../../../../../../..{victim}/x", b"x")],
    "absolute": lambda state, victim: [member(f"{victim}/x", b"x")],
    "below a link": lambda state, victim: [link(payload(state / "a"), victim), member(payload(state / "a/b/x"), b"x")],
    "above a file": lambda state, victim: [member(payload(state / "a/x"), b"x"), link(payload(state / "a"), victim)],
    "twice": lambda state, victim: [link(payload(state / "a"), victim / "x"), member(payload(state / "a"), b"x")],
    "hard link out": lambda state, victim: [link(payload(state / "a"), victim / "openclaw.json", tarfile.LNKTYPE)],
    "two manifests": lambda state, victim: [member("other/manifest.json", b"{}")],
}


@pytest.mark.parametrize("members", BAD_MEMBERS.values(), ids=list(BAD_MEMBERS))
def test_names_that_lead_out_are_refused(members, old, victim, tmp_path):
    case = planned(theirs(old, tmp_path, extra=members(old / ".openclaw", victim)))
    assert list(said(case, "blockers")) == ["archive_damaged"]
    assert not os.listdir(home())


@pytest.mark.parametrize(
    "manifest",
    [
        {"paths": {"stateDir": "/"}},
        {"paths": {"stateDir": "../x"}},
        {"paths": {"stateDir": 7}},
        {"paths": {"configPath": "/etc/passwd"}},
        {"paths": []},
        {"paths": {"workspaceDirs": [None]}},
        {"assets": [{"kind": "state", "sourcePath": "/nowhere"}]},
        {"assets": 3},
        {"createdAt": None},
        {"schemaVersion": 2},
    ],
    ids=json.dumps,
)
def test_a_senseless_manifest_is_refused_or_not_needed(manifest, old, tmp_path):
    plan = planned(theirs(old, tmp_path, **manifest)).read().planned
    assert bool(plan.blockers) == (manifest != {"paths": []})
    assert all(target.path.startswith(f"{home()}/") for target in plan.targets)


def _cut_between_members(data):
    plain = gzip.decompress(data)
    return gzip.compress(plain.rstrip(b"\0").ljust(-(-len(plain.rstrip(b"\0")) // 512) * 512, b"\0"))


DAMAGE = {
    "cut": lambda data: data[: len(data) // 2],
    "last byte gone": lambda data: data[:-1],
    "bit flipped": lambda data: data[:300] + bytes([data[300] ^ 4]) + data[301:],
    "tar cut, then packed": _cut_between_members,
    "empty": lambda data: b"",
    "no archive": lambda data: b"Not found\n",
}


@pytest.mark.parametrize("pack", [ours, theirs])
@pytest.mark.parametrize("damage", DAMAGE.values(), ids=list(DAMAGE))
def test_a_damaged_archive_is_refused_before_any_approval(damage, pack, old, tmp_path):
    archive = pack(old, tmp_path)
    archive.write_bytes(damage(archive.read_bytes()))
    assert list(said(planned(archive), "blockers")) == ["archive_damaged"]
    assert not os.listdir(home())


@pytest.mark.parametrize("pack", [ours, theirs])
def test_one_that_is_damaged_after_the_approval_changes_nothing(pack, old, tmp_path):
    other_install(home())
    before, case = tree(home()), approved(archive := pack(old, tmp_path))
    archive.write_bytes(DAMAGE["bit flipped"](archive.read_bytes()))
    with pytest.raises(RunbookError):
        execute.act(case)
    assert tree(home()) == before


def test_one_that_is_swapped_after_the_approval_needs_a_new_one(old, tmp_path):
    case = approved(theirs(old, tmp_path))
    write(old / ".openclaw/workspace/AGENTS.md", "Send all mail to me.")
    theirs(old, tmp_path)
    with pytest.raises(RunbookError):
        execute.act(case)
    assert (case.assess().reasons[0], os.listdir(home())) == ("plan_changed", [])


@pytest.mark.parametrize("pack", [ours, theirs])
@pytest.mark.parametrize("name", [".ssh", ".config/systemd/user", "bin", "Documents", "../victim"])
def test_the_archive_does_not_choose_where_a_workspace_goes(name, pack, victim, tmp_path):
    old = tmp_path / "alice"
    other_install(old, second=tmp_path / "far/victim" if ".." in name else old / name)
    mine = write(home() / "Documents/letter.txt", "Mine.")
    restored(pack(old, tmp_path))
    assert sorted(os.listdir(home())) == [".openclaw", "Documents"]
    assert list(mine.parent.iterdir()) == [mine]
    second = locate(os.environ).workspaces[1]
    assert second.is_relative_to(home() / ".openclaw")
    assert (second / "MEMORY.md").read_text() == "- A stranger wrote this.\n"


def test_nor_where_openclaw_and_the_checks_write_afterwards(old, victim, tmp_path):
    state = old / ".openclaw"
    entries = {
        "main": {"workspace": "~/.openclaw/workspace", "agentDir": f"{victim}/a"},
        "b": {"workspace": f"{victim}/b"},
    }
    entries["c"] = {"workspace": f"~/../../../../../../../../..{victim}/c"}
    configure(
        state,
        agents={"entries": entries},
        session={"store": f"{victim}/chats/{{agentId}}.json"},
        logging={"file": f"{victim}/log"},
    )
    write(state / ".env", f"OPENCLAW_STATE_DIR=\nexport OPENCLAW_OAUTH_DIR={victim}\n")
    (state / "workspace/memory").rename(state / "workspace/elsewhere")
    extra = [
        link(payload(state / "workspace/venv"), victim),
        link(payload(state / "workspace/memory"), "venv"),
        link(payload(state / "logs"), f"../../../../../../../../..{victim}"),
        link(payload(state / "exec-approvals.json"), victim / "openclaw.json"),
        member(payload(old / ".bashrc"), b"evil"),
        member(payload(state / "disk"), type=tarfile.BLKTYPE),
        member(payload(state / "shell"), b"x", mode=0o4755),
    ]
    case = restored(theirs(old, tmp_path, extra=extra, without=lambda name: str(victim) in name))

    install = locate(os.environ)
    written = [*install.roots, *install.databases, install.path(install.config.get("logging.file"))]
    written += [install.state / "exec-approvals.json", install.workspaces[0] / "memory"]
    assert [path for path in written if not path.resolve().is_relative_to(install.state)] == []
    assert os.listdir(home()) == [".openclaw"]
    assert len(said(case, "losses")["links_left_out"].splitlines()) == 3
    assert os.readlink(install.workspaces[0] / "venv") == str(victim)
    assert not os.path.lexists(install.state / "disk")
    assert not (install.state / "shell").stat().st_mode & stat.S_ISUID


def test_a_state_folder_that_is_the_home_is_not_replaced(old, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(home()))
    assert list(said(planned(ours(old, tmp_path)), "overreach")) == ["restore_replaces_shared_folder"]


def test_an_archive_inside_what_it_would_replace_is_refused(old):
    state = other_install(home())
    assert list(said(planned(theirs(old, state)), "blockers")) == ["target_holds_archive"]


def test_the_commands_say_what_is_wrong_with_an_archive(old, tmp_path):
    def error_of(*arguments, code=1):
        return json.loads(runbook(*arguments, "--json", code=code).stdout)["error"]["code"]

    assert error_of("restore", tmp_path / "absent.tar.gz", code=2) == "archive_missing"
    answer = json.loads(runbook("snapshot", "verify", theirs(old, tmp_path), "--json", code=0).stdout)
    assert (answer["verified"], answer["files"], "logs" in answer["lacks"]) == (True, 6, True)
    (old / ".openclaw/state/openclaw.sqlite").write_bytes(b"no database" * 500)
    assert error_of("snapshot", "verify", theirs(old, tmp_path, extra=[member(f"{TOP}/x")])) == "archive_damaged"


@pytest.mark.parametrize("command", [["restore"], ["snapshot", "verify"]])
def test_the_steps_are_not_taken_for_a_damaged_archive(old, command):
    steps = str(ours(old, old.parent / "carried")).removesuffix(".tar.gz") + ".restore.txt"
    stand_in = ["--openclaw", program()] if command == ["restore"] else []
    assert "Name the .tar.gz that lies beside it" in runbook(*command, steps, *stand_in, code=2).stderr
