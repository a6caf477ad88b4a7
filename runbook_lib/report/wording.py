"""A next step in the words of where its reader is: a control in JupyterLab, a whole command at a terminal.

Reasons are written once, for the terminal. What is here only rewords them for display.
"""

import re
import shlex
import shutil
from typing import NamedTuple

from runbook_lib.gate.vocabulary import ACTIONS, SYMPTOMS
from runbook_lib.incident.request import Request
from runbook_lib.report.words import LAYERS


class Field(NamedTuple):
    """One part of a request, as an option of `runbook run` and as a field of the form."""

    flag: str
    label: str
    hint: str = ""


FIELDS = {
    "symptom": Field("--symptom", "What did you notice?"),
    "agent": Field("--agent", "Which agent?"),
    "fact": Field("--fact", "What should it know?", "A few words of it, as the notes would have them"),
    "wrong_fact": Field("--wrong-fact", "What is wrong?", "A few words of what it should no longer believe"),
    "phrase": Field("PHRASE", "What should it forget?", "The words, or the key"),
    "decisions": Field("--save", "Save to memory", "What the chat decided, one to a line"),
    "at": Field("--at", "As they were when?", "Such as yesterday, or 2026-03-04 18:00"),
    "layer": Field("--layer", "Failing part"),
    "action": Field("--action", "Action"),
    "keep": Field("--keep", "Keep in a reset", "Any of workspace,config,credentials, or none"),
    "files": Field("--file", "Notes to repair", "Such as MEMORY.md, one to a line"),
    "source": Field("--from", "Take it from", "The full path of a file or snapshot of yours"),
    "settings": Field("--set", "Config settings", "KEY=VALUE, one to a line"),
    "sections": Field("--section", "Sections to move", "Headings or ranges of lines, one to a line"),
    "session": Field("--session", "Chat", "Its key"),
    "set_aside": Field("--set-aside", "Move the broken file away"),
    "removed_on_purpose": Field("--removed-on-purpose", "What is gone was meant to go"),
    "canary": Field("--canary", "Test phrase", "Words in memory that search must find afterwards"),
    "outcome_check": Field("--outcome-check", "Your own check", "A command that exits with 0 if all is well"),
    "backup_dir": Field("--backup-dir", "Backup folder", "Its full path"),
    "openclaw_backup": Field("--openclaw-backup", "OpenClaw's own backup", "create, none, or an archive's full path"),
    "accept_skips": Field("--accept-skips", "Accept what that backup lacks"),
}

# The commands that ask for a change though nothing is broken, as the form offers them.
WISHES = {
    "rollback": "I want the notes back as they were earlier",
    "forget": "I want it to forget one thing, such as a key",
    "wipe": "I want one agent to start afresh",
}

FRONT = "00_start.ipynb"  # the notebook that holds these controls
GO_ON, START, UNDO, REDO, LOOK, CLOSE = "Go on", "Find the cause", "Undo", "Redo", "Look again", "Close incident"
START_AGAIN, DETAILS, PLAN, HISTORY = "Start again", "Details", "Show the plan", "History of the notes"
POSTMORTEM, REVIEW = "Post-mortem", "Review all incidents"
_CONTROLS = {
    "resume": GO_ON,
    "run": START,
    "undo": UNDO,
    "check": START_AGAIN,  # which examines the install anew
    "reject": CLOSE,
    "status": DETAILS,
    "approve": "Approve",
    "report": POSTMORTEM,
    "history": HISTORY,
    "review": REVIEW,
}
_LABELS = {field.flag: field.label for field in FIELDS.values()}
# The values that the form offers in other words.
_VALUES = {f"--symptom {name}": f"“{symptom.words}”" for name, symptom in SYMPTOMS.items()} | {
    f"--layer {layer}": f"“{_LABELS['--layer']}” set to {words}" for layer, words in LAYERS.items()
}
_FLAG = re.compile(rf"(?<![\w-])(?P<flag>{'|'.join((*_VALUES, *_LABELS))})(?![\w-])(?: [A-Z=]{{2,}}\b(?!\.\w))?")
# Code stands between backticks in text, and between tags in HTML.
_CODE = r"(?P<lead>[Rr]un |[Uu]se |then |with |a new |: )?(?P<open>`|<code>)(?P<code>.*?)(?P<close>`|</code>)"
_CODE_OR_FLAG = re.compile(f"{_CODE}|{_FLAG.pattern}")
_SAME_BY_COMMAND = re.compile(r" At a terminal: (`|<code>).*?(`|</code>)")
_LEADS = {
    **dict.fromkeys(("Run ", "Use "), "Press "),
    **dict.fromkeys(("run ", "use "), "press "),
    "then ": "then press ",
    "with ": "by pressing ",
    ": ": ": press ",
}
_RUN_AGAIN = re.compile(r"\b([Rr]un )(?:again|the same command)(?= with)")
_OWNERS = {"runbook": "the runbook's", "openclaw": "OpenClaw's"}
_COMMAND_LINE = re.compile(r"^(?=\s*(runbook|openclaw) )", re.MULTILINE)


