"""The words of verification: what it tells the approver beforehand, and why a check did not pass."""

from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.incident.request import Request

_CANARY_AFTER = reason(
    "canary_after", "A note with a random token is put in each agent's memory folder after the action, and removed."
)
_OWN_CANARY = reason("own_canary", "Your own canary takes its place for every agent whose memory holds it.")
_INDEX = reason(
    "index_update", "Each agent's search index is brought up to date, which may call its embedding provider."
)
_TASK = reason(
    "bounded_task",
    "Each agent takes one turn, in a session of its own, to look the token up and write it to a file, which is "
    "removed. That calls its model, and may cost money.",
)
_OWN_CHECK = reason("own_outcome_check", "Your own command is run, and its exit code decides the outcome.")
_FACT = reason("fact_trace", "The phrase that you gave is traced again.")

_AGAIN = "then `runbook resume {id}`, which repeats only the checks."
_LOOK = "See what `runbook undo {id}` would put back."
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
CANARY_LOST = reason("canary_lost", "The canary note did not come back with the memory.", _LOOK)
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
    "The agent answered, but the token is not in the file that it was asked to write.",
    "See whether the agent may search and write, " + _AGAIN,
)
COMMAND_NOT_RUN = reason("outcome_check_could_not_run", "Your command could not be run.", "Mend it, " + _AGAIN)
COMMAND_FAILED = reason("outcome_check_failed", "Your command reported failure.", "Mend the cause, " + _AGAIN)
SERVICE_DOWN = reason(
    "service_not_restarted",
    "The gateway service was stopped for the action and is not running again.",
    "Run `openclaw gateway start`, " + _AGAIN,
)
OWN_CHECK_DECIDED = reason("own_check_decided", "Your own command decided the outcome. No agent took a turn.")
OTHER_FAULTS = reason(
    "other_faults_remain",
    "This fault is mended, but another one remains.",
    "`runbook check` names it; open a new incident for it.",
    unit="findings",
)


def disclosures(request: Request) -> tuple[Reason, ...]:
    notes = [_CANARY_AFTER, *([_OWN_CANARY] if request.canary else []), _INDEX]
    notes.append(_OWN_CHECK.about(detail=request.outcome_check) if request.outcome_check else _TASK)
    return (*notes, _FACT) if request.fact or request.wrong_fact else tuple(notes)
