"""The form in 07_postmortem. It edits the same file that the operator can edit by hand."""

import html
from typing import Any

import ipywidgets

from runbook_lib.errors import explain
from runbook_lib.incident.store import Store
from runbook_lib.report.account import NOTES_FILE, TOPICS, read_notes, save_notes
from runbook_lib.report.postmortem import write_postmortem
from runbook_lib.report.widgets import Panel


class NotesForm(Panel):
    placeholder = f"In JupyterLab, a form appears here. Elsewhere, edit {NOTES_FILE} beside the report."

    def __init__(self, store: Store) -> None:
        self.store = store
        self.status = ipywidgets.HTML()
        try:
            self.saved = read_notes(store.reports)
        except Exception as error:
            self.saved = {}
            self._say(str(explain(error)))
        wide = ipywidgets.Layout(width="98%", max_width="52rem")
        self.boxes = {
            key: ipywidgets.Textarea(
                self.saved.get(key, ""),
                description=topic.title,
                placeholder=topic.prompt,
                rows=3,
                layout=wide,
                style={"description_width": "10rem"},
            )
            for key, topic in TOPICS.items()
        }
        self.button = ipywidgets.Button(description="Save to the report", button_style="primary")
        self.button.layout.width = "12rem"
        self.button.on_click(self._save)
        super().__init__([*self.boxes.values(), self.button, self.status])

    def _save(self, _: Any) -> None:
        """Only what was typed here is written, so edits made in the file meanwhile stay."""
        typed = {key: box.value for key, box in self.boxes.items() if box.value != self.saved.get(key, "")}
        try:
            save_notes(self.store.reports, typed)
            page = write_postmortem(self.store)
            self.saved = read_notes(self.store.reports)
        except Exception as error:  # a widget has nowhere else to show it
            self._say(str(explain(error)))
            return
        for key, box in self.boxes.items():
            box.value = self.saved.get(key, "")
        self._say(f"Saved. The report is {page}")

    def _say(self, text: str) -> None:
        self.status.value = html.escape(text)
