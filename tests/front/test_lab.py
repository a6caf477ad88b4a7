"""Whole stories in real JupyterLab in real Chromium."""

import os
from datetime import timedelta

import psutil
from playwright.sync_api import expect

from runbook_lib.incident.store import Store, incident_ids, now
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.places import runbook_home
from runbook_lib.report.wording import FRONT
from runbook_lib.training import faults
from tests.command import ask, assert_shares_nothing, contents
from tests.lab import jupyterlab
from tests.repositories import commit

LAPTOP = {"width": 1280, "height": 800}
COUNT_CLICKS = "() => { window.clicks = 0; addEventListener('pointerdown', () => clicks++, true) }"
KEY = "sk-test-4fQ9zLm27XvB81rTq0Wd"
ERROR = '[data-mime-type="application/vnd.jupyter.stderr"]'


def in_sight(lab, *words):
    for one in words:
        expect(lab.notebook.get_by_text(one).first).to_be_in_viewport(ratio=0.99)


def read(lab, button, words):
    lab.button(button).click()
    expect(lab.notebook.frame_locator("iframe").locator("body")).to_contain_text(words)
    lab.button("Back").click()


def test_a_repair_and_its_undo_take_six_clicks_and_a_reset_has_to_be_typed(make_sandbox, chromium):
    sandbox = make_sandbox(TESTED[-1])
    note = sandbox.workspaces["main"] / "MEMORY.md"
    text = note.read_text()
    faults.empty_note(sandbox)
    (bystander := sandbox.state / "only-a-reset-removes-this").write_text("x")

    with jupyterlab(chromium, ["lab"], sandbox.env, sandbox.cwd, **LAPTOP) as lab:
        lab.start()
        lab.shows("Something is wrong")
        in_sight(lab, "MEMORY.md", "What did you notice?", "Find the cause")
        lab.notebook.get_by_label("What should it know?").fill(faults.MEMORY_FACT)
        lab.page.evaluate(COUNT_CLICKS)
        lab.button("Find the cause").click()
        lab.shows("Your decision")
        in_sight(lab, "What you lose", f"+- The {faults.MEMORY_FACT}", "Approve and repair", "Reject")
        lab.command("docmanager:save")
        assert note.read_text() == ""
        lab.button("Approve and repair").click()
        lab.shows("Repaired and verified")
        assert note.read_text() == text
        read(lab, "Post-mortem", "came back, from the search index")
        lab.button("Undo").click()
        lab.shows("Yes, undo")
        lab.button("Yes, undo").click()
        lab.shows("The action was undone")
        assert note.read_text() == "" and lab.page.evaluate("clicks") <= 6

        read(lab, "Post-mortem", "The action was undone")

        note.write_text(text)
        sandbox.agent_database("main").write_bytes(b"\xa5" * 8192)
        memory = {path: digest for path, digest in contents(note.parent).items() if path.endswith(".md")}
        lab.button("Start again").click()
        lab.notebook.get_by_text("More options").click()
        lab.ask_for("full")
        in_sight(lab, "Instead, replace a damaged database", "scheduled jobs", "Approve and reset")
        lab.notebook.get_by_placeholder("Type full").fill("ful")
        lab.button("Approve and reset").click()
        lab.shows("That is not this plan's action")
        assert bystander.exists()
        lab.notebook.get_by_placeholder("Type full").fill("full")
        lab.button("Approve and reset").dblclick()
        lab.shows("Reset and verified")
        lab.command("docmanager:save")

        for stage in ("05_execute", "06_verify"):  # what is done is not done again, and is no error
            lab.run_all(f"{stage}.ipynb")
            lab.notebook.locator(".jp-WindowedPanel-outer").evaluate("one => one.scrollTo(0, one.scrollHeight)")
            lab.shows("Reset and verified")
            expect(lab.notebook.locator(ERROR)).to_have_count(0)

    assert [one["state"] for one in ask(sandbox, "status", code=0)] == ["memory_unverified", "verified_reset"]
    assert not bystander.exists() and memory.items() <= contents(note.parent).items()
    [copies] = (sandbox.root / "runbook/lab").iterdir()
    assert "StartPage" in (copies / FRONT).read_text()
    assert_shares_nothing(copies / ".ipynb_checkpoints", faults.MEMORY_FACT, str(sandbox.root))
    assert faults.MEMORY_FACT not in (copies / FRONT).read_text()


