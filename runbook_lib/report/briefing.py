"""What the operator reads, with real names and paths. For the terminal and live controls only: never for a file."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol

from runbook_lib.gate.reasons import Option, Reason, ReasonReceipt
from runbook_lib.gate.vocabulary import ACTIONS, VERIFIED, Layer, permitted_actions
from runbook_lib.incident.assessment import Assessment
from runbook_lib.incident.receipts import CHECKLIST
from runbook_lib.incident.record import Diagnosis, Plan, Record
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.mounts import shown
from runbook_lib.report import tables
from runbook_lib.report.words import (
    CHECKS,
    GATEWAY,
    LAYERS,
    Verbatim,
    basis_of,
    count,
    is_wish,
    lower_first,
    sentences,
    size,
    upper_first,
)
from runbook_lib.text import at_most, printable

DETAIL_LINES = 25
_ROLE, _AGENT = re.compile(r"<[^<>]+>"), re.compile(r"agent \d+")
_REMOVED = re.compile(r"^-(?!-- .*\n\+\+\+ )", re.MULTILINE)  # and not a file's heading
_TARGETS_NAMED = 4
_DOUBTS = {
    "suspected": "The files point to {}, but do not prove it.",
    "asserted": "The files show no fault in {}. This rests on your word alone.",
}
_RESULTS = {"passed": "Passed", "failed": "FAILED", "not_run": "Could not run", "not_applicable": "Does not apply"}

WRONG, HAPPENS, LOST, NARROWER, CHANGE = "What is wrong", "What happens", "What you lose", "A smaller way", "The change"


class Line(NamedTuple):
    text: str
    detail: str = ""  # shown exactly as it is
    is_diff: bool = False
    options: Sequence[Option] = ()


Briefing = dict[str, list[Line]]


class Effects(Protocol):
    """A plan, or what an action would propose."""

    @property
    def diff(self) -> str: ...
    @property
    def losses(self) -> Sequence[Reason]: ...
    @property
    def remarks(self) -> Sequence[Reason]: ...
    @property
    def survivors(self) -> Sequence[Reason]: ...


def roles_in(install: Install) -> dict[str, str]:
    """What `Record.names` is to an incident."""
    names = {agent.role: agent.id for agent in install.agents}
    return names | {agent.workspace_role: shown(agent.workspace) for agent in install.agents}


def named(text: str, names: Mapping[str, str]) -> str:
    """A role that has no name of its own, such as `<database of agent 1>`, gets its agent's."""

    def name(role: re.Match[str]) -> str:
        return names.get(role[0]) or _AGENT.sub(lambda agent: names.get(f"<{agent[0]}>", agent[0]), role[0][1:-1])

    return printable(_ROLE.sub(name, text))


def lines(reasons: Iterable[ReasonReceipt], names: Mapping[str, str], *, advise_on: str = "") -> list[Line]:
    """Reasons with the same words are said once. Given an incident to advise on, each has its own next step."""
    alike: dict[str, list[ReasonReceipt]] = {}
    for reason in reasons:
        alike.setdefault(reason.text, []).append(reason)
    said = []
    for group in alike.values():
        private = [reason for reason in group if isinstance(reason, Reason)]
        options = list(dict.fromkeys(option for reason in private for option in reason.options))
        labels = {option.label for option in options}  # a detail lists them too
        detail = "\n".join(dict.fromkeys(reason.detail for reason in private))
        exact = [line for line in detail.splitlines() if line and line not in labels]
        brief = (one.but(subject="") if _goes_without_saying(one.subject, detail, names) else one for one in group)
        step = group[0].next.replace("{id}", advise_on) if advise_on else ""
        said.append(Line(f"{named(sentences(brief)[0], names)} {step}".rstrip(), _cut(exact), options=options))
    return said


def _goes_without_saying(subject: str, detail: str, names: Mapping[str, str]) -> bool:
    """A role whose real name is in the detail, or that has none to give, or of which there is only one."""
    name = names.get(subject)
    if not name:
        return subject == "<install>" or bool(detail and _ROLE.fullmatch(subject))
    return (name.startswith("/") and name in detail) or (subject == "<workspace 1>" and "<workspace 2>" not in names)


def decision(record: Record) -> Briefing:
    """What an approver must have read, the weightiest first."""
    diagnosis, plan = record.diagnosis, record.plan
    if not (diagnosis and diagnosis.action and plan):
        return cause(record)
    happens = [Line(f"{ACTIONS[diagnosis.action].summary} (`{diagnosis.action}`)."), *_targets(plan)]
    urgent = lines((one for one in plan.survivors if one.code == "rotate_the_secret"), {}, advise_on=record.incident)
    briefing = {"Do this first": urgent} | cause(record) | {NARROWER: _narrower(diagnosis), HAPPENS: happens}
    if not (plan.losses or plan.blockers or plan.overreach):
        exception = ", but for the lines marked `-`" if _REMOVED.search(plan.diff) else ""
        briefing[LOST] = [Line(f"No loss is known{exception}.")]
    return _filled(briefing | effects(plan, record.names))


def effects(plan: Effects, names: Mapping[str, str]) -> Briefing:
    briefing = {LOST: lines(plan.losses, names)}
    if plan.diff:
        briefing[CHANGE] = [Line("Lines marked `-` go, and lines marked `+` come.", plan.diff, is_diff=True)]
    briefing["Also"] = lines([*plan.remarks, *(stays for stays in plan.survivors if stays.options)], names)
    return _filled(briefing)


