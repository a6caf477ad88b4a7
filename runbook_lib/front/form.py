"""The start page's form: a request, asked for in plain words. Its values are in no notebook."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import ipywidgets as widgets

from runbook_lib.errors import UsageError
from runbook_lib.gate.vocabulary import ACTIONS, SYMPTOMS
from runbook_lib.incident.request import Request, parse_request
from runbook_lib.report.wording import FIELDS, PLAN, START, WISHES
from runbook_lib.report.words import LAYERS, upper_first


class Complaint(NamedTuple):
    words: str
    request: Mapping[str, object]  # what choosing it asks for
    fields: tuple[str, ...]  # what else is worth asking then
    is_wish: bool = False  # then nothing need be broken, and the first field is needed


COMPLAINTS = (
    Complaint("It has forgotten something, or I am not sure", {}, ("fact",)),
    Complaint("It believes something that is wrong", {}, ("wrong_fact", "fact")),
    Complaint(SYMPTOMS["search_miss"].words, {"symptom": "search_miss"}, ("fact",)),
    Complaint(SYMPTOMS["wrong_note"].words, {"symptom": "wrong_note"}, ("fact", "wrong_fact")),
    Complaint(SYMPTOMS["drifted"].words, {"symptom": "drifted"}, ("decisions",)),
    Complaint(SYMPTOMS["wont_start"].words, {"symptom": "wont_start"}, ()),
    Complaint(WISHES["rollback"], {"rollback": True}, ("at",), is_wish=True),
    Complaint(WISHES["forget"], {"action": "forget"}, ("phrase",), is_wish=True),
    Complaint(WISHES["wipe"], {"action": "wipe"}, ("agent",), is_wish=True),
)
_SHORT = tuple(dict.fromkeys(name for complaint in COMPLAINTS for name in complaint.fields))
_LOOK = {"layout": {"width": "auto", "max_width": "52em"}, "style": {"description_width": "12.5em"}}


class Form:
    def __init__(self, agents: Sequence[str], given: Mapping[str, Any]) -> None:
        """`given` fills it in, with the values of an earlier request or form."""
        chosen = [one for one in COMPLAINTS if one.request and one.request.items() <= given.items()] or COMPLAINTS
        if chosen[0].is_wish:
            # These belong to the wish, and would outlast it if another were chosen.
            given = {**given, **dict.fromkeys(("layer", "action", "files", "source"))}
        actions = ((f"{action.summary} ({name})", name) for name, action in ACTIONS.items() if name not in WISHES)
        lists = {
            "agent": [("Not chosen", ""), *((name, name) for name in agents)],
            "layer": [("Whichever the files show", ""), *((upper_first(LAYERS[one]), one.value) for one in LAYERS)],
            "action": [("The smallest that mends it", ""), *actions],
        }
        self._several_agents = len(agents) > 1
        self.fields = {name: _field(name, lists.get(name), given.get(name)) for name in FIELDS if name != "symptom"}
        options = [(one.words, one) for one in COMPLAINTS]
        self.complaint = widgets.RadioButtons(options=options, value=chosen[0], layout={"width": "auto"})
        rest = [field for name, field in self.fields.items() if name not in _SHORT]
        question = widgets.HTML(f'<b style="font-size:1.25em">{FIELDS["symptom"].label}</b>')
        self.questions = widgets.VBox([question, self.complaint, *(self.fields[name] for name in _SHORT)])
        self.more = widgets.Accordion([widgets.VBox(rest)], titles=["More options"])
        self.more.selected_index = 0 if any(field.value for field in rest) else None
        self.complaint.observe(lambda _: self._ask_what_fits(), "value")
        self._ask_what_fits()

    @property
    def typed(self) -> dict[str, Any]:
        """Unchecked, as the form stands."""
        return {name: field.value for name, field in self.fields.items()} | dict(self.complaint.value.request)

    def request(self) -> Request:
        chosen: Complaint = self.complaint.value
        if chosen.is_wish and not any(self.typed[name] for name in (*chosen.fields, "source")):
            label = FIELDS[chosen.fields[0]].label
            raise UsageError("bad_usage", f"“{label}” is still blank.", f"Fill it in, then press “{PLAN}” again.")
        return parse_request(**self.typed)

    def name_the_button(self, button: widgets.Button) -> None:
        widgets.dlink((self.complaint, "value"), (button, "description"), lambda one: PLAN if one.is_wish else START)

    def _ask_what_fits(self) -> None:
        """A field that holds something counts, so it stays in sight. One that alone would make a wish is emptied."""
        asked = set(self.complaint.value.fields)
        if "phrase" in asked:
            self.fields["agent"].value = ""  # every agent forgets it
        elif self._several_agents:
            asked.add("agent")
        for name in _SHORT:
            field = self.fields[name]
            if name in ("at", "phrase") and name not in asked:
                field.value = ""
            field.layout.display = None if name in asked or field.value else "none"


def _field(name: str, choices: Sequence[tuple[str, str]] | None, value: Any) -> widgets.Widget:
    label, hint, default = FIELDS[name].label, FIELDS[name].hint, Request.model_fields[name].default
    if name == "phrase":
        return widgets.Password(description=label, placeholder=hint, **_LOOK)  # and never filled in again
    if choices:
        known = value in {choice for _, choice in choices}
        return widgets.Dropdown(options=choices, value=value if known else "", description=label, **_LOOK)
    if isinstance(default, bool):
        return widgets.Checkbox(bool(value), description=label, **_LOOK)
    if isinstance(default, tuple):
        text = value if isinstance(value, str) else "\n".join(value or ())
        return widgets.Textarea(text, description=label, placeholder=hint, **_LOOK)
    if isinstance(value, tuple):
        value = ",".join(value) or "none"
    return widgets.Text(str(value or ""), description=label, placeholder=hint, **_LOOK)