def test_choices_are_controls_and_a_page_without_its_kernel_says_so(state, chromium, tmp_path):
    note = state / "workspace/MEMORY.md"
    commit(note.parent, when=now().timestamp() - 86_400)
    note.write_text("- The shed is locked at dusk.\n- The <b>gate</b> costs $5, the lock $9.\n")

    with jupyterlab(chromium, ["lab"], dict(os.environ), tmp_path, **LAPTOP) as lab:
        lab.start()
        lab.shows("The files show no fault")
        lab.notebook.get_by_label("What should it know?").fill("shed is lokced at dusk")
        lab.button("Find the cause").click()
        lab.shows("Not found as it was typed")
        lab.button("I mean: The shed is locked at dusk.").click()
        lab.shows("No fault found")

        lab.button("Start again").click()
        lab.button("History of the notes").click()
        lab.shows("+- The <b>gate</b> costs $5, the lock $9.")
        lab.button("Go back to before this").click()
        lab.shows("Your decision")
        lab.shows("-- The <b>gate</b> costs $5, the lock $9.")

        # Stopped, the kernel can say nothing, and JupyterLab does not notice.
        [kernel] = (one for one in psutil.Process().children(recursive=True) if "ipykernel_launcher" in one.cmdline())
        cover = lab.notebook.locator(".runbook-cover")
        kernel.suspend()
        try:
            expect(cover).to_be_visible()
        finally:
            kernel.kill()
        lab.page.get_by_role("dialog").get_by_role("button").click()  # JupyterLab starts another
        expect(cover).to_be_visible()
        lab.run_all(FRONT)
        lab.button("Reject").click()
        lab.shows("The plan was rejected")
        read(lab, "Review all incidents", "3 real incidents")
        lab.notebook.get_by_role("link", name="Plan").click()
        expect(lab.page.get_by_role("tab", name="02_plan.ipynb")).to_be_visible()
        lab.shows("Plan: what exactly would change?")

        note.write_text(f"{note.read_text()}- The key is {KEY}.\n")
        lab.page.get_by_role("tab", name=FRONT).click()
        lab.button("Start again").click()
        lab.notebook.get_by_label("I want it to forget one thing").check()
        lab.notebook.locator("input[type=password]").fill(KEY)
        lab.command("docmanager:save")
        lab.button("Show the plan").click()
        lab.shows("Your decision")
        in_sight(lab, "Rotate it first", "Approve and go ahead")
        assert KEY not in lab.notebook.inner_text()
        lab.command("docmanager:save")
    assert "$9" in note.read_text()
    saved = "".join(path.read_text() for path in runbook_home().glob("lab/**/*") if path.is_file())
    assert "no longer live" in saved and KEY not in saved and "$9" not in saved


def test_the_stages_by_themselves_never_show_or_act_on_what_is_past(state, chromium, tmp_path):
    before = contents(state)

    with jupyterlab(chromium, ["lab"], dict(os.environ), tmp_path) as lab:

        def stops_with(stage, words):
            lab.run_all(f"{stage}.ipynb")
            expect(lab.notebook.locator(ERROR).first).to_contain_text(words)
            expect(lab.notebook).not_to_contain_text("Traceback")

        def approve():
            lab.notebook.get_by_placeholder("Type full").fill("full")
            lab.button("Approve").click()
            lab.shows("Approved by")

        lab.run_all("01_diagnose.ipynb")
        lab.shows("No fault found")
        lab.set("01_diagnose.ipynb", 'agent = ""', 'agent = "mian"')
        stops_with("01_diagnose", "agent")
        expect(lab.notebook).not_to_contain_text("No fault found")

        lab.set("01_diagnose.ipynb", 'agent = "mian"', 'agent = ""')
        lab.set("01_diagnose.ipynb", 'layer = ""\naction = ""', 'layer = "state"\naction = "full"')
        lab.run_all()
        lab.shows("This is a new incident")
        for stage in ("02_plan", "03_backup", "04_approve"):
            lab.notebook.locator(".runbook-live").get_by_role("link", name=stage).click()
            expect(lab.page.get_by_role("tab", name=f"{stage}.ipynb")).to_be_visible()
            lab.run_all(f"{stage}.ipynb")
        approve()
        [store] = (one for one in map(Store, incident_ids()) if one.read().approval)
        stops_with("01_diagnose", f"working on incident {store.id}")

        lab.open("04_approve.ipynb")
        store.write(approval=store.read().approval.but(expires_at=now() - timedelta(seconds=1)))
        lab.shows("The approval has expired")
        expect(lab.notebook).not_to_contain_text("Approved by")
        stops_with("05_execute", "The approval has expired")

        lab.open("04_approve.ipynb")
        approve()
        lab.page.evaluate("() => jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
        expect(lab.notebook.locator(".runbook-cover")).to_be_visible()
        lab.run_all("04_approve.ipynb")
        lab.button("Revoke").click()
        lab.shows("The approval was revoked")
        lab.command("docmanager:save")
        stops_with("05_execute", "The approval was revoked")
        lab.run_all("07_postmortem.ipynb")
        lab.button("Post-mortem").click()
        expect(lab.notebook.frame_locator("iframe").locator("body")).to_contain_text("revoked")

    assert contents(state) == before and len(incident_ids()) == 2
    [saved] = runbook_home().glob("lab/*/04_approve.ipynb")
    assert "no longer live" in saved.read_text() and str(state) not in saved.read_text()
