"""06: asks whether the complaint is gone, as the agents meet it, and leaves nothing of the asking behind."""

import os
import re
import subprocess
from collections.abc import Iterator, Sequence

from runbook_lib.actions import operations_of
from runbook_lib.actions.operations import Job
from runbook_lib.actions.proposal import LAST_COPIES_GO
from runbook_lib.diagnosis import index_faults
from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.gate.rules import CHECKS, Rule
from runbook_lib.gate.vocabulary import VERIFIED
from runbook_lib.incident.case import Case
from runbook_lib.incident.inventory import take_inventory
from runbook_lib.incident.record import AgentMemory, Canary, Check, Record, Verification
from runbook_lib.incident.request import Request
from runbook_lib.incident.store import now
from runbook_lib.openclaw.databases import UNREADABLE
from runbook_lib.openclaw.gateway import gateway_runs
from runbook_lib.openclaw.indexing import drop_from_index
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import CANARY_PREFIX
from runbook_lib.openclaw.turn import remove_chats, remove_queries
from runbook_lib.progress import progress_bar
from runbook_lib.stages import checks, probes
from runbook_lib.stages.checks import PASSED, Result
from runbook_lib.stages.exclusion import restart_service, sole_actor
from runbook_lib.stages.probes import Probe
from runbook_lib.stages.side_effects import recording_seeds

_INSTALL = "<install>"

# What the approver is told beforehand.
_CANARY = reason(
    "canary_after", "A note with a random token is put in the memory folder of each agent concerned, and removed."
)
_OWN_CANARY = reason("own_canary", "Your own canary takes its place for every agent whose memory holds it.")
_INDEX = reason("index_update", "Their search indexes are brought up to date, which may call the embedding provider.")
_TASK = reason(
    "bounded_task",
    "Each takes a turn, or two if its index is behind, to look the token up. That calls its model, and may cost money."
    " The chat is deleted afterwards.",
)
_OWN_CHECK = reason("own_outcome_check", "Your own command is run in place of the agents' turns, and must exit with 0.")
_FACT = reason(
    "fact_trace",
    "Unless the prompt holds your fact, it is searched for. The model and the embedding provider may then see it.",
)
_WRONG_FACT = reason("wrong_fact_trace", "The wrong fact is looked for in notes, index and chats, and sent nowhere.")
_CANARY_ABSENT = reason(
    "canary_not_in_memory",
    "Your canary is in no agent's memory files, so it could not be found afterwards.",
    "Run again with a phrase that stands on one line of a note, spelt exactly.",
)
_COMMAND_UNKNOWN = reason(
    "outcome_check_unusable",
    "The shell cannot parse your outcome check, or cannot find its program.",
    "Run again with a command that works from this folder.",
)


def run_checks(case: Case) -> None:
    """Plant the canaries, ask OpenClaw, remove what that left whatever happens, and record the five checks."""
    case.require_past(Rule.NOT_EXECUTED)
    found, record = case.assess(), case.read()
    if found.state in VERIFIED:
        return  # the recorded checks stand
    if record.undone or record.forgotten or not record.executed.finished_at:
        raise found.as_error()
    with sole_actor(case) as install:
        restart_service(case, install)
        case.write(verification=None)
        clean_up(case, install)  # after an attempt that was killed
        canaries = _choose_canaries(install, record)
        case.write(canaries=canaries)  # first, so that a crash leaves no stray note
        try:
            probes.plant(canaries)
            with recording_seeds(case, install), progress_bar("Checks"):
                exposed = _exposed(Job(case, record, install))
                config, asked = (Result("not_run", exposed[0]), {}) if exposed else _ask(install, record, canaries)
                # While our chats are still there, since OpenClaw records in them what it gave the model.
                exposed = exposed or _exposed(Job(case, record, install))
        finally:
            leftovers = clean_up(case, install)
        job = Job(case, case.read(), install.reread())
        case.write(verification=_conclude(job, config, asked, leftovers, exposed))


