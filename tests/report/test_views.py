"""What cards, tables and the approval controls show."""

import papermill
import pytest
from playwright.sync_api import sync_playwright

from runbook_lib.places import notebook_folder
from runbook_lib.report import tables
from runbook_lib.report.briefing import Line, plan_briefing
from runbook_lib.report.card import state_card
from runbook_lib.report.controls import ApprovalControls
from runbook_lib.report.widgets import briefing_html
from tests.receipts import NOW, changed, every_kind, receipts_in, stored

WARNING = "would see your real install"
DIFF = "--- /a/MEMORY.md\n+++ index\n@@ -1,3 +1,2 @@\n - stays\n-- goes\n--- goes too\n+- <b>comes</b> \u202egnp.exe\n"


@pytest.mark.parametrize("kind", every_kind())
def test_the_card_of_a_drill_warns_that_a_terminal_is_outside_it(kind):
    drill, real = (state_card(every_kind()[kind].model_copy(update={"drill": d}), NOW).text for d in (True, False))
    assert WARNING in drill and "At a terminal" not in drill
    assert WARNING not in real


def test_the_controls_of_a_drill_offer_no_terminal_command(tmp_path):
    status = ApprovalControls(stored(receipts_in("dry_run_required", drill=True), tmp_path)).status.value
    assert WARNING in status and "runbook resume" not in status


@pytest.mark.slow
def test_a_closed_gate_in_a_drill_offers_no_terminal_command(tmp_path):
    store = stored(receipts_in("dry_run_required", drill=True), tmp_path)
    with pytest.raises(papermill.PapermillExecutionError) as raised:
        papermill.execute_notebook(notebook_folder() / "03_backup.ipynb", None, {"incident": store.id})
    [line] = raised.value.traceback
    assert "(02_plan)" in line and WARNING in line and "runbook resume" not in line


def test_the_name_of_an_approver_is_shown_as_it_was_typed(tmp_path):
    receipts = receipts_in("ready_to_reset")
    receipts = changed(receipts, "approval", by="<i>`x`", expires_at=NOW.replace(year=9000))
    for markup in (tables.decision(receipts).html, ApprovalControls(stored(receipts, tmp_path)).status.value):
        assert "&lt;i&gt;`x`" in markup


def test_a_hidden_diff_says_how_to_see_it(tmp_path):
    record = changed(stored(receipts_in("ready_to_repair"), tmp_path).read(), "plan", diff=DIFF)
    hidden = briefing_html(plan_briefing(record), private=False)
    assert "Press <b>Show real paths</b>" in hidden and "goes too" not in hidden


@pytest.mark.slow
def test_a_diff_tells_what_goes_from_what_comes_and_stays_text(chromium):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.set_content(briefing_html({"The change": [Line("", DIFF, is_diff=True)]}, private=True))
        assert page.locator("pre").text_content() == DIFF.replace("\u202e", r"\u202e")
        colours = page.locator("pre div").evaluate_all("all => all.map(one => getComputedStyle(one).backgroundColor)")
    grey, red, green = (f"rgba({rgb}, 0.22)" for rgb in ("128, 128, 128", "229, 72, 77", "46, 160, 67"))
    assert colours == [grey, red, red, green]
