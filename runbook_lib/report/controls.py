"""The approval controls. A click only writes the record that `runbook approve` writes; it never acts."""

from collections.abc import Callable

import ipywidgets as widgets

from runbook_lib.errors import explain
from runbook_lib.gate.vocabulary import READY
from runbook_lib.incident import approval
from runbook_lib.incident.store import Store
from runbook_lib.report.briefing import plan_briefing
from runbook_lib.report.widgets import Briefer, Panel
from runbook_lib.report.words import Verbatim, box, in_a_drill, inline
from runbook_lib.text import moment


class ApprovalControls(Panel):
    placeholder = (
        "The approval controls work in JupyterLab. At a terminal: runbook approve ID --by NAME --confirm ACTION"
    )

    def __init__(self, store: Store, minutes: object = approval.DEFAULT_MINUTES) -> None:
        approval.lifetime(minutes)  # refused now, not at the click
        self._store, self._minutes = store, minutes
        # What is on the screen, and so the only plan that a click may approve.
        self._shown = store.read()
        action = (self._shown.diagnosis and self._shown.diagnosis.action) or "the action"
        self._briefer = Briefer(lambda: plan_briefing(self._shown), always=True)
        self.name = widgets.Text(description="Name", placeholder="Your name")
        self.confirm = widgets.Text(description="Action", placeholder=f"Type {action}")
        self.approve = self._button("Approve", "danger", self._approve)
        self.reject = self._button("Reject", "", self._reject)
        self.revoke = self._button("Revoke", "", self._reject)
        self.status = widgets.HTML()
        buttons = widgets.HBox([self.approve, self.reject, self.revoke])
        super().__init__([self._briefer, widgets.HBox([self.name, self.confirm]), buttons, self.status])
        self._refresh()

    def _button(self, label: str, style: str, work: Callable[[], None]) -> widgets.Button:
        def clicked(button: widgets.Button) -> None:
            if button.disabled:
                return  # the second half of a double click
            try:
                work()
                self._refresh()
            except Exception as failure:  # Jupyter would swallow it
                self._refresh(str(explain(failure)))

        button = widgets.Button(description=label, button_style=style)
        button.on_click(clicked)
        return button

    def _approve(self) -> None:
        seen = self._shown.plan.digest if self._shown.plan else "no plan"
        approval.approve(self._store, by=self.name.value, confirm=self.confirm.value, seen=seen, minutes=self._minutes)

    def _reject(self) -> None:
        approval.reject(self._store, by=self.name.value)

    def _refresh(self, problem: str = "") -> None:
        before, self._shown = self._shown.plan, self._store.read()
        record, found = self._shown, self._store.assess()
        if before and record.plan and before.digest != record.plan.digest:
            self.confirm.value = ""  # a new plan has to be confirmed anew
        self._briefer.refresh()
        obstacle, approved = approval.obstacle_to_approval(self._store), found.state in READY
        self.approve.disabled = bool(obstacle)
        self.approve.tooltip = obstacle or ""
        self.revoke.disabled = not approved
        self.reject.disabled = approved or not record.plan or bool(record.execution)
        if problem:
            words, tone = f"Not recorded. {problem}", "bad"
        elif approved and (given := record.approval):
            until = moment(given.expires_at)
            words = Verbatim(f"Approved by {given.by}, until {until}. Nothing has run yet: open 05_execute.")
            tone = "good"
        elif obstacle:
            step = in_a_drill(found.next) if record.drill else found.next
            words, tone = f"Approve is disabled. {obstacle} Next: {step}", "bad"
        else:
            asked = f"To approve, give your name and type `{found.evidence.action}`."
            words, tone = " ".join([*(note.text for note in found.notes), asked]), "warn"
        self.status.value = box(inline(words), tone)
