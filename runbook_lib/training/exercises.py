"""The controls of an exercise. Each also has a still page, which is what a lesson shows until it is run."""

from collections.abc import Callable, Mapping
from fnmatch import fnmatch
from html import escape
from pathlib import Path
from typing import Any, NamedTuple

import ipywidgets as widgets

from runbook_lib.actions.reset.preview import REFUSED
from runbook_lib.actions.reset.reach import overreach
from runbook_lib.gate.choice import choose
from runbook_lib.gate.rules import FLAGS, RULES, Evidence, judge
from runbook_lib.gate.vocabulary import ACTIONS, LAYER_MEANINGS, Layer, State, permitted_actions
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.openclaw.reset import Home, doomed_paths, read_dry_run
from runbook_lib.paths import owners
from runbook_lib.report.card import verdict_card
from runbook_lib.report.tables import table
from runbook_lib.report.widgets import Panel
from runbook_lib.report.words import View, box, inline, lower_first
from runbook_lib.training.lessons import marked, paragraph, rebuilt, recording, stack

_FRAME = "1px solid rgba(128,128,128,0.45)"


class Answer(NamedTuple):
    right: bool
    reason: str
    evidence: View = View("", "")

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
        super().__init__([widgets.HTML(heading.html), *controls, self.feedback], layout=layout)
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
    findings = recording(scene).findings
    chosen = choose(findings)
    found = next(finding.text for finding in findings if finding.layer is chosen.layer)
    action = chosen.action
    remedy = f"The remedy is `{action}`: {lower_first(ACTIONS[action].summary)}." if action else ""

    def answer(layer: Layer) -> Answer:
        if layer is chosen.layer:
            return Answer(True, f"{found} {remedy or 'No reset can bring it back.'}")
        return Answer(False, f"That would mean: {lower_first(LAYER_MEANINGS[layer])}. Does the terminal show that?")

    return Question("Which layer has failed?", {label: answer(layer) for label, layer in _SUSPECTS.items()})


def which_action(layer: str, *, among: str) -> Question:
    narrowest = permitted_actions(Layer(layer))[0]

    def answer(action: str) -> Answer:
        verdict, does = judge(Evidence(layer, action)), f"`{action}` would {lower_first(ACTIONS[action].summary)}."
        if verdict.state is State.OVER_SCOPED:
            return Answer(False, f"{does} The gate stops it as `{verdict.state}`: {lower_first(verdict.meaning)}")
        if action != narrowest:
            return Answer(False, f"{does} The gate permits that, but a narrower action comes first.")
        return Answer(True, f"{does} Nothing narrower can mend this layer.")

    return Question("Which action do you take first?", {action: answer(action) for action in among.split()})


def predict(evidence: Evidence, *, among: str) -> Question:
    """The state that the gate really gives is always on offer, so a learner may edit the evidence."""
    verdict = judge(evidence)

    def answer(state: State) -> Answer:
        if state is verdict.state:
            return Answer(True, _why(evidence), verdict_card(evidence))
        rule = next(rule for rule in RULES if state in (rule.state, rule.state_for_repair))
        hidden = rule.rule > verdict.rule and rule.applies(evidence)
        why = "An earlier rule applies, so the gate never gets that far" if hidden else "The evidence does not say that"
        return Answer(False, f"`{state}` would mean: “{rule.meaning}” {why}.")

    offered = [state for state in State if state in (*among.split(), verdict.state)]
    return Question("What does the gate say?", {str(state): answer(state) for state in offered})


def _why(evidence: Evidence) -> str:
    rule = RULES[judge(evidence).rule]
    if rule is RULES[-1]:
        return "No rule stops it."
    return f"Rule {rule.rule} is the first that applies: {lower_first(rule.when)}."


def gate_explorer(start: Evidence) -> Explorer:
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
        evidence = Evidence(layer, action, **given)
        return stack([paragraph(_why(evidence)), verdict_card(evidence)])

    return Explorer("Flip the evidence, and see which rule stops it.", menus | flags, layout, result)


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
    rows = [
        {"afterwards": "DELETED" if name in gone else "stays", "what": what, "where": f"`~/{name}`"}
        for what, name in names.items()
    ]
    real = f"Run for real on this install, it deleted {len(made.deleted)} of its {len(made.files)} listed files."
    return stack([marked(table(rows), "DELETED"), paragraph(real)])


def spot_the_line(scene: str) -> Question:
    made = recording(scene)
    with rebuilt(made) as install:
        answers = {line: _judge_line(line, install) for line in made.runs[0].output.splitlines()}
    code = Answer(False, "A dry run exits with 0 whether its plan is sound or not. Only its lines can tell you.")
    return Question("Which line should stop you?", answers | {f"None: the exit code is {made.runs[0].code}": code})


def _judge_line(line: str, install: Install) -> Answer:
    doomed = {str(one.path): one for one in doomed_paths(install, "full")}
    read = read_dry_run(line, "", doomed, Home(str(install.home), "~"))
    if read.refused:
        return Answer(True, REFUSED.text)
    if not read.removes:
        return Answer(False, "This line names nothing to delete, and every dry run of a full reset prints it.")
    path, role, layer, _ = doomed[read.removes[0]]
    if too_far := overreach(install, [Target(role=role, layer=layer, path=str(path), effect="delete")]):
        return Answer(True, f"{too_far[0].text} {too_far[0].next}")
    return Answer(False, f"That is this install's own {layer} folder. A full reset is meant to delete it.")


def find_the_missing_file(scene: str) -> Question:
    made = recording(scene)
    answers = {}
    for pattern, what in _WORTH_KEEPING.items():
        name = next(name for name in made.files if fnmatch(name, pattern))
        lacks = name not in made.archived
        fate = "The archive lacks it, and a full reset deletes it." if lacks else "The archive has it."
        answers[f"~/{name}"] = Answer(lacks, f"That is {what}. {fate}")
    return Question("All of these are on the disk. Which is not in the archive?", answers)
