"""The operator's words survive, and stay text."""

import json
import shutil

import papermill
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from runbook_lib.places import notebook_folder
from runbook_lib.report.account import MAX_ACCOUNT_BYTES, TOPICS, action_items, read_account, save_topic
from runbook_lib.report.document import as_html, as_markdown
from runbook_lib.report.form import AccountForm
from runbook_lib.report.postmortem import postmortem_of, write_postmortem
from tests.command import runbook
from tests.receipts import NOW, changed, receipts_in, stored

AWKWARD = (
    *("<script>alert(1)</script>", "| a | b |", "[x](http://127.0.0.1/)", "![x](http://127.0.0.1/x.png)", "@team"),
    *("#12", "$a$", "`", "```", "~~~", "## Cause", "\\## Cause", "\\", "**b**", "{{ 7 * 7 }}", "<!--", "é", " ", "\n"),
)
awkward_text = st.lists(st.sampled_from(AWKWARD), max_size=8).map(lambda parts: f"start\n{''.join(parts)}\nend")


@pytest.fixture
def store(tmp_path):
    store = stored(receipts_in("verified_reset"), tmp_path)
    write_postmortem(store)
    return store


def structure(markdown):
    """Every token, with the contents of code left out."""
    blocks = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown)
    tokens = [token for block in blocks for token in block.children or [block]]
    return [(token.type, "" if token.type in ("fence", "code_inline") else token.content) for token in tokens]


@given(awkward_text)
def test_whatever_is_typed_changes_no_markup(text):
    def document(words):
        notes = dict.fromkeys(TOPICS, words) | {"action_items": words.replace("\n", " ")}
        return postmortem_of(changed(receipts_in("verified_reset"), "approval", by=words), NOW, notes)

    typed, plain = document(text), document("plain")
    assert structure(as_markdown(typed)) == structure(as_markdown(plain))
    assert as_html(typed).count("<") == as_html(plain).count("<")


@given(awkward_text)
def test_what_is_saved_is_read_back(tmp_path, text):
    (tmp_path / "notes.txt").write_text("## Cause\nthe cause")
    save_topic(tmp_path, "trigger", text)
    assert read_account(tmp_path) == {"trigger": "\n".join(map(str.rstrip, text.split("\n"))), "cause": "the cause"}


def test_notes_survive_regeneration_and_an_untouched_or_emptied_form(store):
    form = AccountForm(store)
    form.boxes["cause"].value = "The disk filled up."  # leaving the box is enough
    before = (store.reports / "notes.txt").read_bytes()
    again = AccountForm(store)
    assert again.boxes["cause"].value == "The disk filled up."
    again.boxes["cause"].value = ""
    again.button.click()
    assert "An empty box erases nothing" in again.status.value and "report holds" not in again.status.value
    page = write_postmortem(store)
    assert (store.reports / "notes.txt").read_bytes() == before
    assert "The disk filled up." in page.read_text() and "The disk filled up." in page.with_suffix(".md").read_text()


@pytest.mark.slow
def test_running_the_notebook_again_keeps_the_notes_and_shows_no_path(store, tmp_path):
    save_topic(store.reports, "cause", "The disk filled up.")
    source = notebook_folder() / "07_postmortem.ipynb"
    ran = papermill.execute_notebook(source, None, {"incident": store.id}, progress_bar=False)
    outputs = str([cell.get("outputs") for cell in ran.cells])
    assert "Was anything lost?" in outputs and str(tmp_path) not in outputs
    assert "The disk filled up." in (store.reports / "postmortem.html").read_text()


def test_an_open_form_keeps_what_was_edited_in_the_file_meanwhile(store):
    save_topic(store.reports, "cause", "first thought")
    save_topic(store.reports, "action_items", "- Buy a UPS")
    form, file = AccountForm(store), store.reports / "notes.txt"
    by_hand = file.read_text().replace("first", "second") + "- Added by hand\n\n## Lessons\n\n  Sleep first.\n"
    file.write_text(by_hand)
    form.boxes["action_items"].value = "- [x] Buy a UPS"
    form.boxes["lucky"].value = "It was a Sunday."
    assert read_account(store.reports) == {
        "cause": "second thought",
        "lucky": "It was a Sunday.",
        "action_items": "- [x] Buy a UPS\n\n- Added by hand",
        "other": "## Lessons\n\n  Sleep first.",
    }
    assert "Added by hand" in form.boxes["action_items"].value
    assert "Added by hand" in (store.reports / "postmortem.html").read_text()


