"""The map between a container's paths and this machine's, and Docker's way of describing a container."""

import json
import os
import shlex
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runbook_lib.errors import RunbookError
from runbook_lib.openclaw.install import locate
from runbook_lib.openclaw.mounts import Mount, PathMap, is_unmounted
from tests.command import runbook

paths = st.lists(st.sampled_from(["a", "ab", "b"]), max_size=4).map(lambda parts: Path("/", *parts))
maps = st.dictionaries(paths, paths, max_size=4).map(lambda pairs: PathMap(tuple(Mount(*p) for p in pairs.items())))


@given(maps, paths)
def test_a_path_of_the_containers_leads_back_to_the_same_file(mapped, inside):
    ours = mapped.to_host(inside)
    assert mapped.to_host(mapped.to_inside(ours)) == ours
    assert is_unmounted(ours) != any(inside.is_relative_to(mount.inside) for mount in mapped.mounts)


def test_the_deepest_mount_wins_and_hides_what_lies_under_it():
    mapped = PathMap((Mount(Path("/s/work"), Path("/data/notes")), Mount(Path("/s"), Path("/srv/state"))))
    assert mapped.to_host("/s/work/MEMORY.md") == Path("/data/notes/MEMORY.md")
    assert mapped.to_host("/s/workshop") == Path("/srv/state/workshop")
    assert is_unmounted(mapped.to_host("/s/../etc"))
    assert mapped.to_inside("/srv/state/work/MEMORY.md") is None


@pytest.fixture
def docker(tmp_path, monkeypatch):
    """A `docker` that answers with the fields of its documented `inspect`, for a Compose service. It runs nothing."""
    state = Path(os.environ["HOME"], ".openclaw")
    (state / "workspace").mkdir(parents=True)
    (state / "workspace/MEMORY.md").write_text("- The shed is locked at dusk.\n")
    agents = {"defaults": {"workspace": "/home/node/.openclaw/workspace"}}
    (state / "openclaw.json").write_text(json.dumps({"agents": agents, "memory": {"search": {"provider": "none"}}}))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    def describe(mount=None, refusal=None):
        facts = {
            "Id": "3f4e",
            "Name": "/claw-gateway-1",
            "Image": "sha256:77aa",
            "State": {"Status": "exited", "Pid": 0},
            "Config": {"User": "node", "Env": ["TOKEN=hunter2"], "WorkingDir": "/app", "Labels": None},
            "HostConfig": {"NetworkMode": "claw_default", "Ulimits": [{"Name": "nofile", "Soft": 1, "Hard": 2}]},
            "Mounts": [{"Type": "bind", "Source": str(state), "Destination": "/home/node/.openclaw"} | (mount or {})],
        }
        answer = f"case $1 in ps) echo 3f4e ;; *) printf %s {shlex.quote(json.dumps([facts]))} ;; esac"
        (tmp_path / "docker").write_text(f"#!/bin/sh\n{f'echo {refusal} >&2; exit 1' if refusal else answer}\n")
        (tmp_path / "docker").chmod(0o755)
        return state

    return describe


def test_a_one_off_container_is_like_composes_and_shows_no_key_on_its_command_line(docker):
    state = docker({"Source": f"/host_mnt{os.environ['HOME']}/.openclaw"})  # as Docker Desktop names it
    install = locate(os.environ)
    assert (install.host.address, install.workspaces) == ("docker:claw-gateway-1", [state / "workspace"])
    with install.host.launching(*install.command("status")) as launch:
        line = " ".join(launch.argv)
        assert "TOKEN=hunter2\n" in Path(launch.argv[launch.argv.index("--env-file") + 1]).read_text()
    assert "--user node --network claw_default --ulimit nofile=1:2" in line
    assert line.endswith(f"source={state},target=/home/node/.openclaw --entrypoint openclaw sha256:77aa status")
    assert "hunter2" not in line


def test_a_volume_in_a_virtual_machine_is_refused_with_a_way_forward(docker):
    docker({"Type": "volume", "Name": "claw", "Source": "/var/lib/no-docker/volumes/claw/_data"})
    said = runbook("check", "--container", "claw-gateway-1", code=1).stderr
    assert "cannot be read from here" in said and "docker cp" in said and "/var/lib/no-docker" in said


def test_an_engine_that_cannot_be_asked_leaves_everything_unknown(docker):
    docker(refusal="permission denied")
    answer = json.loads(runbook("check", "--fact", "a note from elsewhere", "--json", code=3).stdout)
    [finding] = answer["findings"]
    assert (finding["code"], answer["action"]) == ("container_unknown", None)
    assert "docker: permission denied" in finding["detail"]
    assert "--container none" in runbook("run", code=1).stderr
    local = json.loads(runbook("check", "--container", "none", "--json", code=3).stdout)
    assert local["action"] == "repair_config"


@pytest.mark.parametrize(
    ("name", "more", "code"),
    [
        ("--privileged", {}, "bad_container"),
        ("podman:claw-gateway-1", {}, "no_container"),
        ("claw-gateway-1", {"DOCKER_HOST": "ssh://me@elsewhere.invalid"}, "engine_unreachable"),
    ],
)
def test_a_container_that_is_not_to_be_had_is_refused(docker, name, more, code):
    docker()
    with pytest.raises(RunbookError) as refusal:
        locate({**os.environ, **more, "OPENCLAW_CONTAINER": name})
    assert refusal.value.code == code
