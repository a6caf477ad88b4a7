import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training.toolchain import build_once, obtain, satisfies


@pytest.mark.parametrize(
    ("node", "suits"),
    [("20.20.2", False), ("24.9.0", False), ("24.16.0", True), ("25.0.0", False), ("26.1.0", True)],
)
def test_node_is_held_to_the_range_that_a_release_states(node, suits):
    assert satisfies(node, ">=24.16.0 <25 || >=26.1.0") is suits


@pytest.mark.parametrize("version", ["latest", "../2026.9.6", "2026.9.6 --global", "2026.9.6/../x"])
def test_only_a_release_number_reaches_npm(version):
    with pytest.raises(UsageError):
        obtain(version)


def test_a_build_that_fails_leaves_no_target_and_the_next_starts_clean(tmp_path):
    def fail(folder):
        (folder / "half").touch()
        raise OSError("No space left on device")

    with pytest.raises(RunbookError) as raised:
        build_once(tmp_path / "target", fail)
    assert raised.value.code == "cache_unwritable"
    assert not any(path.is_dir() for path in tmp_path.iterdir())
    (tmp_path / "target.unfinished/killed").mkdir(parents=True)
    assert os.listdir(build_once(tmp_path / "target", lambda new: (new / "whole").touch())) == ["whole"]


def test_callers_that_race_share_one_build(tmp_path):
    builds = []

    def build(folder):
        builds.append(folder)
        time.sleep(0.1)

    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(lambda _: build_once(tmp_path / "target", build), range(3)))) == 1
    assert len(builds) == 1


def test_a_cached_release_is_not_fetched_again(toolchain, monkeypatch):
    monkeypatch.setenv("npm_config_offline", "true")
    said = []
    assert obtain(toolchain.version, said.append).openclaw == toolchain.openclaw
    assert said == []


def test_the_openclaw_on_path_is_used_with_its_own_version(toolchain, monkeypatch):
    monkeypatch.setenv("PATH", f"{toolchain.openclaw.parent}:{toolchain.node.parent}")
    assert obtain() == toolchain


@pytest.mark.parametrize("toolchain", [TESTED[0]], indirect=True)
def test_a_wrapper_on_path_is_never_run(toolchain, monkeypatch, tmp_path):
    (wrapper := tmp_path / "openclaw").touch(mode=0o700)
    wrapper.write_text(f'#!/bin/sh\n: >{tmp_path}/ran\nOPENCLAW_STATE_DIR={tmp_path} exec {toolchain.openclaw} "$@"\n')
    monkeypatch.setenv("PATH", f"{tmp_path}:{toolchain.node.parent}")
    assert obtain() == toolchain
    assert list(tmp_path.iterdir()) == [wrapper]
