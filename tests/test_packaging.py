"""Installed from a wheel, away from the checkout, the command finds its notebooks and runs a drill."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from runbook_lib.gate.vocabulary import STAGES
from runbook_lib.openclaw.releases import TESTED

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    source = tmp_path_factory.mktemp("source")
    for name in ("runbook_lib", "notebooks"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    (source / "notebooks/.ipynb_checkpoints").mkdir(exist_ok=True)
    (source / "notebooks/.ipynb_checkpoints/01_diagnose-checkpoint.ipynb").write_text("private")
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel"], cwd=source, check=True)
    return next(source.glob("dist/*.whl"))


@pytest.mark.slow
def test_the_wheel_holds_the_notebooks_and_nothing_that_jupyter_left_behind(wheel):
    names = zipfile.ZipFile(wheel).namelist()
    shipped = {name.removeprefix("runbook_lib/") for name in names if name.endswith(".ipynb")}
    tracked = {
        str(path.relative_to(ROOT)) for path in ROOT.glob("notebooks/**/*.ipynb") if "checkpoint" not in path.name
    }
    assert shipped == tracked >= {f"notebooks/{stage}.ipynb" for stage in STAGES}


@pytest.mark.parametrize("toolchain", [TESTED[-1]], indirect=True)
def test_a_drill_runs_from_the_wheel_and_names_its_report(wheel, toolchain, tmp_path):
    # An environment that borrows our dependencies, but not our editable install: .pth files are not passed on.
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    [site] = tmp_path.glob("env/lib/python*/site-packages")
    (site / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    zipfile.ZipFile(wheel).extractall(site)
    environ = {name: value for name, value in os.environ.items() if name != "RUNBOOK_REPORTS"}
    command = [tmp_path / "env/bin/python", "-m", "runbook_lib", "drill", "approved_not_run"]

    done = subprocess.run(
        [*command, "--release", toolchain.version], cwd=tmp_path, env=environ, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stderr
    page = Path(done.stdout.splitlines()[-1].removeprefix("Report: "))
    assert page.is_file() and page.is_relative_to(tmp_path / "reports")
    assert json.loads(page.with_name("incident.json").read_bytes())["state"] == "ready_to_reset"
