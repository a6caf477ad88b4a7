"""What the learner does. Each exercise also has a still page, which is what a lesson shows until it is run."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatch
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import ipywidgets as widgets

from runbook_lib.actions.reach import overreach
from runbook_lib.actions.reset import REFUSED
from runbook_lib.gate.choice import choose
from runbook_lib.gate.rules import FLAGS, Evidence, judge
from runbook_lib.gate.vocabulary import ACTIONS, Layer, permitted_actions
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.openclaw.reset import Home, doomed_paths, read_dry_run
from runbook_lib.paths import owners
from runbook_lib.report.card import verdict_card
from runbook_lib.report.document import Table, as_view
from runbook_lib.report.widgets import Panel
from runbook_lib.report.words import STATES, Mark, View, box, inline, paragraph, stack
from runbook_lib.training.lessons import rebuilt, recording
from runbook_lib.training.stories import COMPLAINTS, REMEDIES, STORIES, WISHES

_BLANK = View("", "")
_FRAME = "1px solid rgba(128,128,128,0.45)"
# ipywidgets gives an option the height of one line, so a longer one would run into the next.
_WRAP = """<style>
.runbook-options label {
  height: auto !important; display: flex; flex-direction: row-reverse; justify-content: flex-end;
  overflow-wrap: anywhere
}
.runbook-options input { flex: none }
</style>"""


class Answer(NamedTuple):
    right: bool
    reason: str
    evidence: View = _BLANK

    @property
    def view(self) -> View:
        verdict, tone = ("Right.", "good") if self.right else ("Not that one.", "warn")
        said = View(box(f"<b>{verdict}</b> {inline(self.reason)}", tone), f"{verdict} {self.reason}")
        return stack([said, self.evidence])


class Exercise(Panel):
    def __init__(self, task: str, controls: list[widgets.Widget], still: View) -> None:
        heading = View(f'<div style="font-weight:bold;margin:4px 0;line-height:1.5">{inline(task)}</div>', task)
        self._still = stack([heading, still])
        self.feedback = widgets.HTML()
        layout = {"border": _FRAME, "padding": "8px 14px", "max_width": "66em"}
        super().__init__([widgets.HTML(_WRAP + heading.html), *controls, self.feedback], layout=layout)
        self.add_class("jp-RenderedHTMLCommon")  # so that code and tables look as they do in the prose

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        framed = f'<div style="border:{_FRAME};padding:8px 14px;max-width:64em">{self._still.html}</div>'
        page = {"text/html": View(framed, "")._repr_html_(), "text/plain": self._still.text}
        return super()._repr_mimebundle_(**kwargs) | page


class Question(Exercise):
    """Pick one answer, and get its reason. On the still page, each answer unfolds when it is clicked."""

    def __init__(self, task: str, answers: Mapping[str, Answer]) -> None:
        self.answers = answers
        self.choice = widgets.RadioButtons(options=list(answers), value=None, layout={"width": "auto"})
        self.choice.add_class("runbook-options")
        self.choice.observe(self._respond, "value")
        folded = (
            View(
                f'<details><summary style="cursor:pointer">{escape(label)}</summary>{answer.view.html}</details>',
                f"- {label}",
            )
            for label, answer in answers.items()
        )
        super().__init__(task, [self.choice], stack(folded))

    def _respond(self, _: object) -> None:
        self.feedback.value = self.answers[self.choice.value].view._repr_html_()


class Explorer(Exercise):
    """Shows `result` of the controls' values, by name, whenever one of them changes."""

    def __init__(
        self, task: str, controls: Mapping[str, widgets.Widget], layout: widgets.Widget, result: Callable[..., View]
    ) -> None:
        self.controls, self._result = controls, result
        note = paragraph("The controls appear once the lesson runs: choose Run ▸ Run All Cells. They start here:")
        super().__init__(task, [layout], stack([note, self._view()]))
        for control in controls.values():
            control.observe(self._respond, "value")
        self._respond(None)

    def _view(self) -> View:
        return self._result(**{name: control.value for name, control in self.controls.items()})

    def _respond(self, _: object) -> None:
        self.feedback.value = self._view()._repr_html_()


SCOPES = [name for name, action in ACTIONS.items() if action.is_reset]
_SUSPECTS = {
    "The session": Layer.SESSION,
    "The index": Layer.INDEX,
    "The workspace": Layer.WORKSPACE,
    "The install state (here, its config)": Layer.CONFIG,
    "None: nothing is broken": Layer.NONE,
}
_WORTH_KEEPING = {
    ".openclaw/openclaw.json": "the config",
    ".openclaw/credentials/*": "a channel's login",
    ".openclaw/agents/main/agent/openclaw-agent.sqlite": "the agent's database",
    ".openclaw/agents/main/sessions/*.jsonl": "the conversation itself, word for word",
    ".openclaw/agents/main/sessions/sessions.json": "the list of chats, without what was said in them",
    "*/MEMORY.md": "the agent's durable memory",
}


def which_layer(scene: str) -> Question:
    failed = choose(recording(scene).findings).layer
    answers = {label: Answer(layer is failed, COMPLAINTS[scene][layer]) for label, layer in _SUSPECTS.items()}
    return Question("Which layer has failed?", answers)


