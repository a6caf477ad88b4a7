"""Saves the operator's decisions, starts a chat afresh, and keeps the drifted one out of the agent's notes."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path

from runbook_lib.actions.base import Preview, Procedure, blocked
from runbook_lib.actions.last_copies import last_copies
from runbook_lib.actions.rewrite import targets_for
from runbook_lib.files import bytes_in
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.chats import Session, chat_store, sessions_of
from runbook_lib.openclaw.gateway import gateway_runs
from runbook_lib.openclaw.memory import NOTES_FOLDER
from runbook_lib.openclaw.new_chat import a_gateway, hook_notes, hook_seconds, reset_chat
from runbook_lib.openclaw.prompt import prompt_of
from runbook_lib.progress import progress_bar
from runbook_lib.text import moment
from runbook_lib.waiting import wait_until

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
SAVED = reason("decisions_saved", "Your decisions are added to the agent's memory first.", unit="decisions")
OWN_GATEWAY = reason(
    "gateway_for_the_moment",
    "No gateway runs, so one is started for the reset and stopped again: on loopback, without channels or jobs.",
)
HOOK = reason(
    "chat_copy_removed",
    "OpenClaw's session-memory hook will copy the old chat into a new note. That note is snapshotted and removed.",
)
UNDO_REACH = reason("undo_reaches_all_chats", "An undo returns all of this agent's chats to how they are now.")
NOT_EMPTY = reason(
    "history_not_empty", "The chat's old history is not gone.", "Send /new in that chat, then `runbook resume {id}`."
)
NOT_SAVED = reason("decisions_not_saved", "A decision is not in memory.", "Add it, then `runbook resume {id}`.")
COPY_STAYS = reason(
    "chat_copy_remains", "A copy of the old chat is among the notes.", "Delete it, then `runbook resume {id}`."
)

_CHAT, _SAVE = "chat ", "save "
# Chats that nobody talks in: our own checks, and OpenClaw's background work.
_UNATTENDED = (":runbook-", ":cron:", ":subagent:", ":hook:", ":heartbeat", ":dreaming-")

Chat = tuple[Agent, Session]


class NewSession(Procedure):
    def preview(self) -> Preview:
        install, request = self.case.install, self.case.request
        if install.config.problem or install.config.get("gateway.mode") == "remote":
            return blocked(NO_GATEWAY)
        chats: list[Chat] = []
        for agent in [install.agent(request.agent)] if request.agent else install.agents:
            if (sessions := sessions_of(install, agent)) is None:
                return blocked(UNREADABLE.about(agent.role))
            chats += [(agent, session) for session in sessions if session.messages]
        chats.sort(key=lambda chat: chat[1].updated, reverse=True)
        attended = [chat for chat in chats if not any(mark in chat[1].key for mark in _UNATTENDED)]
        if not (chosen := self._choose(chats, attended)):
            return blocked(NO_CHAT.about(detail=_listed(attended)))

        plan = Preview(survivors=[TRANSCRIPT_STAYS], remarks=[UNDO_REACH], losses=last_copies(self.case))
        for agent, session in chosen:
            plan.choices[_CHAT + session.key] = agent.id
            plan.losses.append(HISTORY_GOES.about(agent.role, session.key, amount=session.messages))
        for agent in {agent.id: agent for agent, _ in chosen}.values():
            store = os.path.realpath(chat_store(install, agent))
            role = f"<chats of agent {agent.number}>"
            plan.targets.append(Target(role=role, layer=Layer.SESSION, path=store, effect="modify"))
            self._plan_saving(plan, agent)
        if others := [chat for chat in attended if chat not in chosen]:
            plan.survivors.append(OTHER_CHATS.about(detail=_listed(others), amount=len(others)))
        plan.remarks += [HOOK] if hook_seconds(install) else []
        plan.remarks += [] if gateway_runs(install) else [OWN_GATEWAY]
        return plan

    def steps(self) -> dict[str, Callable[[], None]]:
        return {"save_decisions": self._save, "reset_chats": self._reset, "remove_chat_copies": self._remove_copies}

    def unmet_effects(self) -> list[Reason]:
        # The chat may be in use again by now, but not with messages from before the reset.
        began, unmet = self.case.execution.started_at, []
        for agent, key in self._chats():
            session = self._session(agent, key)
            if not session or (session.messages and session.updated < began):
                unmet.append(NOT_EMPTY.about(agent.role, key))
            unmet += [COPY_STAYS.about(agent.workspace_role, path) for path in self._copies(agent, key)]
        return unmet + [NOT_SAVED.about(detail=path) for path, text in self._unsaved().items() if text]

    def _choose(self, chats: list[Chat], attended: list[Chat]) -> list[Chat]:
        """The one that is named, else those with the wrong fact, else the one last used when the plan was made."""
        plan = self.case.read().plan
        if asked := (self.case.request.session or "").lower():
            named = [(a, s) for a, s in chats if asked in (s.key.lower(), s.id, s.key.lower().split(":", 2)[-1])]
            return named if len(named) == 1 else []
        keys = {key for fault in self.faults_to_mend() for key in fault.paths}
        keys = keys or {name.removeprefix(_CHAT) for name in (plan.choices if plan else ()) if name.startswith(_CHAT)}
        return sorted((chat for chat in chats if chat[1].key in keys), key=lambda chat: chat[1].key) or attended[:1]

    def _plan_saving(self, plan: Preview, agent: Agent) -> None:
        decisions = [" ".join(text.split()) for text in self.case.request.decisions if text.strip()]
        if not decisions:
            plan.remarks.append(NOTHING_SAVED.about(agent.role))
            return
        if not agent.workspace.is_dir():
            plan.blockers.append(NO_WORKSPACE.about(agent.workspace_role, agent.workspace))
            return
        text = "".join(f"- {decision}\n" for decision in dict.fromkeys(decisions))
        # Every new chat loads MEMORY.md, as long as it fits and is no link. A daily note can at least be searched.
        loaded, path = prompt_of(self.case.install, agent).get("MEMORY.md"), agent.workspace / "MEMORY.md"
        if loaded and (loaded.refused or loaded.length + len(text) >= loaded.allowance):
            path = agent.workspace / NOTES_FOLDER / f"{self.case.read().opened_at.astimezone():%Y-%m-%d}.md"
        plan.choices[_SAVE + os.path.realpath(path)] = text
        for target in targets_for(path, f"<note of agent {agent.number}>", Layer.WORKSPACE):
            plan.targets.append(target if target.effect == "create" else target.model_copy(update={"effect": "modify"}))
        plan.remarks.append(SAVED.about(agent.role, f"{path}\n{text}", amount=len(decisions)))

    def _planned(self, kind: str) -> dict[str, str]:
        choices = self.case.plan.choices
        return {name.removeprefix(kind): value for name, value in choices.items() if name.startswith(kind)}

    def _chats(self) -> list[tuple[Agent, str]]:
        return [(self.case.install.agent(agent), key) for key, agent in self._planned(_CHAT).items()]

    def _session(self, agent: Agent, key: str) -> Session | None:
        return next((session for session in sessions_of(self.case.install, agent) or () if session.key == key), None)

    def _unsaved(self) -> dict[Path, bytes]:
        unsaved = {}
        for name, text in self._planned(_SAVE).items():
            present = bytes_in(Path(name)).splitlines()
            unsaved[Path(name)] = b"".join(line + b"\n" for line in text.encode().splitlines() if line not in present)
        return unsaved

    def _save(self) -> None:
        """One appending write, because replacing the file could drop what a running agent adds meanwhile."""
        for path, lines in self._unsaved().items():
            path.parent.mkdir(exist_ok=True)
            with path.open("ab", buffering=0) as stream:
                stream.write(lines if not lines or bytes_in(path)[-1:] in (b"", b"\n") else b"\n" + lines)
                os.fsync(stream.fileno())

    def _reset(self) -> None:
        openclaw = self.case.openclaw
        with progress_bar("New session"), a_gateway(openclaw):
            for agent, key in self._chats():
                if (before := self._session(agent, key)) and not before.messages:
                    continue
                output = reset_chat(openclaw, key)
                if not (after := self._session(agent, key)) or after.messages:
                    raise self.case.error(NOT_EMPTY.about(detail=output.complaint))
                # The gateway answers before its hook has written.
                wait_until(partial(self._copies, agent, key), hook_seconds(openclaw))

    def _copies(self, agent: Agent, key: str) -> list[Path]:
        older = next(memory.files for memory in self.case.execution.memory if memory.agent == agent.id)
        return [path for path in hook_notes(agent.workspace, key) if f"{NOTES_FOLDER}/{path.name}" not in older]

    def _remove_copies(self) -> None:
        if copies := {path for agent, key in self._chats() for path in self._copies(agent, key)}:
            self.case.take_snapshot(copies, "chat-copy", live=False)
            for path in copies:
                path.unlink()


def _listed(chats: list[Chat]) -> str:
    return "\n".join(f"--session {s.key}  ({s.messages} messages, {moment(s.updated)})" for _, s in chats)


PROCEDURE = NewSession
