import os
import re

import nbformat
import pytest
from playwright.sync_api import expect

from runbook_lib.runner.lab import WIDGET
from runbook_lib.training.exercises import Question
from runbook_lib.training.lessons import lay_out_lessons, lessons
from tests.command import runbook
from tests.lab import jupyterlab

each_lesson = pytest.mark.parametrize("lesson", lessons(), ids=lambda path: path.stem)


def cells(path, kind):
    return [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == kind]


@each_lesson
def test_a_lesson_is_stored_whole_for_nbval_and_without_dead_widgets(lesson):
    code = cells(lesson, "code")
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert all(cell.outputs for cell in code[1:])
    assert WIDGET not in lesson.read_text("utf-8")


@each_lesson
def test_a_lesson_asks_questions_that_each_have_one_right_answer(lesson):
    names, values = {}, []
    for cell in cells(lesson, "code"):
        exec(cell.source, names)
        values += [eval(cell.source.splitlines()[-1], names)] if cell.outputs else []
    questions = [value for value in values if isinstance(value, Question)]
    assert {sum(answer.right for answer in question.answers.values()) for question in questions} == {1}


def reading_order():
    """Each cell's words, with every answer unfolded. The link to the next lesson may name what that will explain."""
    for lesson in lessons():
        for cell in nbformat.read(lesson, as_version=4).cells:
            shown = "".join(
                output.data["text/html"] for output in cell.get("outputs", ()) if "text/html" in output.data
            )
            yield cell.source.split("\nNext: ")[0] if cell.cell_type == "markdown" else re.sub("<[^>]+>", " ", shown)


def test_no_term_comes_before_the_paragraph_that_explains_it():
    terms = "layer,session,workspace,index,exit code,runbook,scope,gate,evidence,incident,plan,dry run,target,archive"
    parts = list(reading_order())
    for term in [*terms.split(","), "hash", "snapshot", "canary", "post-mortem"]:
        first = next(part for part in parts if re.search(rf"\b{term}(e?s)?\b", part.split("\n", 1)[-1], re.IGNORECASE))
        assert re.search(rf"\*\*[^*]*{term}(e?s)?\*\*", first), f"{term}: {first}"


def test_each_lesson_links_to_the_next():
    links = [re.findall(r"\]\((.+?)\)", cells(lesson, "markdown")[-1].source) for lesson in lessons()]
    assert links == [*([lesson.name] for lesson in lessons()[1:]), []]


def test_a_working_copy_keeps_the_learners_notes_and_loses_its_dead_widgets():
    copy = lay_out_lessons() / lessons()[0].name
    notebook = nbformat.read(copy, as_version=4)
    saved = nbformat.v4.new_output("display_data", {WIDGET: {"model_id": "gone"}, "text/plain": "A question"})
    notebook.cells.append(nbformat.v4.new_code_cell("# my own note", outputs=[saved]))
    nbformat.write(notebook, copy)
    lay_out_lessons()
    mine = cells(copy, "code")[-1]
    assert mine.source == "# my own note" and mine.outputs[0].data == {"text/plain": "A question"}


@pytest.mark.parametrize("arguments", [["--seed", "3"], ["--blind", "--seed", "-1"], ["backup"]])
def test_bad_usage_is_refused_before_anything_is_set_up(arguments):
    assert "Next:" in runbook("learn", *arguments, code=2).stderr
    assert not os.path.exists(os.environ["RUNBOOK_HOME"])


def test_a_learner_works_through_a_lesson_in_jupyterlab(chromium, tmp_path):
    with jupyterlab(chromium, ["learn"], dict(os.environ), tmp_path, height=5600) as lab:
        lab.open("2_narrowest_scope.ipynb")
        page = lab.notebook
        expect(page).to_contain_text("What to take away")
        expect(page).not_to_contain_text("Error displaying widget")
        page.locator("summary", has_text="repair_memory").click()  # before anything has run
        expect(page.get_by_text("there is nothing to restore")).to_be_visible()

        lab.run_all()
        memory = page.get_by_role("row").filter(has_text="The memory of agent research")
        expect(lab.button("full")).to_be_visible()
        expect(memory).to_contain_text("stays")
        lab.button("full").click()
        expect(memory).to_contain_text("DELETED")

        for number, wrong, right, reason in (
            (0, "(full)", "(reindex)", "only a copy of that"),
            (1, "(config)", "(repair_database)", "only that one is replaced"),
            (2, "runbook rollback", "runbook forget", "It is one phrase"),
            (5, "(ready_to_reset)", "(over_scoped)", "The fault is in one chat"),
            (6, "(over_scoped)", "(uncertain)", "Nobody knows which layer"),
        ):
            question = page.locator(".widget-vbox", has=lab.page.locator(".widget-radio-box")).nth(number)
            question.get_by_label(wrong).check()
            expect(question).to_contain_text("Not that one.")
            question.get_by_label(right).check()
            expect(question).to_contain_text(re.compile(f"Right\\..*{reason}"))

        page.get_by_role("link", name="Lesson 3").click()
        expect(lab.page.get_by_role("heading", name="Lesson 3. Reading a dry run")).to_be_visible()

        lab.page.set_viewport_size({"width": 800, "height": 4200})
        lab.run_all("4_backup.ipynb")
        options = lab.notebook.locator(".widget-radio-box label")
        expect(options.first).to_contain_text("openclaw.json")
        assert not options.evaluate_all("all => all.filter(one => one.scrollHeight > one.clientHeight + 2).length")
