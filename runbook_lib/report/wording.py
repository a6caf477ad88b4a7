"""A next step in the words of where its reader is: a control in JupyterLab, a whole command at a terminal.

Reasons are written once, for the terminal. What is here only rewords them for display.
"""

import re
import shlex
import shutil
from typing import NamedTuple

from runbook_lib.incident.request import Request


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

FRONT = "00_start.ipynb"  # the notebook that holds these controls
GO_ON, START, UNDO, REDO, LOOK, CLOSE = "Go on", "Find the cause", "Undo", "Redo", "Look again", "Close incident"
START_AGAIN, DETAILS = "Start again", "Details"
_CONTROLS = {
    "resume": GO_ON,
    "run": START,
    "undo": UNDO,
    "check": LOOK,
    "reject": CLOSE,
    "status": DETAILS,
    "approve": "Approve",
    "report": "Post-mortem",
}
_LABELS = {field.flag: field.label for field in FIELDS.values()}
_FLAG = re.compile(rf"(?<![\w-])(?P<flag>{'|'.join(_LABELS)})(?![\w-])(?: [A-Z=]{{2,}}\b)?")
# Code stands between backticks in text, and between tags in HTML.
_CODE = r"(?P<lead>[Rr]un |then |a new )?(?P<open>`|<code>)(?P<code>.*?)(?P<close>`|</code>)"
_CODE_OR_FLAG = re.compile(f"{_CODE}|{_FLAG.pattern}")
_SAME_BY_COMMAND = re.compile(r" At a terminal: (`|<code>).*?(`|</code>)")
_LEADS = {"Run ": "Press ", "run ": "press ", "then ": "then press ", "a new ": "a new start of "}
_OWNERS = {"runbook": "the runbook's", "openclaw": "OpenClaw's"}
_COMMAND_LINE = re.compile(r"^(?=\s*(runbook|openclaw) )", re.MULTILINE)


def command_for(request: Request) -> str:
    """The whole command that opens an incident with this request."""
    words = ["runbook", "run"]
    if request.rollback:
        words, request = ["runbook", "rollback", *request.files], request.but(files=(), layer=None, action=None)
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
            return _LEADS.get(found["lead"], "") + control
        if drill and arguments and program in _OWNERS:
            return f"{found['lead'] or ''}{_OWNERS[program]} {found['open']}{arguments}{found['close']}"
        return found[0]

    text = _CODE_OR_FLAG.sub(reword, _SAME_BY_COMMAND.sub("", text))
    return re.sub(r"\b[Rr]un again with", f"“{START_AGAIN}” with", text)


def disarmed(detail: str) -> str:
    """For a drill: lines that are commands become comments."""
    return _COMMAND_LINE.sub("# Outside a drill: ", detail)


def _label(flag: re.Match[str]) -> str:
    return f"“{_LABELS[flag['flag']]}”"


def _control(arguments: str) -> str | None:
    verb = arguments.partition(" ")[0]
    if verb not in _CONTROLS:
        return None
    if first := _FLAG.search(arguments):
        return f"“{START_AGAIN}” with {_FLAG.sub(_label, arguments[first.start() :])}"
    return f"“{REDO if '--redo' in arguments else _CONTROLS[verb]}”"
