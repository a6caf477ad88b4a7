"""What the operator asked for, checked once, whether it came from the command or from a notebook."""

import os
import re
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

from runbook_lib.dates import parse_when
from runbook_lib.errors import UsageError
from runbook_lib.gate.needle import Needle
from runbook_lib.gate.phrase import Phrase
from runbook_lib.gate.reasons import Model
from runbook_lib.gate.vocabulary import ACTIONS, KEEPABLE, SYMPTOMS, Layer
from runbook_lib.places import local_path


class Request(Model):
    symptom: str | None = None
    layer: Layer | None = None
    action: str | None = None
    agent: str | None = None
    keep: tuple[Layer, ...] | None = None  # None: all but the failed layer
    profile: str | None = None
    container: str | None = None  # in an open incident, with its engine
    openclaw: str | None = None
    backup_dir: str | None = None
    openclaw_backup: str | None = None  # `create`, or an existing archive
    accept_skips: bool = False
    canary: str | None = None
    outcome_check: str | None = None
    fact: str | None = None  # must be known afterwards
    wrong_fact: str | None = None  # must be gone afterwards
    phrase: str | None = None  # to forget
    # For repairs.
    files: tuple[str, ...] = ()  # memory files to restore, relative to the workspace
    source: str | None = None  # the operator's file, or one of the copies on offer
    settings: tuple[str, ...] = ()  # KEY=VALUE, for the config
    rollback: bool = False  # the notes become exactly as `source` has them, or as they were `at` a time
    at: datetime | None = None
    set_aside: bool = False
    removed_on_purpose: bool = False
    session: str | None = None
    decisions: tuple[str, ...] = ()  # lines to save to memory
    sections: tuple[str, ...] = ()  # headings or ranges of lines, to move out of an overlong memory file

    def amended(self, changes: Mapping[str, Any]) -> "Request":
        """With these typed values in place of its own. A blank one takes a value away."""
        parsed = parse_request(**changes)
        implied = parsed.model_fields_set.difference(_FROM_ENVIRONMENT)
        return self.but(**{name: getattr(parsed, name) for name in {*changes, *implied}})

    @property
    def restores(self) -> bool:
        """Then there need be no install, and what stands there is not asked about."""
        return self.action == "restore"

    def without_secrets(self) -> "Request":
        """Any phrase, setting or command may hold one."""
        phrases = dict.fromkeys(("fact", "wrong_fact", "phrase", "canary", "outcome_check"))
        return self.but(**phrases, settings=(), decisions=())


_CHOICES: dict[str, Iterable[str]] = {"symptom": SYMPTOMS, "layer": Layer, "action": ACTIONS}
_FROM_ENVIRONMENT = ("profile", "container", "openclaw", "backup_dir")
_SWITCH = {"yes": True, "true": True, "1": True, "no": False, "false": False, "0": False}