def must_be_typed(action: str) -> bool:
    """Whether an approval takes more than a click or a `y`."""
    return ACTIONS[action].is_reset or action in ("wipe", "restore")


def on_a_button(label: str) -> str:
    """An option's label. Only a flag at its start is reworded, since the rest may quote a note."""
    flag, _, rest = label.partition(" ")
    return f"{_LABELS[flag].removesuffix('?')}: {rest}" if flag in _LABELS else label


def command_for(request: Request) -> str:
    """The whole command that opens an incident with this request."""
    words = ["runbook", "run"]
    if request.rollback:
        words, request = ["runbook", "rollback", *request.files], request.but(files=(), layer=None, action=None)
    elif request.action in WISHES:  # `forget` asks for its phrase at a hidden prompt
        words, request = ["runbook", request.action], request.but(phrase=None, layer=None, action=None)
    flags = {name: field.flag for name, field in FIELDS.items()} | {"profile": "--profile", "container": "--container"}
    if request.openclaw not in (shutil.which("openclaw"), "openclaw"):
        flags["openclaw"] = "--openclaw"
    for name, flag in flags.items():
        value = getattr(request, name)
        if name == "keep" and isinstance(value, tuple):
            value = ",".join(value) or "none"
        if value is True:
            words.append(flag)
        elif value:
            for each in value if isinstance(value, tuple) else [value]:
                words += [flag, str(each)]
    return shlex.join(words)


def for_lab(text: str, *, drill: bool) -> str:
    """Commands become the start page's buttons, and options its fields.

    A terminal is outside a drill's sandbox, so there no command is left that could be pasted into one.
    """

    def reword(found: re.Match[str]) -> str:
        if found["flag"]:
            return _label(found)
        program, _, arguments = found["code"].partition(" ")
        if program == "runbook" and (control := _control(arguments)):
            if found["lead"] == "a new ":
                return f"a new start{control.partition('”')[2]}"
            return _LEADS.get(found["lead"], "") + control
        if drill and arguments and program in _OWNERS:
            return f"{found['lead'] or ''}{_OWNERS[program]} {found['open']}{arguments}{found['close']}"
        return found[0]

    text = _CODE_OR_FLAG.sub(reword, _SAME_BY_COMMAND.sub("", text))
    return _RUN_AGAIN.sub(lambda found: f"{_LEADS[found[1]]}“{START_AGAIN}”", text)


def disarmed(detail: str) -> str:
    """For a drill: lines that are commands become comments."""
    return _COMMAND_LINE.sub("# Outside a drill: ", detail)


def _label(flag: re.Match[str]) -> str:
    return _VALUES.get(flag["flag"]) or f"“{_LABELS[flag['flag']]}”"


def _control(arguments: str) -> str | None:
    verb = arguments.partition(" ")[0]
    if verb in WISHES:
        return f"“{START_AGAIN}” with “{WISHES[verb]}”"
    if verb not in _CONTROLS:
        return None
    if first := _FLAG.search(arguments):
        options = arguments[first.start() :].replace(" --", " and --")
        return f"“{START_AGAIN}” with {_FLAG.sub(_label, options)}"
    return f"“{REDO if '--redo' in arguments else _CONTROLS[verb]}”"
