"""Live views of one incident, for the stage notebooks and the start page."""

import getpass
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import ipywidgets as widgets

from runbook_lib.gate.vocabulary import ACTIONS, READY, STAGES, State
from runbook_lib.incident import approval
from runbook_lib.incident.assessment import Assessment, assess
from runbook_lib.incident.record import Record
from runbook_lib.incident.store import Store, now
from runbook_lib.report import briefing
from runbook_lib.report.briefing import Line
from runbook_lib.report.postmortem import PAGE, write_postmortem
from runbook_lib.report.widgets import LivePanel, fold, framed, row, with_links
from runbook_lib.report.wording import DETAILS, FRONT, POSTMORTEM, must_be_typed
from runbook_lib.report.words import Verbatim, box, inline, standing
from runbook_lib.text import moment

_STAGE = re.compile("|".join(STAGES))


class Seen(NamedTuple):
    record: Record
    found: Assessment  # it also changes with time alone, when an approval expires


def look_at(store: Store) -> Seen:
    record = store.read()
    return Seen(record, assess(record, now()))


def standing_html(panel: LivePanel, seen: Seen, step: str) -> str:
    """Where the incident stands and why, with real names. `step` is markup."""
    record, found = seen
    headline = standing(record, found)
    said = [line for line in briefing.particulars(record, found) if line.text != f"{headline.word}."]
    if found.state in READY and (given := record.approval):
        said.append(Line(Verbatim(f"Approved by {given.by}, until {moment(given.expires_at)}.")))
    parts = [
        f'<b style="font-size:1.25em">{headline.word}</b> <code style="opacity:0.7">{found.state}</code>',
        panel.lines_html([Line(found.verdict.meaning), *said]),
        f"<div><b>Next:</b> {step}</div>" if step else "",
    ]
    return box("".join(parts), headline.tone)


def postmortem_html(store: Store) -> widgets.HTML:
    write_postmortem(store)
    return widgets.HTML(framed(store.reports / PAGE))


def details_html(panel: LivePanel, sections: briefing.Briefing) -> widgets.HTML:
    return widgets.HTML(fold(DETAILS, panel.briefing_html(sections)))


class Decision:
    """The plan beside the buttons that decide on it. A click writes what `runbook approve` or `reject` writes."""

    def __init__(self, store: Store, minutes: object = approval.DEFAULT_MINUTES) -> None:
        approval.lifetime(minutes)  # refused now, not at the click
        self._store, self._minutes = store, minutes
        self._digest: str | None = None
        self.name = widgets.Text(getpass.getuser(), placeholder="Your name", layout={"width": "auto"})
        self.confirm = widgets.Text(layout={"width": "auto"})

    def draw(
        self,
        panel: LivePanel,
        seen: Seen,
        *,
        then: Callable[[], None] | None = None,
        alternatives: Sequence[widgets.Widget] = (),
    ) -> widgets.Widget:
        """With `then`, an approval is acted on at once."""
        record, found = seen
        assert found.evidence.action
        action, digest = found.evidence.action, record.planned.digest
        if self._digest not in (None, digest):
            panel.tell("The plan has changed since it was first shown here. Read it again.")
        self._digest, self.confirm.value, self.confirm.placeholder = digest, "", f"Type {action}"
        by_typing = must_be_typed(action)

        def approve() -> None:
            typed = self.confirm.value if by_typing else action
            approval.approve(self._store, by=self.name.value, confirm=typed, seen=digest, minutes=self._minutes)
            write_postmortem(self._store)
            if then:
                then()

        verb = "reset" if ACTIONS[action].is_reset else "go ahead" if briefing.is_asked_for(record) else "repair"
        label = f"Approve and {verb}" if then else "Approve"
        backed_up = "Nothing has been changed yet. The backup is made and checked, so this can be undone."
        side = [
            widgets.HTML(f'<b style="font-size:1.25em">Your decision</b><div>{backed_up}</div>'),
            widgets.HTML("".join(box(panel.lines_html([line]), "warn") for line in briefing.particulars(*seen))),
            widgets.HTML("Your name, for the report"),
            self.name,
        ]
        if by_typing:
            side += [widgets.HTML(inline(f"This is no small step. To approve it, type `{action}`")), self.confirm]
        side.append(panel.button(label, approve, "danger" if by_typing else "primary"))
        side.append(panel.button("Reject", self.reject))
        plan = widgets.HTML(panel.briefing_html(briefing.decision(record)), layout={"flex": "4 1 24em"})
        return row([plan, widgets.VBox([*side, *alternatives], layout={"flex": "1 1 15em"})])

    def reject(self) -> None:
        approval.reject(self._store, by=self.name.value)
        write_postmortem(self._store)


class IncidentPanel(LivePanel):
    def __init__(self, store: Store) -> None:
        self.store = store
        super().__init__(drill=store.read().drill)

    def look(self) -> Seen:
        return look_at(self.store)

    def standing(self, seen: Seen) -> widgets.Widget:
        step = _STAGE.sub(r'<a href="\g<0>.ipynb">\g<0></a>', self.words(seen.found.next))
        start_page = f'<a href="{FRONT}">start page</a>'
        where = f"This is incident <code>{seen.record.incident}</code>. Undo or close it on the {start_page}."
        return with_links(standing_html(self, seen, step) + where)


class ApprovalControls(IncidentPanel):
    """They never act: that is the next stage's work."""

    def __init__(self, store: Store, minutes: object = approval.DEFAULT_MINUTES) -> None:
        self.decision = Decision(store, minutes)
        super().__init__(store)

    def draw(self, seen: Seen) -> Iterator[widgets.Widget]:
        if seen.found.state is State.APPROVAL_REQUIRED:
            yield self.decision.draw(self, seen)
            yield details_html(self, briefing.details(seen.record))
            return
        yield self.standing(seen)
        if seen.found.state in READY:
            yield row([self.button("Revoke", self.decision.reject)])
        yield details_html(self, briefing.decision(seen.record) | briefing.details(seen.record))


class PrivateDetails(IncidentPanel):
    def draw(self, seen: Seen) -> Iterator[widgets.Widget]:
        sections = briefing.decision(seen.record) | briefing.checks(seen.record) | briefing.details(seen.record)
        yield widgets.HTML(fold("Show real names and paths", self.briefing_html(sections)))


class Standing(IncidentPanel):
    """The end of a stage in JupyterLab."""

    def draw(self, seen: Seen) -> Iterator[widgets.Widget]:
        yield self.standing(seen)
        page = widgets.VBox()
        yield row([self.button(POSTMORTEM, lambda: setattr(page, "children", [postmortem_html(self.store)]))])
        yield page
