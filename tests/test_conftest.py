import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SUITE = """
import os, subprocess, pytest

@pytest.fixture(scope="module")
def early():
    return dict(os.environ)

def test_fenced(early):
    for env in (early, os.environ):
        assert "OPENCLAW_STATE_DIR" not in env and "own" not in env["HOME"].split("/")
        assert subprocess.run(["openclaw"], env=env).returncode == 127

def test_page(chromium):
    pass
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "darwin", reason="A Mac's browser is found without PATH")
@pytest.mark.parametrize(("require_all", "exit_code"), [("", 0), ("1", 1)])
def test_tests_are_fenced_and_a_missing_browser_is_reported(tmp_path, require_all, exit_code):
    shutil.copy(Path(__file__).with_name("conftest.py"), tmp_path)
    (tmp_path / "test_suite.py").write_text(SUITE)
    own = tmp_path / "own"
    own.mkdir()
    (own / "openclaw").symlink_to(shutil.which("true"))
    env = os.environ | dict.fromkeys(("PATH", "HOME", "OPENCLAW_STATE_DIR"), str(own))
    env["RUNBOOK_REQUIRE_ALL"] = require_all
    command = [sys.executable, "-m", "pytest", "-n", "1"]
    done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
    assert "1 passed, 1 skipped" in done.stdout
    assert "Left out, as Chromium is not installed: test_suite.py::test_page" in done.stdout
    assert done.returncode == exit_code
