"""An install on another machine, its archives, and a restore of one up to the checks. No OpenClaw is started."""

import hashlib
import io
import json
import os
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

from runbook_lib import snapshot
from runbook_lib.incident.approval import approve
from runbook_lib.openclaw.archived import layout_of
from runbook_lib.openclaw.install import locate
from runbook_lib.openclaw.snapshot_paths import whole_install
from runbook_lib.stages import backup, execute, plan
from tests.incidents import diagnosed, program

TOP = "2027-01-04-openclaw-backup"


def key_of(path):
    return hashlib.sha256(bytes(Path(path))).hexdigest()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text if isinstance(text, str) else json.dumps(text))
    return path


def other_install(home, second=None):
    """Two agents. The second has its workspace outside the state folder, and a MEMORY.md that is not trusted."""
    state, second = home / ".openclaw", second or home / "research"
    agents = {"main": {"default": True, "workspace": f"{state}/workspace"}, "second": {"workspace": str(second)}}
    write(state / "openclaw.json", {"agents": {"entries": agents}, "memory": {"search": {"provider": "none"}}})
    write(state / "workspace/MEMORY.md", f"- The tax files are in {home}/tax.\n")
    write(state / "workspace/memory/2026-03-02.md", "- Sowed the tomatoes.\n")
    write(state / "credentials/channel.json", {"token": "secret"})
    write(second / "MEMORY.md", "- A stranger wrote this.\n")
    record = {"workspaceKey": key_of(second.resolve()), "relativePath": "MEMORY.md", "originClass": "untrusted"}
    row = f"{record['workspaceKey']}:{key_of('MEMORY.md')}", json.dumps(record)
    (state / "state").mkdir()
    with closing(sqlite3.connect(state / "state/openclaw.sqlite")) as database, database:
        database.execute("CREATE TABLE plugin_state_entries (plugin_id, namespace, entry_key, value_json, created_at)")
        kind = "'core:memory-artifact-provenance', 'workspace-files'"
        database.execute(f"INSERT INTO plugin_state_entries VALUES ({kind}, ?, ?, 0)", row)
    return state


def configure(state, **sections):
    config = state / "openclaw.json"
    write(config, json.loads(config.read_text()) | sections)


def ours(home, folder, *, described=True, **environ):
    """Without a description, as the first release of the runbook took it."""
    install = locate({"HOME": str(home), **environ})
    about = layout_of(install)._asdict() if described else None
    return snapshot.create(whole_install(install), folder / "snapshots", label="whole", about=about).archive


def theirs(home, folder, *, extra=(), without=lambda name: False, **manifest):
    """In the layout of `openclaw backup create`. `extra` are members, each with its contents."""
    install = locate({"HOME": str(home)})
    outside = [path for path in install.workspaces if not path.is_relative_to(install.state) and path.exists()]
    kinds = {install.state: "state"} | {path: "workspace" for path in outside if not without(str(path))}
    stated = {
        "schemaVersion": 1,
        "createdAt": "2027-01-04T10:00:00.000Z",
        "runtimeVersion": "2026.9.6",
        "paths": {"stateDir": str(install.state), "configPath": str(install.config.path)},
        "assets": [{"kind": kind, "sourcePath": str(path)} for path, kind in kinds.items()],
    }
    with tarfile.open(archive := folder / "backup.tar.gz", "w:gz") as tar:
        for path in kinds:
            tar.add(path, payload(path), filter=lambda one: None if without(one.name) else one)
        for one, data in (*extra, member(f"{TOP}/manifest.json", json.dumps(stated | manifest).encode())):
            tar.addfile(one, io.BytesIO(data))
    return archive


def payload(path):
    return f"{TOP}/payload/posix{path}"


def member(name, data=b"", **fields):
    one = tarfile.TarInfo(name)
    one.size = len(data)
    for field, value in fields.items():
        setattr(one, field, value)
    return one, data


def planned(archive, **request):
    request.setdefault("openclaw", program("#!/bin/sh\necho OpenClaw 2026.9.6\n"))
    plan.make_plan(case := diagnosed(action="restore", source=archive, **request))
    return case


def approved(archive, **request):
    case = planned(archive, **request)
    backup.back_up(case)
    assert case.assess().state == "approval_required", case.assess().notes
    approve(case, by="tester", confirm="restore")
    return case


def restored(archive, **request):
    execute.act(case := approved(archive, **request))
    assert case.read().executed.finished_at
    assert not case.read().executed.deviations
    return case


def tree(*roots):
    """Every name below `roots`, with what it holds."""
    entries = snapshot.scan(roots).entries.values()
    return {
        one.path: (one.kind, one.mode, one.link, one.kind == "file" and (one.mtime_ns, Path(one.path).read_bytes()))
        for one in entries
    }


def said(case, kind):
    return {why.code: why.detail for why in getattr(case.read().planned, kind)}


def home():
    return Path(os.environ["HOME"])
