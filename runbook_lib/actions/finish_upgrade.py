"""Has OpenClaw's doctor move an older release's files to the installed one, and compares what comes out."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

from runbook_lib.actions.operations import Job, Operation, Outcome
from runbook_lib.actions.proposal import Proposal, Situation, blocked, last_copies
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.chats import sessions_of
from runbook_lib.openclaw.config import BOOKKEEPING, dig
from runbook_lib.openclaw.install import MIGRATED_FILES, Install
from runbook_lib.openclaw.records import release_mismatch
from runbook_lib.paths import contains, owners, real
from runbook_lib.progress import progress_bar

NOTHING_TO_FINISH = reason(
    "nothing_to_finish", "These files are not those of an older release.", "`runbook check` says what else is wrong."
)
UNREADABLE = reason(
    "chats_unreadable",
    "This agent's chats cannot be read, so nothing could prove that they have all moved.",
    "Install the older release again, and mend them there first.",
)
DOCTOR = reason(
    "doctor_migrates",
    "`openclaw doctor --fix` moves settings, chats and keys. It merges TOOLS.md into AGENTS.md, turns HEARTBEAT.md into"
    " a job's text, switches off skills that cannot run here, and may download plugins that the config names.",
)
UNFINISHED = reason(
    "upgrade_not_finished",
    "OpenClaw's doctor did not finish the upgrade.",
    "Mend what it names, then `runbook resume {id}`. `runbook undo {id} --yes` returns to the older release's files.",
)
CHATS_LOST = reason(
    "chats_lost_in_upgrade",
    "These chats have fewer messages than before the upgrade.",
    "`runbook undo {id} --yes` brings them back, for the older release.",
    unit="chats",
)
SETTINGS_GONE = reason(
    "settings_dropped",
    "The upgrade has dropped or changed these settings. The snapshot has the config as it was.",
    "Set again what you still need, under the name that the new release gives it.",
    unit="settings",
)
COMPARED = reason("upgrade_compared", "Every chat has all its messages after the upgrade.", unit="chats")


class Upgrade(Operation):
    kind = "upgrade"
    words = "Have OpenClaw's doctor migrate the install"

    changed: tuple[Target, ...]
    chats: dict[str, int]  # the number of messages, by key
    settings: dict[str, str]  # as `_settings` gives them

    def targets(self) -> list[Target]:
        return list(self.changed)

    def approved(self) -> dict[str, object]:
        """A gateway of the older release may still be chatting."""
        return self.model_dump(exclude={"chats"})

    def apply(self, job: Job) -> Outcome:
        with progress_bar("Upgrade"):
            output = job.install.migrate()
        if output.code:
            raise job.case.error(UNFINISHED.about(detail=output.complaint))
        install = job.install.reread()
        chats, values = _chats(install), set(_settings(install).values())
        dropped = [key for key, value in self.settings.items() if value not in values]
        remarks = [SETTINGS_GONE.listing(dropped)] if dropped else []
        if lost := [key for key, messages in self.chats.items() if chats.get(key, 0) < messages]:
            return Outcome([CHATS_LOST.listing(lost)], remarks)
        return Outcome(remarks=[COMPARED.about(amount=len(self.chats)), *remarks])

    def unmet(self, job: Job) -> list[Reason]:
        return [UNFINISHED] if release_mismatch(job.install) else []

    def leaves_to_others(self, job: Job, paths: Iterable[str]) -> Iterable[str]:
        inside = owners(paths, map(os.path.realpath, job.install.workspaces))
        return inside.keys() - {target.path for target in self.changed}


def propose(situation: Situation) -> Proposal:
    install = situation.install
    if not (mismatch := release_mismatch(install)) or not mismatch.program_is_newer:
        return blocked(NOTHING_TO_FINISH)
    if unreadable := [agent for agent in install.agents if sessions_of(install, agent) is None]:
        return blocked(*(UNREADABLE.about(agent.role) for agent in unreadable))
    upgrade = as_it_stands(install, _targets(install))
    return Proposal([upgrade], losses=last_copies(install, situation.request), remarks=[DOCTOR])


def as_it_stands(install: Install, targets: Iterable[Target]) -> Upgrade:
    return Upgrade(changed=tuple(targets), chats=_chats(install), settings=_settings(install))


def _targets(install: Install) -> Iterator[Target]:
    state, workspaces = real(install.state), list(map(real, install.workspaces))
    outside = [path for path in map(real, install.roots) if path not in workspaces and not contains(state, path)]
    roles = {state: "<state folder>"} | dict.fromkeys(outside, "<state, kept elsewhere>")
    for agent in install.agents:
        roles |= {real(agent.workspace / name): f"<{name} of agent {agent.number}>" for name in MIGRATED_FILES}
    return (
        Target(role=role, layer=Layer.STATE, path=str(path), effect="modify")
        for path, role in roles.items()
        if path.exists()
    )


def _chats(install: Install) -> dict[str, int]:
    return {chat.key: chat.messages for agent in install.agents for chat in sessions_of(install, agent) or ()}


def _settings(install: Install) -> dict[str, str]:
    """By key, a digest of each setting's own name and value, which stays the same if the setting only moves."""
    written = {key: value for key, value in install.config.written.items() if key not in BOOKKEEPING}
    return {
        ".".join(key): hashlib.sha256(json.dumps([key[-1], value]).encode()).hexdigest()
        for key, value in leaves((), written)
    }


def leaves(key: tuple[str, ...], value: Any) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, list) and value and all(isinstance(dig(entry, "id"), str) for entry in value):
        value = {entry["id"]: {name: one for name, one in entry.items() if name != "id"} for entry in value}
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from leaves((*key, name), inner)
    else:
        yield key, value
