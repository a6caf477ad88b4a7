"""Reasons for which the real reset would fail or hit the wrong thing, although its dry run may pass."""

from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.incident.case import Case
from runbook_lib.incident.digest import config_digest
from runbook_lib.openclaw.databases import is_damaged
from runbook_lib.openclaw.gateway import foreign_unit
from runbook_lib.openclaw.install import SHARED_DATABASE, Install

_REPAIR_CONFIG = "Mend the config first: `runbook run --layer config --action repair_config`."
CONFIG_IN_THE_WAY = reason(
    "config_blocks_reset", "OpenClaw does not run this reset while the config is invalid.", _REPAIR_CONFIG
)
CONFIG_UNJUDGED = reason(
    "config_not_judged",
    "OpenClaw cannot say whether its config is valid, so its reset might stop part of the way.",
    "Make `openclaw config validate` work, then `runbook resume {id}`.",
)
DATABASE_IN_THE_WAY = reason(
    "database_blocks_reset",
    "This OpenClaw does not reset while its shared database is damaged.",
    "Run `runbook run --layer state --action repair_database`, which is narrower too.",
)
PROFILE_AMBIGUOUS = reason(
    "profile_ambiguous",
    "OPENCLAW_PROFILE alone selects one profile's workspace, but the default profile's state folder.",
    "Unset it, and name the profile with --profile.",
)
FOREIGN_SERVICE = reason(
    "stops_another_gateway",
    "As root, OpenClaw would take this system-wide unit for this install's gateway, and try to stop it.",
    "Hide it with `systemctl disable`, which leaves it running. Resume, then enable it again."
    " If it does serve this install, stop it instead, and start it afterwards.",
)
_DOUBTS = {
    "guessed": reason(
        "workspace_guessed", "Without a readable config, where this workspace lies is only a guess.", _REPAIR_CONFIG
    ),
    "relative": reason(
        "workspace_relative",
        "This workspace is a relative path, so it names another folder from every working directory.",
        "Write its full path in the config, then resume.",
    ),
    "unset_variable": reason(
        "workspace_variable_unset",
        "This workspace's path uses a variable that is not set here.",
        "Set the variable as the gateway has it, then resume.",
    ),
}


def profile_is_ambiguous(install: Install) -> bool:
    named = install.environ.get("OPENCLAW_PROFILE", "default").lower() != "default"
    return named and "OPENCLAW_STATE_DIR" not in install.environ


def known_failures(case: Case, install: Install, scope: str) -> list[Reason]:
    failures = [PROFILE_AMBIGUOUS] if profile_is_ambiguous(install) else []
    if scope != "config" and (unit := foreign_unit(install)):
        failures.append(FOREIGN_SERVICE.about("<system unit>", unit))
    damaged = install.database.exists() and is_damaged(install.database)
    if damaged and install.dialect.every_command_writes:
        failures.append(DATABASE_IN_THE_WAY.about(SHARED_DATABASE, install.database))
    # With a damaged database, OpenClaw calls even a good config invalid.
    excused = install.config.problem == "missing" or (damaged and not install.config.problem)
    if not excused and not (scope == "config" and install.dialect.resets_invalid_config):
        failures += _config_failures(case, install)
    doubts = []
    for agent in install.agents if scope != "config" else ():
        # With no config, OpenClaw deletes the default workspace. That misleads only if a copy names another.
        by_default = install.config.problem == "missing" and agent.workspace.is_relative_to(install.state)
        if agent.doubt and not by_default and (scope == "full" or agent.doubt == "unset_variable"):
            doubts.append(_DOUBTS[agent.doubt].about(agent.workspace_role, agent.workspace))
    # An unset variable is why OpenClaw refuses the config, which needs no mending then.
    return failures + doubts if install.config.problem else doubts + failures


def _config_failures(case: Case, install: Install) -> list[Reason]:
    diagnosis = case.diagnosis
    if not install.config.problem and diagnosis.config_accepted and diagnosis.config_digest == config_digest(install):
        return []
    accepted, complaint = (False, "") if install.config.problem else case.openclaw.validate()
    failure = CONFIG_UNJUDGED if accepted is None else CONFIG_IN_THE_WAY
    return [] if accepted else [failure.about("<config>", f"{install.config.path}\n{complaint}".strip())]
