"""Makes the example reports and the README's pictures again, from real drills: `python -m tools.examples`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from tests.lab import jupyterlab

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs/images"
EXAMPLES = {"verified-reset": "full_reset", "blocked-plan": "refused_targets", "narrow-repair": "emptied_note"}


def make_reports(scratch: Path, environ: dict[str, str]) -> None:
    for name, scenario in EXAMPLES.items():
        command = [sys.executable, "-m", "runbook_lib", "drill", scenario, "--json"]
        incident = json.loads(subprocess.check_output(command, env=environ))["incident"]
        shutil.rmtree(example := ROOT / f"reports/example-{name}", ignore_errors=True)
        shutil.copytree(scratch / incident, example)


def photograph_report(chromium: Path) -> None:
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page(viewport={"width": 900, "height": 900})
        page.goto((ROOT / "reports/example-verified-reset/postmortem.html").as_uri())
        page.screenshot(path=IMAGES / "postmortem.png")


def photograph_controls(chromium: Path, scratch: Path, environ: dict[str, str]) -> None:
    with jupyterlab(chromium, ["drill", "--lab"], environ, scratch) as lab:
        for stage in ("01_diagnose", "02_plan", "03_backup", "04_approve"):
            lab.run_all(f"{stage}.ipynb")
        expect(lab.button("Approve")).to_be_enabled()
        lab.notebook.get_by_placeholder("Your name").fill("operator")
        lab.notebook.get_by_placeholder("Type full").fill("full")
        controls = lab.notebook.locator(".jp-OutputArea-output", has=lab.page.get_by_placeholder("Your name"))
        controls.screenshot(path=IMAGES / "approval.png")


if __name__ == "__main__":
    browser = Path(shutil.which("chromium") or sys.exit("Chromium is needed."))
    IMAGES.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "RUNBOOK_REPORTS": folder}
        make_reports(Path(folder), variables)
        photograph_report(browser)
        photograph_controls(browser, Path(folder), variables)
