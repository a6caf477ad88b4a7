"""What the lessons say to each answer: the fact in the story that decides the matter.

Which answer is right is written here only for the wishes. Elsewhere the diagnosis and the gate work that out.
"""

from collections.abc import Mapping
from typing import NamedTuple

from runbook_lib.gate.rules import FLAGS, Evidence
from runbook_lib.gate.vocabulary import Layer, State

# By the scene whose terminal the learner has just read.
COMPLAINTS = {
    "complaint_1": {
        Layer.SESSION: "The search ran at a terminal, outside any chat, and still found nothing.",
        Layer.INDEX: "`grep` finds the note and search does not, so the copy that search reads is at fault.",
        Layer.WORKSPACE: "`grep` prints the compost line from a note, so the Markdown is intact.",
        Layer.CONFIG: "The search ran and exited with 0. With a broken config, OpenClaw would have refused to run it.",
        Layer.NONE: "The note is there, and search says “No matches”. A sound install would have found it.",
    },
    "complaint_2": {
        Layer.SESSION: "Every new chat says “doormat”. A mistake in one chat would have ended with that chat.",
        Layer.INDEX: "`grep` shows “doormat” in `MEMORY.md` itself. A new index would only copy it again.",
        Layer.WORKSPACE: "`MEMORY.md` itself says “doormat”, and each new chat is handed that file.",
        Layer.CONFIG: "The agent answers, and repeats what its `MEMORY.md` says, so it finds its notes well enough.",
        Layer.NONE: "`grep` prints a line that is untrue, from the file that each new chat is handed.",
    },
    "complaint_3": {
        Layer.SESSION: "The notes are right, and so is another chat. Only this chat's history holds the mistake.",
        Layer.INDEX: "All of an agent's chats search the same index, and another chat gets it right.",
        Layer.WORKSPACE: "`grep` finds only the right line, about the watering can. No note says “doormat”.",
        Layer.CONFIG: "All chats run on the same config, and another chat gets it right.",
        Layer.NONE: "The notes say “watering can”, and this chat keeps saying “doormat”. It has that from somewhere.",
    },
    "complaint_4": {
        Layer.SESSION: "Memory commands fail too, and they use no chat. See what `config validate` prints.",
        Layer.INDEX: "Search does fail, but `config validate` exits with 1: OpenClaw never gets to the index.",
        Layer.WORKSPACE: "`grep` still finds the compost note. The memory is all there.",
        Layer.CONFIG: "`config validate` names a key that OpenClaw refuses. When several layers look broken, "
        "act on the one that the others rest on.",
        Layer.NONE: "`config validate` exits with 1, and the agent does not answer at all.",
    },
    "complaint_5": {
        Layer.SESSION: "The chat in which you said it is long gone, and a new chat is meant to start empty.",
        Layer.INDEX: "`grep` finds no rhubarb in any note, and the index can hold only what the notes hold.",
        Layer.WORKSPACE: "You said it, and nobody asked to have it saved. No note ever held it, so none is damaged.",
        Layer.CONFIG: "Only the rhubarb is missing. A broken config would take every other fact with it.",
        Layer.NONE: "It was said in a chat and never written down. Tell the agent again, and ask it to save that.",
    },
}

# By the layer that has failed.
REMEDIES = {
    Layer.INDEX: {
        "new_session": "It is search that misses the note, and a new chat would search the same index.",
        "reindex": "The note is in the Markdown, and the index is only a copy of that.",
        "repair_memory": "The note is plainly in the Markdown, so there is nothing to restore.",
        "full": "The notes are sound, and this would delete them all for the sake of a copy that can be built again.",
    },
    Layer.STATE: {
        "reindex": "The message is `file is not a database`. No index can be written into a file that will not open.",
        "repair_config": "The message blames a database. No setting makes a ruined file readable.",
        "repair_database": "One database is ruined, so only that one is replaced.",
        "config": "The ruined file is a database, and this would leave it as it is. It would only cost you the config.",
        "full": "Only one database is ruined. This would get rid of it, with all else, so it is the last thing to try.",
    },
}


class Wish(NamedTuple):
    granted_by: str
    replies: Mapping[str, str]  # by command


FORGET, WIPE, ROLLBACK, FULL = "runbook forget", "runbook wipe", "runbook rollback", "openclaw reset --scope full"
WISHES = {
    "pasted_key": Wish(
        FORGET,
        {
            FORGET: "It is one phrase, and it lies in a chat, a note and the index. Get a new key first all the same: "
            "the model's provider has seen this one.",
            WIPE: "Only the key has to go. This would take the months of garden notes with it.",
            ROLLBACK: "That puts back notes only. You pasted the key into a chat, and it would stay there.",
            FULL: "Only the key has to go. This would take both agents' notes, and your settings too.",
        },
    ),
    "tidied_notes": Wish(
        ROLLBACK,
        {
            FORGET: "You cannot name every wrong line, and removing lines would not bring the right ones back.",
            WIPE: "Yesterday's notes were good, and you want them back. This would leave the agent with none.",
            ROLLBACK: "You know when the notes were last good. `runbook history` shows which versions there are.",
            FULL: "You want yesterday's notes back, and a reset brings nothing back.",
        },
    ),
    "new_project": Wish(
        WIPE,
        {
            FORGET: "There is no one phrase to give it: all of the old project has to go.",
            WIPE: "All that one agent knows has to go, while its settings and the other agent stay.",
            ROLLBACK: "The old project is in its chats too, and this puts back notes only.",
            FULL: "The main agent has to keep its notes, and this deletes those of every agent.",
        },
    ),
}


