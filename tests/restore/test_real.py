"""A machine dies, and the real OpenClaw answers from the restored install."""

import json
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from runbook_lib.openclaw.install import locate
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.openclaw.trust import untrusted_files
from runbook_lib.training.drills import inside
from tests.command import ask
from tests.restore.support import key_of, restored, tree

NEW, OLD = TESTED


def lose_the_machine(sandbox):
    """Its home is gone. The new one has another path, and the install another profile."""
    shutil.rmtree(sandbox.home)
    sandbox.profile += "-new"
    sandbox.home = sandbox.root / "new home/bob"
    sandbox.home.mkdir(parents=True)
    sandbox.env |= {"HOME": str(sandbox.home), "RUNBOOK_PROFILE": sandbox.profile}
    sandbox.state = sandbox.home / f".openclaw-{sandbox.profile}"


def distrust(database, workspace, name):
    record = {"version": 1, "workspaceKey": key_of(workspace), "relativePath": name, "originClass": "untrusted"}
    record |= {"fileHash": key_of((workspace / name).read_text()), "observedAt": 1, "reservationId": "1"}
    with closing(sqlite3.connect(database)) as connection, connection:
        connection.execute(
            "INSERT INTO plugin_state_entries (plugin_id, namespace, entry_key, value_json, created_at)"
            " VALUES ('core:memory-artifact-provenance', 'workspace-files', ?, ?, 1)",
            (f"{key_of(workspace)}:{key_of(name)}", json.dumps(record)),
        )


@pytest.mark.parametrize("version", TESTED)
def test_an_agent_comes_back_on_a_new_machine_and_goes_on_with_its_chat(version, make_sandbox):
    sandbox = make_sandbox(version)
    sandbox.chat("main", "The van is green.")
    if version == NEW:  # whose own archive holds the chats
        distrust(sandbox.state_database, sandbox.workspaces["main"], "USER.md")
        sandbox.openclaw("backup", "create", "--output", str(archive := sandbox.root / "backup.tar.gz"))
    else:
        archive = ask(sandbox, "snapshot", "create", code=0)["archive"]
    old_home = sandbox.home
    lose_the_machine(sandbox)
    empty = tree(sandbox.home)

    incident = ask(sandbox, "restore", archive, "--fact", "blue watering can", code=3)["incident"]
    assert tree(sandbox.home) == empty
    ask(sandbox, "approve", incident, "--by", "tester", "--confirm", "restore", code=0)
    assert ask(sandbox, "resume", incident, code=0)["state"] == "verified_repair"

    sandbox.chat("main", "Hello again.")
    sent = json.dumps(sandbox.model.requests[-1])
    assert "The van is green." in sent
    assert "blue watering can" in sent
    assert ("Keeps an allotment" in sent) == (version == OLD)
    assert not old_home.exists()
    ask(sandbox, "undo", incident, "--yes", code=0)
    assert [name for name in os.listdir(sandbox.home) if name != ".cache"] == []


def test_the_older_releases_own_archive_is_rehearsed_and_restored(make_sandbox):
    sandbox = make_sandbox(OLD)
    sandbox.openclaw("backup", "create", "--output", str(archive := sandbox.root / "backup.tar.gz"))
    lose_the_machine(sandbox)

    answer = ask(sandbox, "snapshot", "verify", archive, "--rehearse", code=0)

    assert answer["rehearsed"] == ["config_valid", "memory_searchable (main)"]
    assert "every transcript" in answer["lacks"]
    with inside(sandbox):
        restored(archive, profile=sandbox.profile, openclaw=sandbox.root / "programs/openclaw")
    assert ask(sandbox, "check", code=0)


def test_an_install_moves_into_a_container_and_out_again(make_sandbox, contain):
    source, target = make_sandbox(OLD, agents=2), make_sandbox(OLD)
    distrust(source.state_database, source.workspaces["research"], "USER.md")
    archive, box = ask(source, "snapshot", "create", code=0)["archive"], contain(target)

    with inside(target):
        restored(archive, container=box.name, openclaw="openclaw")
        contained = locate(os.environ, container=box.name)

    config = json.loads(target.config.read_text())
    assert str(source.root) not in json.dumps(config)
    assert str(target.root) not in json.dumps(config)
    assert {(one.st_uid, one.st_gid) for one in map(os.lstat, tree(target.state))} == {box.user}
    assert untrusted_files(contained) == [contained.workspaces[1] / "USER.md"]
    agents = contained.run("agents", "list", "--json").json
    assert [agent["workspace"] for agent in agents] == [
        "/home/node/.openclaw/workspace",
        "/home/node/.openclaw/restored/research",  # nothing is mounted at ~/research
    ]

    archive = ask(target, "snapshot", "create", code=0)["archive"]
    lose_the_machine(source)
    with inside(source):
        restored(archive, profile=source.profile, openclaw=source.root / "programs/openclaw")
        outside = locate(os.environ, source.profile)
    assert "/home/node" not in outside.config.path.read_text()
    assert untrusted_files(outside) == [source.state / "restored/research/USER.md"]
    assert "green binder" in (outside.workspaces[1] / "MEMORY.md").read_text()