def test_an_empty_form_does_not_claim_to_have_saved(store):
    form = AccountForm(store)
    form.button.click()
    assert "nothing to save" in form.status.value


def test_a_heading_of_the_operators_own_is_neither_cut_short_nor_an_action_item(store):
    text = "## Action items\n2027. Replace the disk\n### Soon\n- Ask\n"
    own = "## Lessons learned\nMany\n## Cause of the outage\nRain"
    (store.reports / "notes.txt").write_text(text + own)
    account = read_account(store.reports)
    assert [item.text for item in action_items(account)] == ["2027. Replace the disk", "Soon: Ask"]
    assert account.keys() == {"action_items", "other"}
    assert own in write_postmortem(store).read_text()


@pytest.mark.slow
def test_a_report_folder_alone_is_enough_to_write_its_page_again(store, tmp_path):
    moved = store.reports.rename(tmp_path / "moved")
    (moved / "notes.txt").write_text("## Cause\nThe disk filled up.")
    assert "lacks your account" in runbook("report", store.id, code=0).stderr
    shutil.rmtree(store.folder)
    assert json.loads(runbook("report", moved, "--json", code=0).stdout)["state"] == "verified_reset"
    page = (moved / "postmortem.html").read_text()
    assert "The disk filled up." in page
    (moved / "05_execute.json").unlink()
    assert "05_execute.json is missing" in runbook("report", moved, code=1).stderr
    assert (moved / "postmortem.html").read_text() == page


@pytest.mark.slow
def test_the_id_of_a_drill_whose_sandbox_is_gone_finds_its_report(store, tmp_path, monkeypatch):
    monkeypatch.setenv("RUNBOOK_REPORTS", str(tmp_path))
    save_topic(folder := store.reports, "cause", "It was a drill.")
    shutil.rmtree(store.folder)
    runbook("report", store.id, code=0)
    assert "It was a drill." in (folder / "postmortem.md").read_text()


def test_a_file_edited_by_hand_loses_no_line(store):
    text = (
        "\ufeffAbove all\r\n# TRIGGER: \r\nPower cut\r\n### My own heading\r\n"
        "##\u00a0went\u00a0 well\r\nCalm\r\n## Trigger: Twice"
    )
    (store.reports / "notes.txt").write_bytes(text.encode())
    assert read_account(store.reports) == {
        "other": "Above all",
        "trigger": "Power cut\n### My own heading\nTwice",
        "went_well": "Calm",
    }
    assert "Above all" in write_postmortem(store).read_text()


@pytest.mark.parametrize(
    "data",
    [
        "## Cause\ncafé".encode("cp1252"),
        "## Cause\nx".encode("utf-16"),
        "x".encode("utf-16-le"),
        b"x" * (MAX_ACCOUNT_BYTES + 1),
    ],
    ids=["cp1252", "utf-16", "utf-16 unmarked", "too long"],
)
def test_an_unusable_file_is_named_on_the_page_and_left_untouched(store, data):
    (store.reports / "notes.txt").write_bytes(data)
    assert "so the report leaves it out" in write_postmortem(store).read_text()
    form = AccountForm(store)
    form.boxes["cause"].value = "new"
    form.button.click()
    assert "leaves it out" in form.status.value and form.boxes["cause"].value == "new"
    assert (store.reports / "notes.txt").read_bytes() == data


def test_action_items_are_read_however_they_are_listed_and_open_ones_are_counted():
    text = "- [x] Buy a UPS\n\n2. Ask why\n[X] Tell the team\n-5 degrees is too cold\n- \n- [ ]\n-[x]Rest"
    assert [(task.text, task.done) for task in action_items({"action_items": text})] == [
        ("Buy a UPS", True),
        ("2. Ask why", False),
        ("Tell the team", True),
        ("-5 degrees is too cold", False),
        ("Rest", True),
    ]
    assert "2 action items to do" in as_html(postmortem_of(receipts_in("verified_reset"), NOW, {"action_items": text}))
