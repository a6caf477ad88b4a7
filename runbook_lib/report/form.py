"""The form for the operator's account. It edits the same file that the operator can edit by hand."""

import ipywidgets

from runbook_lib.errors import explain
from runbook_lib.incident.store import Store, now
from runbook_lib.report.account import ACCOUNT_FILE, TOPICS, read_account, save_topic
from runbook_lib.report.postmortem import write_postmortem
from runbook_lib.report.widgets import Panel
from runbook_lib.report.words import box, inline, listed


class AccountForm(Panel):
    """A box is saved as soon as it is left, so that running the notebook again loses nothing that was typed."""

    placeholder = f"In JupyterLab, a form appears here. Elsewhere, edit {ACCOUNT_FILE} beside the report."

    def __init__(self, store: Store) -> None:
        self._store = store
        self.status = ipywidgets.HTML()
        try:
            self._seen = read_account(store.reports)
        except Exception as error:
            self._seen = {}
            self._say(str(explain(error)), "bad")
        self.boxes = {
            key: ipywidgets.Textarea(
                self._seen.get(key, ""),
                description=topic.title,
                placeholder=topic.prompt,
                rows=3,
                continuous_update=False,
                layout={"width": "98%", "max_width": "52rem"},
                style={"description_width": "10rem"},
            )
            for key, topic in TOPICS.items()
        }
        for one in self.boxes.values():
            one.observe(self._box_left, "value")
        self.button = ipywidgets.Button(description="Save to the report", button_style="primary")
        self.button.layout.width = "12rem"
        self.button.on_click(lambda _: self._save())
        super().__init__([*self.boxes.values(), self.button, self.status])

    def _box_left(self, _: object) -> None:
        if self._edited():
            self._save()

    def _edited(self) -> dict[str, str]:
        return {key: one.value for key, one in self.boxes.items() if one.value != self._seen.get(key, "")}

    def _save(self) -> None:
        folder, typed = self._store.reports, {key: text for key, text in self._edited().items() if text.strip()}
        try:
            for key, text in typed.items():
                save_topic(folder, key, text, seen=self._seen.get(key, ""))
                self._seen[key] = text
            write_postmortem(self._store)
            saved = read_account(folder)
        except Exception as error:  # a widget has nowhere else to show it
            return self._say(f"Not saved to the report. {explain(error)}", "bad")
        for key in typed:  # with any line that was added to the file meanwhile
            self._seen[key] = self.boxes[key].value = saved.get(key, "")
        if emptied := [f"“{TOPICS[key].title}”" for key in self._edited() if key in saved]:
            kept = f"An empty box erases nothing, so the report keeps {listed(emptied)}."
            return self._say(f"{kept} To remove text, delete it from `{ACCOUNT_FILE}`.", "warn")
        if not saved:
            return self._say("There is nothing to save yet.", "plain")
        return self._say(f"The report holds what you had written by {now().astimezone():%H:%M:%S}.", "good")

    def _say(self, text: str, tone: str) -> None:
        self.status.value = box(inline(text), tone)
