"""The five checks, judged from what OpenClaw has shown and from the files. Nothing here changes an install."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from runbook_lib.actions import operations_of
from runbook_lib.actions.proposal import ONBOARDING
from runbook_lib.diagnosis import diagnose, fact_failures
from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.diagnosis.trail import Trail, wrong_fact_findings
from runbook_lib.gate.phrase import Phrase
from runbook_lib.gate.reasons import Finding, Reason, reason
from runbook_lib.gate.vocabulary import ACTIONS
from runbook_lib.incident.inventory import differing_files
from runbook_lib.incident.receipts import CheckResult
from runbook_lib.incident.record import AgentMemory, Plan, Record
from runbook_lib.incident.request import Request
from runbook_lib.openclaw.gateway import gateway_runs
from runbook_lib.openclaw.host import CommandTimeoutError, run_limited
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import read_text
from runbook_lib.openclaw.policy import agent_in, chat_of
from runbook_lib.paths import owners
from runbook_lib.stages.probes import Probe

_AGAIN = "then `runbook resume {id}`, which repeats only the checks."
_LOOK = "See what `runbook undo {id}` would put back."
_NEW_INCIDENT = "`runbook check` says more; open a new incident for it."

# Why a check failed, or could not run.
CONFIG_GONE = reason(
    "config_missing",
    "There is no config.",
    "Onboard with the commands that `runbook status {id}` shows, then `runbook resume {id}`.",
)
CONFIG_INVALID = reason("config_invalid", "OpenClaw does not accept the config.", "Correct it, " + _AGAIN)
AGENT_FORGOTTEN = reason(
    "agent_not_configured",
    "The config no longer has this agent, or gives it another workspace.",
    "Add it with `openclaw agents add` and its old workspace, " + _AGAIN,
)
MEMORY_DIFFERS = reason("memory_files_differ", "Memory files are gone or have other contents.", _LOOK, unit="files")
INDEX_NOT_READY = reason(
    "index_not_ready", "The index does not hold the memory files.", "`runbook check` says why. Mend that, " + _AGAIN
)
NO_WORKSPACE = reason(
    "no_workspace",
    "This agent has no workspace, or no memory folder that a canary can be written to.",
    "Talk to the agent once, or mend that folder, " + _AGAIN,
)
OWN_CANARY_ABSENT = reason("own_canary_absent", "Your canary is in no agent's memory files.", _LOOK)
SEARCH_FAILED = reason("search_failed", "The memory search itself failed.", "Mend the search provider, " + _AGAIN)
CANARY_NOT_FOUND = reason(
    "canary_not_found",
    "Search does not return the canary from its note.",
    "Look at the config's memory search settings, " + _AGAIN,
)
TASK_NOT_RUN = reason(
    "task_could_not_run",
    "The agent could not take its turn: its model has no key, refused it, or did not answer.",
    "Make the model reachable, " + _AGAIN,
)
TASK_FAILED = reason(
    "task_failed",
    "The agent answered, but its transcript shows no search that returned the canary.",
    "See whether its model can call tools, " + _AGAIN,
)
NOT_LOADED = reason(
    "file_not_in_prompt",
    "By the files and the config the agent should get these, but OpenClaw left them out of its prompt.",
    "Look for a hook or a plugin that replaces the prompt's files, " + _AGAIN,
    unit="files",
)
WITHHELD = reason(
    "file_withheld",
    "OpenClaw does not trust this file, and leaves it out of every prompt.",
    "`runbook check` says how to mend that. Do so, " + _AGAIN,
)
FACT_NOT_GIVEN = reason(
    "fact_not_given",
    "The fact is saved, but neither the agent's prompt nor a search for it brought it up.",
    "Add it to MEMORY.md, " + _AGAIN,
)
COMMAND_NOT_RUN = reason("outcome_check_could_not_run", "Your command could not be run.", "Mend it, " + _AGAIN)
COMMAND_FAILED = reason("outcome_check_failed", "Your command reported failure.", "Mend the cause, " + _AGAIN)
SERVICE_DOWN = reason(
    "service_not_restarted",
    "The gateway service was stopped for the action and is not running again.",
    "Run `openclaw gateway start` or start its container, " + _AGAIN,
)
WRONG_OWNER = reason(
    "files_owned_by_root",
    "Files that were written during this incident belong to root, not to the install's owner.",
    "Give them to the owner with `chown`, " + _AGAIN,
    unit="files",
)

# What could not be shown, or is not this incident's to mend.
SEARCH_OFF = reason("search_not_checked", "OpenClaw's own search is off or replaced, so no search was checked.")
UNTOUCHED = reason("agent_untouched", "The action did not touch this agent, so it was checked from its files alone.")
OWN_CHECK_DECIDED = reason(
    "own_check_decided", "Your own command stood in for the agents' turns, so no real prompt was seen."
)
SANDBOXED = reason(
    "turn_not_taken", "A chat of ours would run in this agent's sandbox, so it took no turn and no prompt was seen."
)
REMOTE = reason("gateway_remote", "The config sends turns to another machine, so no turn was taken and no prompt seen.")
NO_SEARCH_TOOL = reason(
    "search_tool_not_offered", "This agent is not given the search tool, so search was checked without it."
)
PROMPT_UNSEEN = reason("prompt_not_seen", "Another program runs this agent's turns, and does not report its prompt.")
STILL_WITHHELD = reason(
    "file_still_withheld",
    "As before this incident, OpenClaw does not trust this file, and leaves it out of every prompt.",
    _NEW_INCIDENT,
)
OTHER_FAULTS = reason(
    "other_faults_remain", "This fault is mended, but another one remains.", _NEW_INCIDENT, unit="findings"
)
CHAT_STAYS = reason(
    "check_chat_stays",
    "The chat in which the agent was checked could not be deleted.",
    "Delete the chat whose name starts with `runbook-{id}`.",
)

_UNTRUSTED = "memory_untrusted"  # the code of that finding
_SHELL_COULD_NOT_RUN = (126, 127)


class Result(NamedTuple):
    result: CheckResult
    reason: Reason | None = None


PASSED = Result("passed")


def config_valid(install: Install, plan: Plan) -> Result:
    if install.config.problem == "missing":
        commands = [remark.detail for remark in plan.remarks if remark.code == ONBOARDING.code]
        return Result("failed", CONFIG_GONE.about(detail="".join(commands)))
    accepted, complaint = install.validate()
    return PASSED if accepted else Result("failed", CONFIG_INVALID.about(detail=complaint))


def memory_files_verified(expected: AgentMemory) -> Result:
    differing = differing_files(expected)
    return Result("failed", MEMORY_DIFFERS.listing(differing, expected.role)) if differing else PASSED


def index_ready(probe: Probe, role: str) -> Result:
    if not probe.memory.search.enabled:
        return Result("not_applicable", SEARCH_OFF.about(role))
    if not probe.index_faults:
        return PASSED
    detail = "\n".join([*(fault.text for fault in probe.index_faults), probe.indexer_said or ""])
    return Result("failed", INDEX_NOT_READY.about(role, detail))


def canary_found(probe: Probe, role: str) -> Result:
    if not probe.memory.search.enabled:
        return Result("not_applicable", SEARCH_OFF.about(role))
    if not probe.canary:
        return Result("not_run", NO_WORKSPACE.about(role, probe.memory.agent.workspace))
    if probe.found(probe.canary):
        return PASSED
    if error := probe.searches[-1].error:
        return Result("not_run", SEARCH_FAILED.about(role, error))
    return Result("failed", CANARY_NOT_FOUND.about(role))


def agent_recovered(probe: Probe, role: str) -> Result:
    """Without a turn, the files speak for its prompt."""
    turn, memory, fact = probe.turn, probe.memory, probe.trail
    if turn and turn.error:
        return Result("not_run", TASK_NOT_RUN.about(role, turn.error))
    if turn and turn.prompt is not None:
        absent = [memory.path(name) for name in probe.files if not turn.prompt.get(name)]
        if absent:
            return Result("failed", NOT_LOADED.listing(absent, role))
    if turn and probe.canary and probe.can_search:
        # Without a transcript the reply will do, since no model can guess the token.
        quoted = turn.searches is None and probe.canary.phrase.is_in(turn.reply)
        if not (quoted or probe.agent_found(probe.canary)):
            return Result("failed", TASK_FAILED.about(role, "\n".join(one.error for one in probe.agents_searches)))
    if fact and not (_in_prompt(fact, probe) or (probe.fact and probe.found(probe.fact))):
        return Result("failed", FACT_NOT_GIVEN.about(role, "\n".join(map(memory.path, fact.saved))))
    return PASSED


def _in_prompt(fact: Trail, probe: Probe) -> bool:
    """The report counts characters. Our own reading of the file says whether the fact is among those that fit."""
    given, files = probe.turn.prompt if probe.turn else None, probe.memory.prompt
    if given is None:
        return bool(fact.loaded)
    return any(given.get(name, 0) >= len(files[name].head + files[name].tail) for name in fact.loaded)


def why_no_turn(memory: Memory, request: Request) -> Reason | None:
    if request.outcome_check:
        return OWN_CHECK_DECIDED
    if chat_of(memory.install, memory.agent, "any-other-chat").sandbox:
        return SANDBOXED.about(memory.agent.role)
    return REMOTE if memory.install.config.get("gateway.mode") == "remote" and gateway_runs(memory.install) else None


def not_shown(probe: Probe, request: Request) -> Iterator[Reason]:
    role = probe.memory.agent.role
    if no_turn := why_no_turn(probe.memory, request):
        yield no_turn
    if not probe.memory.search.enabled:
        yield SEARCH_OFF.about(role)
    elif not probe.can_search:
        yield NO_SEARCH_TOOL.about(role)
    if probe.turn and not probe.turn.error and probe.turn.prompt is None:
        yield PROMPT_UNSEEN.about(role)


def own_check(install: Install, command: str, folder: str) -> Result:
    try:
        output = run_limited(
            ["/bin/sh", "-c", command],
            install.host.environ,
            seconds=install.host.time_limit("agent"),
            name="Your command",
            cwd=folder if os.path.isdir(folder) else None,
        )
    except CommandTimeoutError as error:
        return Result("not_run", COMMAND_NOT_RUN.about(detail=error.message))
    if output.code in _SHELL_COULD_NOT_RUN:
        return Result("not_run", COMMAND_NOT_RUN.about(detail=output.complaint))
    return Result("failed", COMMAND_FAILED.about(detail=output.complaint)) if output.code else PASSED


class Remains(NamedTuple):
    failures: list[Reason]
    remarks: list[Reason]


def what_remains(install: Install, record: Record, concerned: Sequence[str]) -> Remains:
    """What the files show of the complaint, and of faults that the action has left or brought about."""
    request, opening = record.request, record.diagnosed
    findings = diagnose(install, removed_on_purpose=request.removed_on_purpose, config_accepted=True).findings
    faults = [found for found in findings if found.severity == "fault" and found.code != _UNTRUSTED]
    unmended = [fault for fault in faults if _counts_against(fault, record)]
    remains = Remains(_reasons(unmended), [])
    if others := len(faults) - len(unmended):
        remains.remarks.append(OTHER_FAULTS.about(amount=others))

    named = request.agent or agent_in(request.session or "")
    asked_about = [named] if named else concerned
    if named in (None, *(agent.id for agent in install.agents)):  # one that is gone has failed its own checks
        remains.failures.extend(_fact_missing(install, request, asked_about))
        wrong = _wrong_fact_findings(install, request)
        remains.failures.extend(_reasons(found for found in wrong if found.severity == "fault"))
        remains.remarks.extend(_reasons(found for found in wrong if found.code == "fact_untraceable"))

    known = [path for found in opening.findings if found.code == _UNTRUSTED for path in found.paths]
    known += [path for operation in operations_of(record.plan) for path in operation.leaves_untrusted()]
    for agent in install.agents:
        memory = Memory(install, agent)
        for path in (memory.path(name) for name, why in memory.withheld.items() if why.code == _UNTRUSTED):
            if path not in known or (agent.id in asked_about and _is_the_complaint(path, record)):
                remains.failures.append(WITHHELD.about(agent.workspace_role, path))
            else:
                remains.remarks.append(STILL_WITHHELD.about(agent.workspace_role, path))
    return remains


def _fact_missing(install: Install, request: Request, agents: Sequence[str]) -> list[Reason]:
    """One of them must have it. That each which has it also gets it, `agent_recovered` has seen to."""
    by_agent = [
        fact_failures(install, agent=agent, fact=request.fact, wrong_fact=None, session=request.session)
        for agent in agents
    ]
    return _reasons(failure for failures in by_agent for failure in failures) if all(by_agent) else []


def _wrong_fact_findings(install: Install, request: Request) -> list[Finding]:
    """No search is needed, since none can return what the index's tables do not hold."""
    if not request.wrong_fact:
        return []
    agents = [install.agent(request.agent)] if request.agent else install.agents
    return wrong_fact_findings([Trail(Memory(install, agent), Phrase(request.wrong_fact)) for agent in agents])


def _reasons(findings: Iterable[Finding]) -> list[Reason]:
    return [Reason.model_validate(finding.model_dump(), extra="ignore") for finding in dict.fromkeys(findings)]


def _is_the_complaint(path: str, record: Record) -> bool:
    """Whether the file holds the fact, or was mended so that the agent would get it."""
    request = record.request
    if request.fact and Phrase(request.fact).is_in(read_text(path) or ""):
        return True
    return not request.wrong_fact and os.path.realpath(path) in record.planned.paths


def _counts_against(fault: Finding, record: Record) -> bool:
    request, opening = record.request, record.diagnosed
    if fault.action and ACTIONS[fault.action].by_choice and fault.action != opening.action:
        return False  # nothing is damaged, and the operator may well leave it so
    same = [found for found in opening.findings if found.code == fault.code and found.agent == fault.agent]
    if any(found.layer is opening.layer for found in same):
        if record.action.by_choice and fault.paths:  # such an action answers only for the files that it took on
            return bool(owners(map(os.path.realpath, fault.paths), record.planned.paths))
        return not request.agent or fault.agent in (request.agent, None)
    # A new fault is the action's doing, unless no action mends it: then the fault in hand merely hid it.
    return not same and fault.certain and fault.action is not None