class Story(NamedTuple):
    evidence: Evidence
    replies: Mapping[State, str]


_PLANNED = Evidence("state", "full", dry_run_completed=True, plan_within_scope=True, targets_resolved=True)
_READY = _PLANNED._replace(backup_verified=True, backup_covers_workspace=True, approved=True)
_RECOVERED = Evidence("state", "full", **dict.fromkeys(FLAGS, True))

STORIES = {
    "careful_colleague": Story(
        _READY._replace(layer="session"),
        {
            State.NO_INCIDENT: "One chat has drifted. That is a fault, though a small one.",
            State.UNCERTAIN: "Both are known: the fault is one drifted chat, and the action is a full reset.",
            State.OVER_SCOPED: "The fault is in one chat, and the action deletes every workspace. "
            "Care does not make up for the wrong size.",
            State.READY_TO_RESET: "The backup and the approval are in order, but the fault is only one drifted chat.",
        },
    ),
    "colleague_again": Story(
        _READY._replace(layer=None),
        {
            State.UNCERTAIN: "Nobody knows which layer has failed, so nobody could tell afterwards whether it helped.",
            State.OVER_SCOPED: "Perhaps it is too wide, but the colleague has named no fault to measure it against.",
            State.READY_TO_RESET: "The colleague has no idea what has failed. No approval makes up for that.",
        },
    ),
    "second_dry_run": Story(
        _PLANNED._replace(targets_resolved=False),
        {
            State.DRY_RUN_REQUIRED: "The dry run did run. What matters is that it refused `~/research`.",
            State.RESET_PLAN_BLOCKED: "OpenClaw refuses one target, and would delete the others. Do not finish the job "
            "with `rm -rf`: a refusal is final. Remove its cause, or choose a narrower action.",
            State.BACKUP_UNVERIFIED: "There is no backup yet, but the refusal of `~/research` comes first: "
            "no backup makes half a reset whole.",
            State.READY_TO_RESET: "The exit code was 0, but one line refused `~/research`.",
        },
    ),
    "third_dry_run": Story(
        _PLANNED._replace(plan_within_scope=False),
        {
            State.OVER_SCOPED: "A database has failed, and the plan would delete the owner's documents. "
            "Ask of each target: is everything in there the agent's own?",
            State.RESET_PLAN_BLOCKED: "OpenClaw refused nothing, so this plan could run. It would take `~/Documents`.",
            State.BACKUP_UNVERIFIED: "With or without a backup, `~/Documents` is not the agent's.",
        },
    ),
    "second_archive": Story(
        _READY._replace(backup_covers_workspace=False),
        {
            State.OVER_SCOPED: "A database is ruined, and the plan was sound. Look at the table of hashes again.",
            State.BACKUP_UNVERIFIED: "This archive did pass verification. It is the research agent's `MEMORY.md` "
            "that is not in it.",
            State.WORKSPACE_UNPROTECTED: "The archive lacks the research agent's workspace, which the reset takes.",
            State.READY_TO_RESET: "The research agent's `MEMORY.md` is missing from the archive, and would be deleted.",
        },
    ),
    "last_nights_archive": Story(
        _READY._replace(backup_verified=False),
        {
            State.BACKUP_UNVERIFIED: "Nobody has read it back. The right size says nothing of the bytes.",
            State.WORKSPACE_UNPROTECTED: "The workspaces were included. But nobody has read the archive back.",
            State.APPROVAL_REQUIRED: "The owner has approved. But nobody has read the archive back.",
            State.READY_TO_RESET: "Nobody has read the archive back, and an approval does not do that.",
        },
    ),
    "after_the_reset": Story(
        _RECOVERED._replace(outcome_verified=False),
        {
            State.READY_TO_RESET: "The reset has already run. The question now is whether it worked.",
            State.MEMORY_UNVERIFIED: "The agent said “Done”, and `answer.txt` does not exist. Four checks of five "
            "are not a recovery. The way on is never a second reset: mend what failed and check again, or undo.",
            State.VERIFIED_RESET: "The agent said “Done”, but `cat` found no `answer.txt`. The task was not done.",
        },
    ),
    "doormat_note": Story(
        _RECOVERED,
        {
            State.UNCERTAIN: "The fault was known: a ruined database. Nobody told the runbook of the doormat.",
            State.MEMORY_UNVERIFIED: "Every note came back with the right hash, the untrue one too. "
            "No check asks whether a note is true.",
            State.VERIFIED_RESET: "The wrong note was kept with great care. A hash shows that a file is the same, not "
            "that it is right. If you know of a wrong sentence, give it with `--wrong-fact`: then it has to be gone.",
        },
    ),
    "you_insist": Story(
        _READY,
        {
            State.UNCERTAIN: "You named a layer, and gave no symptom that could contradict it.",
            State.OVER_SCOPED: "It is too wide for a drifted chat, but you never mentioned the chat. "
            "You said “databases”, and for those a full reset is allowed.",
            State.READY_TO_RESET: "The gate judges what it is told. The approval view and the report do say that the "
            "files do not show this fault, and name any narrower action. Somebody still has to read that.",
        },
    ),
}
