"""The start page's logic. The stages run in this process, on the stand-in CLI; `test_lab.py` runs the notebooks."""

import shutil

import pytest

from runbook_lib import front
from runbook_lib.front import StartPage
from runbook_lib.front.form import COMPLAINTS, Form
from runbook_lib.gate.rules import Rule
from runbook_lib.incident.request import Request, parse_request
from runbook_lib.incident.store import Store, incident_ids
from runbook_lib.report.wording import FIELDS, command_for
from runbook_lib.stages import backup, diagnose, plan
from tests.controls import buttons, choose, fill, press, text
from tests.incidents import at_approval


@pytest.fixture(autouse=True)
def up_to_the_approval(monkeypatch):
    def run_stages(case, say):
        diagnose.name_the_layer(case, diagnose.copy_first(case))
        if case.assess().verdict.rule is Rule.UNPLANNED:
            plan.make_plan(case)
        if case.assess().verdict.rule is Rule.NO_BACKUP:
            backup.back_up(case)

    monkeypatch.setattr(front, "run_stages", run_stages)


def test_the_form_can_ask_for_everything_but_the_choice_of_install():
    asked = {*FIELDS, *(name for complaint in COMPLAINTS for name in complaint.request)}
    assert set(Request.model_fields) - asked <= {"profile", "openclaw", "container"}


def test_the_form_gives_back_the_request_that_filled_it():
    request = Request(symptom="drifted", agent="b", keep=(), decisions=("One.", "Two."), set_aside=True, fact="shed")
    assert Form(["a", "b"], dict(request)).request() == request


def test_a_near_match_is_a_button_that_asks_again_with_that_line(state):
    page = StartPage()
    fill(page, "What should it know?", "shed is lokced at dusk")
    press(page, "Find the cause")
    press(page, "The shed is locked at dusk")
    codes = [{finding.code for finding in Store(one).read().diagnosis.findings} for one in incident_ids()]
    assert sorted(("fact_near_match" in seen, "fact_loaded" in seen) for seen in codes) == [
        (False, True),
        (True, False),
    ]


def test_bad_input_opens_nothing_and_keeps_what_was_typed(state):
    page = StartPage()
    fill(page, "What should it know?", "shed")
    fill(page, "Keep in a reset", "everything")
    press(page, "Find the cause")
    assert "Unknown value everything" in text(page) and not incident_ids()
    fill(page, "Keep in a reset", "")
    press(page, "Find the cause")
    assert "fact_loaded" in Store(incident_ids()[0]).assess().reasons


def test_an_unfinished_incident_is_offered_even_when_the_install_is_gone(state):
    case = at_approval()
    shutil.rmtree(state)
    page = StartPage()
    assert "An incident is unfinished" in text(page)
    press(page, "Open it")
    assert case.id in text(page) and "Approve and reset" in buttons(page)


def test_the_smaller_way_closes_the_reset_and_says_so(state):
    reset, page = at_approval(), StartPage()
    press(page, "Open it")
    press(page, "Instead, replace a damaged database")
    [other] = set(incident_ids()) - {reset.id}
    assert f"{reset.id}, changed nothing and is now closed" in text(page) and reset.read().closed
    assert Store(other).read().diagnosis.action == "repair_database"


def test_a_reset_must_be_typed_and_a_second_click_does_nothing(state):
    case, page = at_approval(), StartPage()
    press(page, "Open it")
    press(page, "Approve and reset")
    assert "That is not this plan's action" in text(page) and not case.read().approval
    fill(page, "Type full", "full")
    reject = buttons(page)["Reject"]
    press(page, "Approve and reset")
    reject.click()
    assert case.assess().state == "ready_to_reset"
    press(page, "Close incident")
    assert case.read().closed and "Go on" not in buttons(page)


def test_a_record_that_cannot_be_read_leaves_no_earlier_picture(state):
    case, page = at_approval(), StartPage()
    press(page, "Open it")
    (case.folder / "record.json").write_text("{")
    assert "record is damaged" in text(page) and not buttons(page)


def test_a_wish_names_its_button_and_the_field_that_it_lacks(state):
    page = StartPage()
    choose(page, "I want the notes back")
    press(page, "Show the plan")
    assert "“As they were when?” is still blank" in text(page) and not incident_ids()
    fill(page, "As they were when?", "03/04/2026")
    press(page, "Show the plan")
    assert "03/04/2026" in text(page) and not incident_ids()


def test_a_wish_that_was_given_up_leaves_nothing_in_the_form():
    form = Form(["a", "b"], dict(parse_request(rollback=True, source="git:1234567", files=["a.md"], agent="b")))
    choose(form.questions, "forget one thing")
    fill(form.questions, "What should it forget?", "the gate code is 4471")
    assert form.request() == Request(action="forget", phrase="the gate code is 4471")
    assert command_for(form.request().but(openclaw="openclaw")) == "runbook forget"
    choose(form.questions, "I am not sure")
    assert form.request() == Request()


def test_a_wipe_is_typed_out_like_a_reset(state):
    page = StartPage()
    choose(page, "start afresh")
    fill(page, "Which agent?", "main")
    press(page, "Show the plan")
    press(page, "Approve and go ahead")
    assert "To approve, type wipe" in text(page) and not Store(incident_ids()[0]).read().approval
