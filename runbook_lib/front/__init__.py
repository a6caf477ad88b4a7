"""The start page: a whole incident in one tab. It runs the stage notebooks as `runbook run` does, and adds no step."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ipywidgets as widgets

from runbook_lib import notebook
from runbook_lib.front import asides
from runbook_lib.front.form import Form
from runbook_lib.front.overview import Overview, survey
from runbook_lib.gate.reasons import Option
from runbook_lib.gate.vocabulary import ACTIONS, STAGES, State
from runbook_lib.incident import approval
from runbook_lib.incident.assessment import is_unfinished
from runbook_lib.incident.case import Case
from runbook_lib.incident.request import Request
from runbook_lib.report import briefing, wording
from runbook_lib.report.briefing import Briefing, Line
from runbook_lib.report.controls import Decision, Seen, details_html, look_at, postmortem_html, standing_html
from runbook_lib.report.form import AccountForm
from runbook_lib.report.postmortem import write_postmortem
from runbook_lib.report.widgets import LivePanel, notice, row, with_links
from runbook_lib.report.words import COLOURS, box, lower_first, standing
from runbook_lib.runner import APPROVE, choices_needed, next_stage, run_stages
from runbook_lib.stages import undo
from runbook_lib.text import moment, printable

_STAGES = dict(zip(STAGES, ("Diagnose", "Plan", "Back up", "Approve", "Act", "Verify", "Report"), strict=True))
_STAGE_NAMED = re.compile(rf" \(({'|'.join(STAGES)})\)")  # this page opens no stage to go on
_DRILL = "This is a drill, on a throwaway OpenClaw with a home folder of its own. Yours is not touched."
_LISTED = 5


class Start(NamedTuple):
    """What is on the screen before there is an incident."""

    overview: Overview
    form: Form
    request: Request | None = None  # one that cannot go ahead without a choice
    choices: Sequence[Line] = ()


class Working(NamedTuple):
    seen: Seen
    words: str


class Question(NamedTuple):
    """Asked before a step that has no plan to approve. It lapses when the record changes."""

    seen: Seen
    words: str
    warning: str
    preview: Briefing
    yes: str
    work: Callable[[], None]


class Aside(NamedTuple):
    """Something to read, in place of the page until the reader goes back."""

    draw: Callable[[], Iterable[widgets.Widget]]


Screen = Start | Working | Question | Aside | Seen


class StartPage(LivePanel):
    def __init__(self) -> None:
        self._start: Start | None = None
        self._case: Case | None = None
        self._work = ""  # what is being done at the moment
        self._question: Question | None = None
        self._aside: Aside | None = None
        self._asked = Request()  # an incident that has ended no longer holds its phrases
        if incident := notebook.current_incident():
            self._take_up(incident)
        super().__init__(drill=bool(os.environ.get("RUNBOOK_DRILL")))

    def look(self) -> Screen:
        if self._aside:
            return self._aside
        if not self._case:
            self._start = self._start or _new_start({})
            return self._start
        seen = look_at(self._case)
        if self._work:
            return Working(seen, self._work)
        return self._question if self._question and self._question.seen == seen else seen

    def draw(self, view: Screen) -> Iterator[widgets.Widget]:
        if self.drill:
            yield widgets.HTML(f"<small>{_DRILL}</small>")
        match view:
            case Start():
                yield from self._draw_start(view)
            case Working(seen, words):
                yield self._stage_row(seen)
                patience = "This can take a minute. The page moves on by itself, and ■ in the toolbar stops it safely."
                yield widgets.HTML(notice(f"{words}…", patience, "wait"))
            case Question():
                yield widgets.HTML(notice(view.words, self.words(view.warning), "warn"))
                yield widgets.HTML(self.briefing_html(view.preview))
                yield row([self.button("No, leave it", self._go_back), self.button(view.yes, view.work, "danger")])
            case Aside():
                yield row([self.button("Back", self._go_back)])
                yield from view.draw()
            case Seen():
                yield self._stage_row(view)
                yield from self._draw_incident(view)

    def _go_back(self) -> None:
        self._question = self._aside = None

    def _show_history(self, typed: Mapping[str, Any]) -> None:
        self._aside = Aside(partial(asides.history, self, asides.changes_for(typed), self._open))

    def _show_review(self) -> None:
        page = asides.review()
        self._aside = Aside(lambda: [page])

    def _show_postmortem(self) -> None:
        page = postmortem_html(self.case)
        self._aside = Aside(lambda: [page])

    # Before an incident

    def _draw_start(self, start: Start) -> Iterator[widgets.Widget]:
        overview, form, request, choices = start
        if request:
            yield widgets.HTML(notice("There is a choice to make", self.lines_html(choices), "wait"))
            yield self._choices(request, choices)
            yield row([self.button(wording.START_AGAIN, partial(self._show_start, dict(request)))])
            return
        for seen in overview.unfinished[:_LISTED]:
            yield self._listed(seen, "<b>An incident is unfinished.</b> ", "bad" if seen.record.execution else "warn")
        if len(overview.unfinished) > _LISTED:
            yield widgets.HTML(f"{len(overview.unfinished) - _LISTED} older incidents are unfinished too.")
        yield widgets.HTML(overview.html(self))
        yield form.questions
        begin = self.button(wording.START, lambda: self._open(form.request()), "primary")
        form.name_the_button(begin)
        history = self.button(wording.HISTORY, lambda: self._show_history(form.typed))
        yield row([begin, history, self.button(wording.LOOK, lambda: self._show_start(form.typed))])
        yield widgets.HTML("Nothing is changed until you have seen a plan and approved it.")
        yield form.more
        if overview.finished:
            earlier = [self._listed(seen, "", "plain") for seen in overview.finished[:_LISTED]]
            earlier.append(row([self.button(wording.REVIEW, self._show_review)]))
            yield widgets.Accordion([widgets.VBox(earlier)], titles=["Earlier incidents, to read or undo"])

    def _listed(self, seen: Seen, lead: str, tone: str) -> widgets.Widget:
        record, action = seen.record, ACTIONS.get(seen.found.evidence.action or "")
        about = f"Opened on {moment(record.opened_at)}" + (f", to {lower_first(action.summary)}" if action else "")
        said = widgets.HTML(box(f"{lead}{standing(*seen).word}. {about}.", tone), layout={"flex": "1 1 20em"})
        return row([said, self.button("Open it", partial(self._take_up, record.incident))])

    def _show_start(self, given: Mapping[str, Any]) -> None:
        self._start, self._case = _new_start(given), None

    def _open(self, request: Request) -> None:
        if choices := choices_needed(request, os.environ):
            self._start, self._case = _new_start({})._replace(request=request, choices=choices), None
            self._aside = None
            return
        self._take_up(Case.open(request).id, request)
        self._go_on()

    def _take_up(self, incident: str, asked: Request | None = None) -> None:
        case = Case(incident)
        self._decision, self._account = Decision(case), AccountForm(case)
        notebook.make_current(incident)
        self._case, self._asked, self._aside = case, asked or case.read().request, None

    # An incident

    @property
    def case(self) -> Case:
        assert self._case
        return self._case

    def _draw_incident(self, seen: Seen) -> Iterator[widgets.Widget]:
        record, found = seen
        plan, why = briefing.decision(record), briefing.particulars(record, found)
        unfinished = is_unfinished(record, found)
        if found.state is State.APPROVAL_REQUIRED and unfinished:
            choices = self._choices(self._asked, [line for said in plan.values() for line in said])
            yield self._decision.draw(self, seen, then=self._go_on, alternatives=[choices])
            yield details_html(self, briefing.details(record))
            return
        goes_on = unfinished and bool(next_stage(self.case))
        if goes_on and not any(reason.next for reason in found.notes):
            step = f"Press “{wording.GO_ON}”."
        else:
            step = self.words(_STAGE_NAMED.sub("", found.next)) if unfinished or not record.plan else ""
        yield widgets.HTML(standing_html(self, seen, step))
        if not record.execution:
            findings = record.diagnosis.findings if record.diagnosis else ()
            cause = [line for line in briefing.cause(record).get(briefing.WRONG, ()) if line not in why]
            yield widgets.HTML(self.briefing_html({briefing.WRONG: cause} if cause else {}))
            yield self._choices(self._asked, [*why, *briefing.lines(findings, record.names)])
        elif not record.undone:
            yield widgets.HTML(self.briefing_html(briefing.checks(record)))
        history = partial(self._show_history, dict(self._asked))
        named = [self.button(wording.HISTORY, history)] if wording.HISTORY in step else []
        yield row([*self._buttons_for(seen, goes_on=goes_on), *named])
        yield details_html(self, plan | briefing.details(record))
        if record.execution:
            yield widgets.Accordion([self._account], titles=["Add your own account to the post-mortem"])

    def _buttons_for(self, seen: Seen, *, goes_on: bool) -> Iterator[widgets.Widget]:
        record = seen.record
        if goes_on:
            yield self.button(wording.GO_ON, self._go_on, "primary")
        yield self.button(wording.POSTMORTEM, self._show_postmortem)
        yield self.button(wording.REVIEW, self._show_review)
        if record.execution and not record.forgotten:
            direction: undo.Direction = "redo" if record.undone and not record.interrupted else "undo"
            label = wording.REDO if direction == "redo" else wording.UNDO
            yield self.button(label, partial(self._preview_reversal, direction))
        if is_unfinished(*seen) and not record.interrupted:
            yield self.button(wording.CLOSE, self._close)
        yield self.button(wording.START_AGAIN, self._start_again)

    def _choices(self, request: Request, said: Sequence[Line]) -> widgets.Widget:
        buttons = [
            self.button(printable(wording.on_a_button(one.label)), partial(self._choose, request, one))
            for one in briefing.options_in(said)
        ]
        return widgets.VBox(buttons, layout={"align_items": "flex-start"})

    def _stage_row(self, seen: Seen) -> widgets.Widget:
        record, chips = seen.record, []
        last = {step.name: step for step in record.timeline}
        waiting = next_stage(self.case) if is_unfinished(*seen) else None
        for stage, name in _STAGES.items():
            step = last.get(stage)
            if self._work and step and step is record.timeline[-1] and not step.finished_at:
                mark, tone = "▶ ", "wait"
            elif stage == waiting:
                mark, tone = "▶ ", "wait" if self._work else standing(*seen).tone
            elif step and (not waiting or stage < waiting) and (stage != APPROVE or seen.found.evidence.approved):
                mark, tone = "✓ ", "good"
            else:
                mark, tone = "", "plain"
            executed = _copy_to_open(self.case.reports / f"{stage}.ipynb")
            label = f'<a href="{executed}">{name}</a>' if executed else name
            style = f"border:1px solid rgb({COLOURS[tone]});border-radius:10px;padding:1px 9px;margin:2px 4px 2px 0"
            chips.append(f'<span class="runbook-stage" style="{style};display:inline-block">{mark}{label}</span>')
        return with_links(f'{"".join(chips)} <small style="opacity:0.7">{record.incident}</small>')

    def _go_on(self) -> None:
        with self._working("Working through the stages"):
            run_stages(self.case, say=lambda _: None)

    @contextmanager
    def _working(self, words: str) -> Iterator[None]:
        self._work = words
        self.refresh()
        try:
            yield
        finally:
            self._work = ""

    def _close(self) -> None:
        approval.close(self.case, by=self._decision.name.value)
        write_postmortem(self.case)

    def _choose(self, request: Request, option: Option) -> None:
        """A diagnosis is made once, so another choice is another incident."""
        chosen = request.amended(option.request)
        if self._case:
            self._leave()
        self._open(chosen)

    def _start_again(self) -> None:
        """What was asked stays in the form, unless it has been done."""
        self._leave()
        self._show_start({} if self.case.read().execution else dict(self._asked))

    def _leave(self) -> None:
        """One that has acted stays open, and the start page lists it."""
        seen = look_at(self.case)
        if is_unfinished(*seen) and not seen.record.execution:
            self._close()
            self.tell(f"The earlier incident, `{self.case.id}`, changed nothing and is now closed.")

    # Undo

    def _preview_reversal(self, direction: undo.Direction) -> None:
        seen = look_at(self.case)
        words = "Go back to how it was before?" if direction == "undo" else "Take the undo back?"
        warning = "Going back also brings back any fault that was mended." if direction == "undo" else ""
        preview = briefing.reversal(**undo.preview(self.case, direction).paths)
        self._question = Question(seen, words, warning, preview, f"Yes, {direction}", partial(self._reverse, direction))

    def _reverse(self, direction: undo.Direction) -> None:
        with self._working("Putting files back"):
            undo.revert(self.case, direction)
            write_postmortem(self.case)
        if self.case.read().service_stopped:
            self.tell("The gateway service was stopped and is not running again. Start it, or its container.")


def _new_start(given: Mapping[str, Any]) -> Start:
    overview = survey()
    return Start(overview, Form(overview.agents, given))


def _copy_to_open(executed: Path) -> Path | None:
    """JupyterLab serves only its own folder, and saves into what it opens."""
    if not executed.exists():
        return None
    copy = Path(executed.parent.name, executed.name)
    if not copy.exists() or copy.stat().st_mtime < executed.stat().st_mtime:
        copy.parent.mkdir(exist_ok=True)
        shutil.copyfile(executed, copy)
    return copy