def parse_request(**given: Any) -> Request:
    """A request from typed values. Blank means not given; anything unknown is refused by name."""
    given |= {name: given.get(name) or os.environ.get(f"RUNBOOK_{name.upper()}") for name in _FROM_ENVIRONMENT}
    values = {name: value for name, value in given.items() if value not in (None, "", [], ())}
    for name, value in values.items():
        default = Request.model_fields[name].default
        if isinstance(default, bool):
            values[name] = _SWITCH[one_of(name, str(value).lower(), _SWITCH)]
        elif isinstance(default, tuple):
            values[name] = tuple(str(value).splitlines() if not isinstance(value, list | tuple) else value)
        elif name == "at":
            values[name] = parse_when(str(value)).end  # now, since "yesterday" means something else tomorrow
        elif name == "keep":
            layers = [] if value == "none" else str(value).split(",")
            values[name] = tuple(dict.fromkeys(one_of(name, layer.strip(), KEEPABLE) for layer in layers))
        else:
            values[name] = one_of(name, str(value), _CHOICES[name]) if name in _CHOICES else str(value)
    if "at" in values or values.get("rollback"):
        if ("at" in values) == ("source" in values):
            raise UsageError("bad_usage", "A rollback takes either --at or --from.", "See `runbook history`.")
        values |= {"rollback": True, "layer": Layer.WORKSPACE, "action": "repair_memory"}
    if values.get("action") == "restore":
        values.setdefault("layer", Layer.STATE)
        if not os.path.isfile(archive := local_path(values.get("source", ""))):
            raise UsageError(
                "archive_missing",
                "A restore needs an archive, and there is no such file.",
                "Give the path of a .tar.gz from `runbook snapshot create` or `openclaw backup create`.",
                detail=str(archive),
            )
    if values.get("openclaw_backup") == "none":
        del values["openclaw_backup"]
    # A later stage may run from another folder.
    if "backup_dir" in values:
        values["backup_dir"] = str(local_path(values["backup_dir"]))
    for name in ("openclaw_backup", "source"):
        path = os.path.expanduser(values.get(name, ""))
        if os.path.exists(path):
            values[name] = os.path.abspath(path)
    if values.get("openclaw_backup", "create") != "create" and not os.path.isfile(values["openclaw_backup"]):
        raise UsageError(
            "unknown_value", "`openclaw_backup` is neither `create`, `none` nor an existing archive.", "Correct it."
        )
    for name in values.keys() & {"fact", "wrong_fact", "canary"}:
        Phrase(values[name])  # refused now, before an incident exists
    _refuse_impossible(request := Request(**_for_erasure(values)))
    return request


def _for_erasure(values: dict[str, Any]) -> dict[str, Any]:
    """`forget` and `wipe` are wishes, so no finding can supply what their request lacks."""
    action = values.get("action", "forget" if "phrase" in values else None)
    if action == "forget":
        if "phrase" not in values:
            raise UsageError("bad_usage", "No phrase to forget was given.", "Use `runbook forget`, which asks for it.")
        if "agent" in values:
            raise UsageError("bad_usage", "A phrase is forgotten by every agent.", "Leave out --agent.")
        needle = Needle(values["phrase"])
        if any(needle.is_in(os.fsencode(values.get(name, ""))) for name in ("fact", "canary")):
            raise UsageError("bad_usage", "The fact or the canary holds the phrase to forget.", "Leave it out.")
        return values | {"action": action}
    if action == "wipe" and "agent" not in values:
        raise UsageError("bad_usage", "A wipe needs the agent's name.", "Use `runbook wipe --agent ID`.")
    if action == "full" and "agent" in values:
        raise UsageError(
            "full_reset_of_one_agent",
            "A full reset cannot be limited to one agent: it deletes the state and workspaces of all.",
            "For a blank slate for that agent alone, use `runbook wipe --agent ID`.",
        )
    return values


def _refuse_impossible(request: Request) -> None:
    if any(re.search("[\0\ud800-\udfff]", line) for line in request.decisions):
        raise UsageError("unknown_value", "A line to save is not UTF-8 text.", "Set your terminal to UTF-8.")
    wanted = filter(None, (request.fact, *request.decisions))
    if request.wrong_fact and any(map(Phrase(request.wrong_fact).is_in, wanted)):
        raise UsageError(
            "facts_contradict",
            "What the agent should know holds the words of the wrong fact.",
            "Give --wrong-fact words that only the wrong line has.",
        )


def one_of(name: str, value: str, allowed: Iterable[str]) -> str:
    if value not in (choices := list(allowed)):
        # A word is safe to repeat; anything else might be a path or a phrase.
        shown = f" `{value}`" if value.replace("+", "_").isidentifier() and len(value) < 40 else ""
        raise UsageError(
            "unknown_value",
            f"Unknown value{shown} for `{name}`.",
            f"Use one of: {', '.join(choices)}.",
            detail="" if shown else value,
        )
    return value