def cause(record: Record) -> Briefing:
    if not (diagnosis := record.diagnosis):
        return {}
    faults = [finding for finding in diagnosis.findings if finding.severity == "fault"]
    said = lines(faults, record.names)
    if diagnosis.layer in LAYERS and not is_asked_for(record) and (doubt := _DOUBTS.get(basis_of(diagnosis))):
        said.append(Line(doubt.format(LAYERS[diagnosis.layer])))
    if not diagnosis.version_tested:
        said.append(Line(f"The runbook has not been tested with OpenClaw {diagnosis.version}."))
    return _filled({WRONG: said})


def is_asked_for(record: Record) -> bool:
    """Whether the action is wanted for its own sake, so that no fault needs showing."""
    return record.request.rollback or record.request.action == "restore" or is_wish(record.diagnosis)


def details(record: Record) -> Briefing:
    """The rest of what is known, for whoever asks."""
    findings = record.diagnosis.findings if record.diagnosis else ()
    briefing = {"Worth knowing": lines((f for f in findings if f.severity != "fault"), record.names)}
    if (plan := record.plan) and not (plan.overreach or plan.blockers):
        briefing["The steps"] = lines(plan.steps, record.names)
        briefing["What stays"] = lines((stays for stays in plan.survivors if not stays.options), record.names)
        briefing["The gateway"] = [Line(GATEWAY[plan.gateway])]
        briefing["To verify"] = lines(plan.checks, record.names)
    if (backup := record.backup) and (saved := backup.snapshot):
        briefing["The backup"] = [
            Line(f"{count(saved.files, 'file')}, {size(saved.bytes)}", saved.archive),
            *(Line(f"{'✓' if backup.checklist.get(item) else '✗'} {words}") for item, words in CHECKLIST.items()),
            *lines(backup.remarks, record.names),
        ]
    briefing["The install"] = [Line(Verbatim(printable(record.state_folder)))]
    return _filled(briefing)


def checks(record: Record) -> Briefing:
    subjects: dict[tuple[str, str], list[str]] = {}
    for check in record.verification.checks if record.verification else ():
        subjects.setdefault((check.result, check.check), []).append(named(check.subject, record.names))
    said = [
        Line(f"{_RESULTS[result]}: {CHECKS[check]}" + ("" if result == "passed" else f" ({', '.join(names)})"))
        for (result, check), names in subjects.items()
    ]
    return _filled({"Checks": said})


def particulars(record: Record, found: Assessment) -> list[Line]:
    """Why the incident stands where it does."""
    return lines(found.notes, record.names, advise_on=record.incident if found.state in VERIFIED else "")


def options_in(said: Iterable[Line]) -> list[Option]:
    return list(dict.fromkeys(option for line in said for option in line.options))


def reversal(
    *, put_back: Sequence[str], taken_away: Sequence[str], canary_removed: Sequence[str], left_alone: Sequence[str]
) -> Briefing:
    both = set(put_back).intersection(taken_away)
    groups = {
        "Replaced": ("the earlier contents return, and a new snapshot keeps today's", sorted(both)),
        "Put back": ("from a snapshot", [path for path in put_back if path not in both]),
        "Taken away": ("first saved in a new snapshot", [path for path in taken_away if path not in both]),
        "Removed": ("the runbook's own test files", canary_removed),
        "Left alone": ("written since", left_alone),
    }
    return {
        heading: [Line(f"{count(len(paths), 'file or folder', 'files and folders')}: {words}.", _cut(paths))]
        for heading, (words, paths) in groups.items()
        if paths
    }


def _cut(exact: Sequence[str]) -> str:
    return "\n".join(at_most(DETAIL_LINES, exact))


def _filled(briefing: Briefing) -> Briefing:
    return {heading: said for heading, said in briefing.items() if said}


def _targets(plan: Plan) -> list[Line]:
    by_fate: dict[str, list[str]] = {}
    for target in plan.targets:
        if target.exists or target.effect not in ("delete", "unlink"):
            amount = f" ({count(target.files, 'file')}, {size(target.bytes)})" if target.files > 1 else ""
            by_fate.setdefault(upper_first(tables.fate(target)), []).append(printable(target.path) + amount)
    said = []
    for fate, paths in by_fate.items():
        if len(paths) > _TARGETS_NAMED:
            said.append(Line(f"{fate}: {len(paths):,} files and folders", _cut(paths)))
        else:
            said += [Line(Verbatim(f"{fate}: {path}")) for path in paths]
    return said


def _narrower(diagnosis: Diagnosis) -> list[Line]:
    """Each action before the planned one that mends a fault that was found, or that the same layer permits."""
    remedies = {f.action: f.layer for f in diagnosis.findings if f.severity == "fault"}
    order, planned = list(ACTIONS), diagnosis.action or ""
    if not ACTIONS[planned].is_reset:
        return []
    layer = diagnosis.layer or Layer.NONE
    remedies.setdefault(next(iter(permitted_actions(layer)), None), layer)
    said = []
    for action in order[: order.index(planned)]:
        if action in remedies:
            summary = lower_first(ACTIONS[action].summary)
            request = {"symptom": "", "layer": remedies[action].value, "action": action, "keep": ""}
            option = Option(label=f"Instead, {summary}", request=request)
            said.append(Line(f"`{action}` changes far less, and may be enough.", options=[option]))
    return said