def _exposed(job: Job) -> list[Reason]:
    return [why for operation in operations_of(job.record.plan) for why in operation.exposed(job)]


def clean_up(case: Case, install: Install) -> list[Reason]:
    """Remove our notes and chats, and what OpenClaw has indexed or logged of them. Returns what would not go."""
    record, leftovers = case.read(), []
    probes.uproot(record.canaries)
    if record.execution:
        queries = [*(canary.lookup for canary in record.canaries), *filter(None, [record.request.fact])]
        try:
            for agent in install.agents:
                if not remove_chats(install, agent, _chat_prefix(record)):
                    leftovers.append(checks.CHAT_STAYS.about(agent.role))
                drop_from_index(install, agent, [CANARY_PREFIX, _chat_prefix(record)])
            remove_queries(install, queries, since=record.execution.started_at)
        except UNREADABLE as error:  # a damaged database must not stand in the way of an undo
            leftovers.append(checks.CHAT_STAYS.about(_INSTALL, error))
    install.hand_over()
    if record.canaries:
        case.write(canaries=())
    return leftovers


def _chat_prefix(record: Record) -> str:
    return f"runbook-{record.incident}-"


def _concerned(install: Install, record: Record) -> list[AgentMemory]:
    """The agents that are put to the test: those that the action touched, and the one that was asked about."""
    touched = record.planned.agents
    return [
        memory
        for memory in record.executed.memory
        if _is_configured(install, memory) and (touched is None or memory.agent in (*touched, record.request.agent))
    ]


def _is_configured(install: Install, memory: AgentMemory) -> bool:
    workspaces = {agent.id: os.path.realpath(agent.workspace) for agent in install.agents}
    return not install.config.problem and workspaces.get(memory.agent) == os.path.realpath(memory.workspace)


def _choose_canaries(install: Install, record: Record) -> tuple[Canary, ...]:
    searching = (one for one in _concerned(install, record) if Memory(install, install.agent(one.agent)).search.enabled)
    return tuple(filter(None, (probes.choose_canary(memory, record.request.canary) for memory in searching)))


def _ask(install: Install, record: Record, canaries: Sequence[Canary]) -> tuple[Result, dict[str, Probe]]:
    """Whether the config is accepted, and what OpenClaw has shown of each agent concerned."""
    request, asked = record.request, {}
    for memory in _concerned(install, record):
        canary = next((canary for canary in canaries if canary.agent == memory.agent), None)
        fact = request.fact if request.agent in (None, memory.agent) else None
        asked[memory.agent] = probe = probes.prepare(Memory(install, install.agent(memory.agent)), canary, fact)
        if not checks.why_no_turn(probe.memory, request):
            probe.ask_agent(_chat_prefix(record))
    # A local turn refuses an invalid config. A gateway goes on with the last one that it accepted.
    took_turn = any(probe.turn and not probe.turn.error for probe in asked.values())
    config = PASSED if took_turn and not gateway_runs(install) else checks.config_valid(install, record.planned)
    if config == PASSED:
        for probe in asked.values():
            probe.ask_search()
    return config, asked


def _conclude(
    job: Job, config: Result, asked: dict[str, Probe], leftovers: Sequence[Reason], exposed: Sequence[Reason]
) -> Verification:
    record, install = job.record, job.install
    results = [("config_valid", _INSTALL, config)]
    # Our own indexing has erased the evidence for these losses, so no later check would find them.
    remarks = [*leftovers, *(loss for loss in record.planned.losses if loss.code == LAST_COPIES_GO.code)]
    for memory in record.executed.memory:
        judged = (checks.memory_files_verified(memory), *_of_agent(install, record, memory, config, asked))
        results += [(name, memory.role, result) for name, result in zip(CHECKS[1:], judged, strict=True)]
    if config == PASSED:  # otherwise everything else would only echo it
        remains = checks.what_remains(install, record, list(asked))
        results += [
            ("outcome_verified", _INSTALL, result) for result in _of_install(job, [*exposed, *remains.failures])
        ]
        remarks += remains.remarks
        for probe in asked.values():
            remarks += checks.not_shown(probe, record.request)
    results.sort(key=lambda row: CHECKS.index(row[0]))
    return Verification(
        at=now(),
        through="gateway" if gateway_runs(install) else "local",
        agents=len(record.executed.memory),
        checks=tuple(Check(check=name, subject=subject, **result._asdict()) for name, subject, result in results),
        remarks=tuple(dict.fromkeys(remarks)),
    )


