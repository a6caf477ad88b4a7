"""The stages and the approval controls, in real JupyterLab in real Chromium, on a real OpenClaw."""

import json
import time

from playwright.sync_api import expect

from runbook_lib.openclaw.releases import TESTED
from tests.command import ask, contents
from tests.lab import jupyterlab, wait_until


def record_of(sandbox):
    [path] = (sandbox.root / "runbook/incidents").glob("*/record.json")
    return json.loads(path.read_bytes())


def set_in_lab(lab, path, old, new):
    lab.open(path)
    lab.page.evaluate(
        """([old, text]) => { for (const { sharedModel: cell } of jupyterapp.shell.currentWidget.model.cells)
                                  if (cell.source.includes(old)) cell.source = cell.source.replace(old, text) }""",
        [old, new],
    )


def decide(lab, button, *, confirm=""):
    lab.notebook.get_by_placeholder("Your name").fill("operator")
    lab.notebook.get_by_placeholder("Type full").fill(confirm)
    lab.button(button).click()


def test_only_a_current_approval_of_the_plan_on_screen_lets_a_reset_happen(make_sandbox, chromium):
    sandbox = make_sandbox(TESTED[-1])
    workspace = sandbox.workspaces["main"]
    sandbox.agent_database("main").write_bytes(b"\xa5" * 8192)
    (bystander := sandbox.state / "only-a-reset-removes-this").write_text("x")
    memory = {path: digest for path, digest in contents(workspace).items() if path.endswith(".md")}

    with jupyterlab(chromium, ["lab"], sandbox.env, sandbox.cwd) as lab:
        [copies] = (sandbox.root / "runbook/lab").iterdir()

        def execute_stops_with(words):
            lab.run_all("05_execute.ipynb")
            expect(lab.notebook.locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_contain_text(words)
            expect(lab.notebook).not_to_contain_text("Traceback")
            assert bystander.exists() and not record_of(sandbox)["execution"]

        set_in_lab(lab, "01_diagnose.ipynb", 'action = ""', 'action = "full"')
        lab.run_all()
        expect(lab.notebook).to_contain_text("agent_database_damaged")
        expect(lab.notebook.get_by_text("One chat has gone off track")).to_be_visible()

        set_in_lab(lab, "04_approve.ipynb", 'minutes = "60"', 'minutes = "0.1"')
        lab.run_all()
        expect(lab.button("Approve")).to_be_disabled()
        expect(lab.notebook).to_contain_text("Approve is disabled. The gate stands at dry_run_required")

        for stage in ("02_plan", "03_backup", "04_approve"):
            lab.run_all(f"{stage}.ipynb")
        expect(lab.button("Approve")).to_be_enabled()
        expect(lab.notebook).not_to_contain_text(str(workspace))
        lab.notebook.get_by_role("button", name="Show real paths").click()
        expect(lab.notebook).to_contain_text(str(workspace))

        decide(lab, "Approve", confirm="ful")
        expect(lab.notebook).to_contain_text("That is not this plan's action")
        assert record_of(sandbox)["approval"] is None
        decide(lab, "Reject")
        expect(lab.notebook).to_contain_text("The plan was rejected")

        decide(lab, "Approve", confirm="full")
        wait_until(lambda: record_of(sandbox)["approval"]["decision"] == "approved", "the approval")
        time.sleep(6)
        execute_stops_with("The approval has expired")

        set_in_lab(lab, "04_approve.ipynb", 'minutes = "0.1"', 'minutes = "60"')
        lab.run_all()
        decide(lab, "Approve", confirm="full")
        decide(lab, "Revoke")
        expect(lab.notebook).to_contain_text("The approval was revoked")
        execute_stops_with("The approval was revoked")

        lab.open("04_approve.ipynb")
        decide(lab, "Approve", confirm="full")
        expect(lab.button("Revoke")).to_be_enabled()
        sandbox.config.write_text(sandbox.config.read_text() + "\n// edited\n")
        execute_stops_with("changed after the approval")

        lab.run_all("04_approve.ipynb")
        lab.notebook.get_by_role("button", name="Show real paths").click()
        lab.notebook.get_by_placeholder("Your name").fill("operator")
        lab.notebook.get_by_placeholder("Type full").fill("full")
        lab.button("Approve").dblclick()
        expect(lab.notebook).to_contain_text("Approved by operator")
        approval = record_of(sandbox)["approval"]
        assert bystander.exists()
        lab.command("docmanager:save")

        for _ in range(2):
            lab.run_all("05_execute.ipynb")
        lab.open("06_verify.ipynb")
        lab.page.evaluate("() => { jupyterapp.commands.execute('notebook:run-all-cells') }")
        expect(lab.notebook.locator(".widget-hprogress", has_text="Bounded task")).to_be_visible()
        expect(lab.notebook).to_contain_text("The action ran, and the memory and the outcome were checked")
        record = record_of(sandbox)

        set_in_lab(lab, "01_diagnose.ipynb", 'action = "full"', 'action = ""')
        lab.notebook.get_by_text("One chat has gone off track").click()
        wait_until((copies / ".symptom").exists, "the pick")
        lab.run_all()
        expect(lab.notebook).to_contain_text("layer session · action new_session")

    assert ask(sandbox, "status", record["incident"], code=0)["state"] == "verified_reset"
    assert record["approval"]["nonce"] == approval["nonce"]
    assert [step["name"] for step in record["execution"]["journal"]].count("reset") == 1
    assert not bystander.exists()
    assert memory.items() <= contents(workspace).items()
    saved = (copies / "04_approve.ipynb").read_text()
    assert "approval_required" in saved and str(sandbox.root) not in saved
