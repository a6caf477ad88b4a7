"""The operations that OpenClaw carries out for a repair. What they did is read from the disk, not from an exit code."""

from functools import partial
from pathlib import Path

from runbook_lib.actions.operations import Job, Operation
from runbook_lib.diagnosis import index_faults
from runbook_lib.diagnosis.damage import loss_findings
from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.gate.reasons import Model, Reason, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.chats import Session, sessions_of
from runbook_lib.openclaw.indexing import rebuild_index
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import NOTES_FOLDER
from runbook_lib.openclaw.new_chat import a_gateway, hook_notes, hook_seconds, reset_chat
from runbook_lib.progress import progress_bar
from runbook_lib.waiting import wait_until

NOT_REBUILT = reason(
    "index_not_rebuilt",
    "The index still holds text that is no longer in the Markdown.",
    "See what `openclaw memory index --force` says, then `runbook resume {id}`.",
)
NOT_EMPTY = reason(
    "history_not_empty", "The chat's old history is not gone.", "Send /new in that chat, then `runbook resume {id}`."
)
COPY_STAYS = reason(
    "chat_copy_remains", "A copy of the old chat is among the notes.", "Delete it, then `runbook resume {id}`."
)


class Reindex(Operation):
    kind = "reindex"
    words = "Have OpenClaw rebuild an index"

    agent: str
    way: str  # a key of REBUILDS
    path: str
    role: str

    def targets(self) -> list[Target]:
        return [Target(role=self.role, layer=Layer.INDEX, path=self.path, effect="modify")]

    def apply(self, job: Job) -> None:
        """A failure is left for verification to report, so that it cannot hold up the repair that it calls for."""
        install = job.install
        with progress_bar("Index"):
            rebuild_index(install, self.way, self.agent)
            if index_faults(install, install.agent(self.agent)) or self.unmet(job):
                rebuild_index(install, "force", self.agent)

    def unmet(self, job: Job) -> list[Reason]:
        agent = job.install.agent(self.agent)
        findings = loss_findings(Memory(job.install, agent), on_purpose=True)
        return [NOT_REBUILT.about(agent.role)] if any(found.action == "reindex" for found in findings) else []


class Chat(Model):
    agent: str
    key: str
    store: str  # the database or folder that holds it
    role: str  # of that store

    def session(self, install: Install) -> Session | None:
        sessions = sessions_of(install, install.agent(self.agent)) or ()
        return next((session for session in sessions if session.key == self.key), None)

    def copies(self, job: Job) -> list[Path]:
        """The notes into which OpenClaw's hook has copied this chat since the action began."""
        older = next(memory.files for memory in job.execution.memory if memory.agent == self.agent)
        notes = hook_notes(job.install.agent(self.agent).workspace, self.key)
        return [path for path in notes if f"{NOTES_FOLDER}/{path.name}" not in older]


class NewChats(Operation):
    kind = "new_chats"
    words = "Have OpenClaw start chats afresh"

    chats: tuple[Chat, ...]

    def targets(self) -> list[Target]:
        return [Target(role=chat.role, layer=Layer.SESSION, path=chat.store, effect="modify") for chat in self.chats]

    def apply(self, job: Job) -> None:
        with progress_bar("New session"), a_gateway(job.install) as served:
            for chat in self.chats:
                if (before := chat.session(served)) and not before.messages:
                    continue
                output = reset_chat(served, chat.key)
                if not (after := chat.session(served)) or after.messages:
                    raise job.case.error(NOT_EMPTY.about(detail=output.complaint))
                # The gateway answers before its hook has written.
                wait_until(partial(chat.copies, job), hook_seconds(served))

    def unmet(self, job: Job) -> list[Reason]:
        """A chat may be in use again by now, but not with messages from before the reset."""
        unmet = []
        for chat in self.chats:
            session = chat.session(job.install)
            if not session or (session.messages and session.updated < job.execution.started_at):
                unmet.append(NOT_EMPTY.about(chat.role, chat.key))
        return unmet


class RemoveChatCopies(Operation):
    """The copies do not exist when the plan is made, so they get a snapshot of their own."""

    kind = "remove_chat_copies"
    words = "Remove the notes into which OpenClaw copies those chats"

    chats: tuple[Chat, ...]

    def targets(self) -> list[Target]:
        return []

    def apply(self, job: Job) -> None:
        if copies := {path for chat in self.chats for path in chat.copies(job)}:
            job.case.take_snapshot(job.record, copies, "chat-copy", live=False)
            for path in copies:
                path.unlink()

    def unmet(self, job: Job) -> list[Reason]:
        return [COPY_STAYS.about(chat.role, path) for chat in self.chats for path in chat.copies(job)]