def _of_agent(
    install: Install, record: Record, memory: AgentMemory, config: Result, asked: dict[str, Probe]
) -> tuple[Result, Result, Result]:
    """Its index, its canary and its outcome."""
    if config != PASSED:
        return (Result("not_run", config.reason),) * 3
    if not _is_configured(install, memory):
        return (Result("failed", checks.AGENT_FORGOTTEN.about(memory.role, f"{memory.agent}: {memory.workspace}")),) * 3
    if not (probe := asked.get(memory.agent)):
        # A fault that its files show is judged with all others, by whether the action caused it.
        untouched = Result("not_applicable", checks.UNTOUCHED.about(memory.role))
        files = Memory(install, install.agent(memory.agent))
        is_indexed = files.search.enabled and not index_faults(install, files.agent)
        return PASSED if is_indexed else untouched, untouched, untouched
    found = checks.canary_found(probe, memory.role)
    phrase = record.request.canary
    if phrase and not _anyone_holds(record.executed.memory, phrase):
        found = Result("failed", checks.OWN_CANARY_ABSENT)
    return checks.index_ready(probe, memory.role), found, checks.agent_recovered(probe, memory.role)


def _anyone_holds(memories: Sequence[AgentMemory], phrase: str) -> bool:
    return any(probes.own_canary(memory, phrase) for memory in memories)


def _of_install(job: Job, faults: Sequence[Reason]) -> list[Result]:
    """The part of the outcome that is about no one agent's turn."""
    record, install = job.record, job.install
    results = []
    if command := record.request.outcome_check:
        results.append(checks.own_check(install, command, record.working_folder))
    failures = [*faults, *(unmet for operation in operations_of(record.plan) for unmet in operation.unmet(job))]
    if record.service_stopped:
        failures.append(checks.SERVICE_DOWN)
    if roots_own := install.host.written_by_root(install.roots):
        failures.append(checks.WRONG_OWNER.listing(roots_own))
    return [*results, *(Result("failed", failure) for failure in failures)] or [PASSED]


def disclosures(request: Request) -> Iterator[Reason]:
    """What the checks will write and call, for the plan."""
    yield _CANARY
    if request.canary:
        yield _OWN_CANARY
    yield _INDEX
    yield _OWN_CHECK.about(detail=request.outcome_check) if request.outcome_check else _TASK
    if request.fact:
        yield _FACT
    if request.wrong_fact:
        yield _WRONG_FACT


def unusable_checks(record: Record, install: Install) -> Iterator[Reason]:
    """The operator's own canary and command cannot be changed after approval, so a typo must show before it."""
    canary, command = record.request.canary, record.request.outcome_check
    # A repair may be what brings the phrase back.
    if canary and record.action.is_reset and not _anyone_holds(take_inventory(install.agents), canary):
        yield _CANARY_ABSENT
    if command:
        program = re.match(r"\s*([\w./-]+)(\s|$)", command)
        test = '/bin/sh -n -c "$1" && cd "$2" && command -v "$3"'
        arguments = [command, record.working_folder, program[1] if program else "cd"]
        if subprocess.run(["/bin/sh", "-c", test, "sh", *arguments], capture_output=True).returncode:
            yield _COMMAND_UNKNOWN.about(detail=command)