def which_action(layer: str) -> Question:
    narrowest = permitted_actions(Layer(layer))[0]
    answers = {
        f"{ACTIONS[action].summary} ({action})": Answer(action == narrowest, reply)
        for action, reply in REMEDIES[Layer(layer)].items()
    }
    return Question("Which action do you take first?", answers)


def which_command(wish: str) -> Question:
    granted_by, replies = WISHES[wish]
    answers = {command: Answer(command == granted_by, reply) for command, reply in replies.items()}
    return Question("Which command is enough, and does no more?", answers)


def predict(story: str) -> Question:
    evidence, replies = STORIES[story]
    answers = {}
    for state, reply in replies.items():
        right = state is judge(evidence).state
        answers[f"{STATES[state].word} ({state})"] = Answer(right, reply, verdict_card(evidence) if right else _BLANK)
    return Question("What does the gate say?", answers)


def gate_explorer() -> Explorer:
    start = Evidence("state", "full")
    menus = {
        "layer": widgets.Dropdown(description="layer", options=[*map(str, Layer), "unknown"], value=start.layer),
        "action": widgets.Dropdown(description="action", options=list(ACTIONS), value=start.action),
    }
    flags = {name: widgets.Checkbox(getattr(start, name), description=name, indent=False) for name in FLAGS}
    grid = {"grid_auto_flow": "column", "grid_template_rows": "repeat(4, auto)", "overflow": "auto"}
    for flag in flags.values():
        flag.layout.width = "auto"
    layout = widgets.VBox([widgets.HBox(list(menus.values())), widgets.GridBox(list(flags.values()), layout=grid)])

    def result(layer: str, action: str, **given: bool) -> View:
        return verdict_card(Evidence(layer, action, **given))

    return Explorer("Flip the evidence, and see what the gate says.", menus | flags, layout, result)


def scope_picker() -> Explorer:
    style = {"button_width": "auto", "description_width": "6em"}
    controls = {
        "scope": widgets.ToggleButtons(description="Scope", options=SCOPES, style=style),
        "release": widgets.ToggleButtons(description="OpenClaw", options=TESTED, style=style),
    }
    return Explorer("Pick a scope, and see what goes.", controls, widgets.VBox(list(controls.values())), what_goes)


def doomed_files(install: Install, scope: str, names: list[str]) -> list[str]:
    """Which of these names, relative to the home folder, the runbook expects the scope to delete."""
    roots = [str(doomed.path) for doomed in doomed_paths(install, scope)]
    return [name for name in names if owners([str(install.home / name)], roots)]


def what_goes(scope: str, release: str) -> View:
    made = recording(f"reset_{scope}_{release}")
    with rebuilt(made) as install:
        main = install.agents[0]
        places = {
            "The config": install.config.path,
            "Its earlier copy, keys included": Path(f"{install.config.path}.bak"),
            "Channel logins": install.credentials,
            "The chats": main.database if install.dialect.chats_in_database else main.sessions,
            "The search index": main.database,
            **{f"The memory of agent {agent.id}": agent.workspace for agent in install.agents},
        }
        names = {what: str(path.relative_to(install.home)) for what, path in places.items()}
        gone = doomed_files(install, scope, list(names.values()))
    rows = [(Mark("DELETED", "bad") if name in gone else "stays", what, f"`~/{name}`") for what, name in names.items()]
    real = f"Run for real on this install, it deleted {len(made.deleted)} of its {len(made.files)} listed files."
    return stack([as_view([Table(("Afterwards", "What", "Where"), rows)]), paragraph(real)])


def spot_the_line(scene: str) -> Question:
    made = recording(scene)
    with rebuilt(made) as install:
        answers = {line: _judge_line(line, install) for line in made.runs[0].output.splitlines()}
    code = Answer(False, "The good dry run exited with 0 as well, and yet one of these lines differs from it.")
    return Question("Which line should stop you?", answers | {f"None: the exit code is {made.runs[0].code}": code})


def _judge_line(line: str, install: Install) -> Answer:
    doomed = {str(one.path): one for one in doomed_paths(install, "full")}
    read = read_dry_run(line, "", doomed, Home(str(install.home), "~"))
    if read.refused:
        return Answer(True, REFUSED.text)
    if not read.removes:
        return Answer(False, "This line names no folder, and the good dry run above printed it too.")
    path, role, layer, *_ = doomed[read.removes[0]]
    if too_far := overreach(install, [Target(role=role, layer=layer, path=str(path), effect="delete")]):
        return Answer(True, f"{too_far[0].text} {too_far[0].next}")
    return Answer(False, f"That is this install's own {layer} folder. The good dry run above removed it too.")


def find_the_missing_file(scene: str) -> Question:
    made = recording(scene)
    answers = {}
    for pattern, what in _WORTH_KEEPING.items():
        name = next(name for name in made.files if fnmatch(name, pattern))
        lacks = name not in made.archived
        fate = "The archive lacks it, and a full reset deletes it." if lacks else "It is in the listing above."
        answers[f"~/{name}"] = Answer(lacks, f"That is {what}. {fate}")
    return Question("All of these are on the disk. Which is not in the archive?", answers)
