"""What a reset takes from the install for good, and what it leaves that one might expect to go."""

import os
from pathlib import Path

from runbook_lib.actions.base import Preview
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.openclaw.chats import sessions_of
from runbook_lib.openclaw.config import copies_of
from runbook_lib.openclaw.databases import holdings
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.reset import is_marker
from runbook_lib.paths import owners

CHATS_GO = reason("chats_lost", "The chat history goes.", unit="chats")
KEYS_GO = reason("stored_keys_lost", "API keys stored in this database go, and must be entered again.", unit="keys")
UNREADABLE_GOES = reason("unreadable_database_lost", "This damaged database goes, with any chats or keys in it.")
_LAYER_GOES = {
    Layer.STATE: reason(
        "state_lost", "The rest of the state goes: scheduled jobs, paired devices, plugins, media, logs."
    ),
    Layer.CONFIG: reason("config_lost", "The config goes, with its gateway token and any keys written in it."),
    Layer.CREDENTIALS: reason("credentials_lost", "The credentials go, so channels must be linked again."),
    Layer.WORKSPACE: reason("memory_lost", "This workspace goes, and the agent's durable memory with it."),
}
CHATS_STAY = reason(
    "chats_survive",
    "This OpenClaw keeps chats in a database that this scope does not touch. They are not reset.",
    "To clear a chat, use `runbook run --symptom drifted`.",
    unit="chats",
)
KEYS_STAY = reason("stored_keys_survive", "API keys stored in this database stay.", unit="keys")
COPIES_STAY = reason("config_copies_survive", "Earlier copies of the config stay, with any keys in them.", unit="files")
BEHIND_LINK = reason("link_target_survives", "Only a link is removed. What it points at stays as it is.")
AGENT_FOLDER_STAYS = reason("agent_folder_survives", "This agent's folder lies outside the state folder, and stays.")


def losses(install: Install, plan: Preview) -> list[Reason]:
    gone = [t for t in plan.targets if not t.restored and os.path.exists(t.path) and not is_marker(t.role)]
    found = [_LAYER_GOES[target.layer].about(target.role) for target in gone if target.layer in _LAYER_GOES]
    for agent in install.agents:
        store = agent.chat_database or agent.store
        if _goes(store, plan) and (chats := sessions_of(install, agent)):
            found.append(CHATS_GO.about(agent.role, amount=len(chats)))
    for role, database in _databases(install):
        if _goes(database, plan):
            held = holdings(database)
            found += [KEYS_GO.about(role, amount=held.keys)] if held and held.keys else []
            found += [] if held else [UNREADABLE_GOES.about(role)]
    return found


def survivors(install: Install, plan: Preview, scope: str) -> list[Reason]:
    links = [t for t in plan.targets if t.effect == "unlink" and not _is_deleted(Path(t.path), plan)]
    found = [BEHIND_LINK.about(target.role, os.path.realpath(target.path)) for target in links]
    if copies := [copy for copy in copies_of(install.config.path) if not _goes(copy, plan)]:
        found.append(COPIES_STAY.about(amount=len(copies)))
    for agent in install.agents if scope != "config" else ():
        if scope == "full" and agent.directory.exists() and not _goes(agent.directory, plan):
            found.append(AGENT_FOLDER_STAYS.about(agent.role, agent.directory))
        if not _goes(agent.chat_database or agent.store, plan):
            found.append(CHATS_STAY.about(agent.role, amount=len(sessions_of(install, agent) or ()) or None))
    for role, database in _databases(install) if scope != "config" else ():
        if not _goes(database, plan) and (held := holdings(database)) and held.keys:
            found.append(KEYS_STAY.about(role, amount=held.keys))
    return found


def _databases(install: Install) -> list[tuple[str, Path]]:
    return [(role, path) for path, role in install.databases.items() if path.exists()]


def _is_deleted(path: Path, plan: Preview) -> bool:
    return bool(owners([os.path.realpath(path)], [target.path for target in plan.targets]))


def _goes(path: Path, plan: Preview) -> bool:
    return _is_deleted(path, plan) and not owners([os.path.realpath(path)], plan.restore)
