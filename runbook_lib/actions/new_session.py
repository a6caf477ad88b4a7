"""Saves the operator's decisions, starts a chat afresh, and keeps the drifted one out of the agent's notes."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from runbook_lib.actions.commands import Chat, NewChats, RemoveChatCopies
from runbook_lib.actions.proposal import NOT_TEXT, Proposal, Situation, blocked, cannot_search, last_copies
from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.files import bytes_in
from runbook_lib.gate.reasons import Option, Reason, reason
from runbook_lib.gate.vocabulary import ACTIONS
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.chats import Session, chat_store, sessions_of
from runbook_lib.openclaw.gateway import gateway_runs
from runbook_lib.openclaw.memory import NOTES_FOLDER
from runbook_lib.openclaw.new_chat import hook_seconds
from runbook_lib.text import moment, utf8_text

NO_CHAT = reason(
    "no_such_chat",
    "No chat with a history fits what you asked for.",
    "Name one in a new `runbook run --symptom drifted --session KEY`. If none is listed, every chat is fresh already.",
)
UNREADABLE = reason(
    "chats_unreadable",
    "This agent's chats cannot be read, so nothing could prove that one is empty.",
    "`runbook check` says whether its database is damaged.",
)
NO_GATEWAY = reason(
    "no_local_gateway",
    "Only a gateway can reset a chat, and the config is unusable or names a remote one.",
    "Run the runbook on the gateway's machine, or mend the config first: `runbook run --layer config`.",
)
NO_WORKSPACE = reason(
    "nowhere_to_save",
    "The workspace in which the decisions belong is gone.",
    "Restore it first: `runbook run --layer workspace`.",
)
HISTORY_GOES = reason("chat_history_cleared", "This chat starts afresh, without its history.", unit="messages")
TRANSCRIPT_STAYS = reason("transcript_survives", "OpenClaw keeps the old transcript. On 2026.9, search can find it.")
OTHER_CHATS = reason(
    "other_chats_survive", "These chats stay as they are. --session KEY chooses another.", unit="chats"
)
NOTHING_SAVED = reason("no_decisions", "Nothing from the chat is saved. --save TEXT keeps a decision in memory.")
SAVED = reason("decisions_saved", "Your lines are added to the agent's memory.", unit="lines")
OWN_GATEWAY = reason(
    "gateway_for_the_moment",
    "Only a gateway can reset a chat, so one is started for that moment: on loopback, and idle.",
)
HOOK = reason(
    "chat_copy_removed",
    "OpenClaw's session-memory hook will copy the old chat into a new note. That note is snapshotted and removed.",
)
CHATS_TOO = reason(
    "wrong_fact_leaves_chats",
    "The chats that hold the wrong fact start afresh too.",
    "To leave them as they are, run again with --layer.",
)
UNDO_REACH = reason("undo_reaches_all_chats", "An undo returns all of this agent's chats to how they are now.")

# Chats that nobody talks in: our own checks, and OpenClaw's background work.
_UNATTENDED = (":runbook-", ":cron:", ":subagent:", ":hook:", ":heartbeat", ":dreaming-")


class _Found(NamedTuple):
    agent: Agent
    session: Session


def propose(situation: Situation) -> Proposal:
    install, request = situation.install, situation.request
    if install.config.problem or install.config.get("gateway.mode") == "remote":
        return blocked(NO_GATEWAY)
    found = []
    for agent in [install.agent(request.agent)] if request.agent else install.agents:
        if (sessions := sessions_of(install, agent)) is None:
            return blocked(UNREADABLE.about(agent.role))
        found += [_Found(agent, session) for session in sessions if session.messages]
    found.sort(key=lambda one: one.session.updated, reverse=True)
    attended = [one for one in found if not any(mark in one.session.key for mark in _UNATTENDED)]
    if not (chosen := _choose(situation, found, attended)):
        return blocked(_offering(NO_CHAT, attended))

    plan = Proposal(losses=last_copies(install, request))
    for agent in {one.agent.id: one.agent for one in chosen}.values():
        save_decisions(plan, situation, agent)
    _plan_new_chats(plan, situation, chosen)
    if others := [one for one in attended if one not in chosen]:
        plan.survivors.append(_offering(OTHER_CHATS.about(amount=len(others)), others))
    return plan


def also_in_chats(plan: Proposal, situation: Situation) -> None:
    """For the repair of a wrong note or index: a chat that holds the wrong fact would say it, and save it, again."""
    install, request = situation.install, situation.request
    if request.layer or request.action or request.files or install.config.get("gateway.mode") == "remote":
        return
    keys = {key for found in situation.findings if found.code == "wrong_fact_in_chat" for key in found.paths}
    agents = install.agents if keys else ()
    chats = [_Found(agent, one) for agent in agents for one in sessions_of(install, agent) or () if one.key in keys]
    if chats:
        _plan_new_chats(plan, situation, sorted(chats, key=lambda one: one.session.key))
        plan.remarks.append(CHATS_TOO)


def _plan_new_chats(plan: Proposal, situation: Situation, chosen: Sequence[_Found]) -> None:
    install, chats = situation.install, []
    for agent, (key, _, messages, _) in chosen:
        store = os.path.realpath(chat_store(install, agent))
        chats.append(Chat(agent=agent.id, key=key, store=store, role=f"<chats of agent {agent.number}>"))
        plan.losses.append(HISTORY_GOES.about(agent.role, key, amount=messages))
    plan.operations += [NewChats(chats=chats), RemoveChatCopies(chats=chats)]
    plan.survivors.append(TRANSCRIPT_STAYS)
    plan.remarks.append(UNDO_REACH)
    if ACTIONS[situation.action].stops_gateway or not gateway_runs(install):
        plan.remarks.append(OWN_GATEWAY)
    elif hook_seconds(install):
        plan.remarks.append(HOOK)


def save_decisions(plan: Proposal, situation: Situation, agent: Agent) -> None:
    decisions = [" ".join(text.split()) for text in situation.request.decisions if text.strip()]
    if not decisions:
        plan.remarks.append(NOTHING_SAVED.about(agent.role))
        return
    if not agent.workspace.is_dir():
        plan.blockers.append(NO_WORKSPACE.about(agent.workspace_role, agent.workspace))
        return
    text = "".join(f"- {decision}\n" for decision in dict.fromkeys(decisions))
    # Every new chat loads MEMORY.md, unless it is full, a link or withheld. A daily note can at least be searched.
    memory, path = Memory(situation.install, agent), agent.workspace / "MEMORY.md"
    loaded, withheld = memory.prompt.get("MEMORY.md"), memory.withheld.get("MEMORY.md")
    is_full = loaded and loaded.length + len(text) >= loaded.allowance
    if is_full or (loaded and loaded.refused) or (withheld and withheld.certain):
        plan.blockers += cannot_search(memory)
        path = agent.workspace / NOTES_FOLDER / f"{situation.opened_at.astimezone():%Y-%m-%d}.md"
    if utf8_text(bytes_in(path)) is None:
        plan.blockers.append(NOT_TEXT.about(agent.workspace_role, path))
        return
    plan.append(path, text, f"<note of agent {agent.number}>")
    plan.remarks.append(SAVED.about(agent.role, f"{path}\n{text}", amount=len(decisions)))


def _choose(situation: Situation, found: list[_Found], attended: list[_Found]) -> list[_Found]:
    """The one that is named, else those with the wrong fact, else the one last used when the plan was made."""
    if asked := (situation.request.session or "").lower():
        named = [one for one in found if asked in _names_of(one.session)]
        return named if len(named) == 1 else []
    keys = {key for fault in situation.faults for key in fault.paths}
    keys = keys or {chat.key for step in situation.earlier if isinstance(step, NewChats) for chat in step.chats}
    return sorted((one for one in found if one.session.key in keys), key=lambda one: one.session.key) or attended[:1]


def _names_of(session: Session) -> tuple[str, ...]:
    return session.id, session.key.lower(), session.key.lower().split(":", 2)[-1]


def _offering(why: Reason, chats: list[_Found]) -> Reason:
    return why.offering(
        Option(
            label=f"--session {chat.key}  ({chat.messages} messages, {moment(chat.updated)})",
            request={"session": chat.key},
        )
        for _, chat in chats
    )
