"""Makes the example reports and the README's pictures again, from real drills: `python -m tools.examples`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect, sync_playwright

from runbook_lib.cli.drill import new_sandbox
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training import faults
from tests.lab import jupyterlab

ROOT = Path(__file__).parents[1]
IMAGES = ROOT / "docs/images"
RELEASE = TESTED[-1]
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


def photograph_start_page(chromium: Path) -> None:
    """On an install whose MEMORY.md was emptied. The page writes the sandbox's home as `~`."""
    with new_sandbox(RELEASE) as sandbox:
        try:
            faults.empty_note(sandbox)
            with jupyterlab(chromium, ["lab"], sandbox.env | {"LOGNAME": "operator"}, sandbox.cwd, width=1280) as lab:
                lab.start()
                page = lab.notebook.locator(".runbook-live")
                for picture, button in {"start": "Find the cause", "approval": "Approve and repair"}.items():
                    lab.button(button).wait_for()
                    lab.page.mouse.move(0, 0)
                    expect(page).not_to_contain_text(str(sandbox.root), use_inner_text=True)
                    page.screenshot(path=IMAGES / f"{picture}.png")
                    if picture == "start":
                        lab.button(button).click()
        finally:
            sandbox.remove()


if __name__ == "__main__":
    browser = Path(shutil.which("chromium") or sys.exit("Chromium is needed."))
    IMAGES.mkdir(exist_ok=True)
    photograph_start_page(browser)
    with tempfile.TemporaryDirectory() as folder:
        variables = {**os.environ, "RUNBOOK_REPORTS": folder}
        make_reports(Path(folder), variables)
    photograph_report(browser)
