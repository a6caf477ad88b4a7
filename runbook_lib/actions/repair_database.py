"""Sets a damaged database aside, and puts a sound copy from a snapshot in its place if there is one."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from runbook_lib import snapshot
from runbook_lib.actions.operations import RestoreDatabase, SetAside
from runbook_lib.actions.proposal import Proposal, Situation, blocked, last_copies, trust_regained
from runbook_lib.gate.reasons import Option, reason
from runbook_lib.incident.versions import label_of
from runbook_lib.openclaw.archives import Archive, unpacked_database
from runbook_lib.openclaw.chats import chat_store
from runbook_lib.openclaw.databases import Holdings, holdings, is_damaged
from runbook_lib.openclaw.trust import provenance_of
from runbook_lib.text import moment

NOTHING_DAMAGED = reason(
    "no_damaged_database",
    "SQLite finds no damage in the databases.",
    "To replace an agent's all the same, run again with --agent ID and either --set-aside or --from SNAPSHOT.",
)
NO_SUCH_COPY = reason(
    "no_such_copy",
    "What --from names is no snapshot with a sound copy of this database.",
    "Run again with one of those listed, without --from for the newest, or with --set-aside.",
)
FROM_COPY = reason("database_from_snapshot", "A sound copy from a snapshot takes this database's place.")
STARTS_EMPTY = reason(
    "database_starts_empty",
    "No copy is put back, so OpenClaw starts an empty database.",
    "If you have a snapshot elsewhere, run again with --from ARCHIVE.",
)
KEPT_ASIDE = reason("damaged_file_survives", "The damaged file stays beside the new one, under another name.")
CHATS_BACK = reason("chats_in_copy", "The copy holds these chats, which --set-aside would cost too.", unit="chats")
KEYS_BACK = reason("keys_in_copy", "The copy holds these stored keys, which --set-aside would cost too.", unit="keys")
CHATS_STAY = reason("chats_elsewhere", "No chat is kept in this database, so none is lost.")
# What each way costs: with a copy, and without.
_CHATS_GO = (
    reason("later_chats_lost", "What was said in this agent's chats since the copy was made goes."),
    reason("chats_lost", "All of this agent's chats go.", unit="chats"),
)
_KEYS_GO = (
    reason(
        "later_keys_lost", "Any API keys and logins stored here since the copy was made go, and must be entered again."
    ),
    reason(
        "stored_keys_lost",
        "Any API keys and logins stored in this database go, and must be entered again.",
        unit="keys",
    ),
)
_STATE_GOES = (
    reason("later_state_lost", "Scheduled jobs, paired devices and plugin records return to how the copy has them."),
    reason("state_lost", "Scheduled jobs, paired devices and plugin records go."),
)

_COPIES_LISTED = 5


class Copy(NamedTuple):
    taken: Archive
    entry: snapshot.Entry
    holds: Holdings
    untrusted: list[Path]

    @property
    def option(self) -> Option:
        label, made = label_of(self.taken.archive), moment(self.taken.created)
        words = f"--from {label}  ({made}, {self.holds.chats} chats, {self.holds.keys} stored keys)"
        return Option(label=words, request={"source": label})


def propose(situation: Situation) -> Proposal:
    install, request = situation.install, situation.request
    found = {Path(path) for fault in situation.faults for path in fault.paths}
    chosen = [path for path in install.databases if path in found and is_damaged(path)]
    if not chosen and request.agent and (request.set_aside or request.source):
        chosen = [path for path in [install.agent(request.agent).database] if path.exists()]
    if not chosen:
        return blocked(NOTHING_DAMAGED)
    plan = Proposal(losses=last_copies(install, request))
    for database in chosen:
        copy = _plan_replacement(plan, situation, database)
        _say_what_it_costs(plan, situation, database, copy)
    return plan


def _plan_replacement(plan: Proposal, situation: Situation, database: Path) -> Copy | None:
    path, role = os.path.realpath(database), situation.install.databases[database]
    asked, copy = situation.versions.asked_for, None
    if not situation.request.set_aside:
        copy = next(_sound_copies(situation, database, asked), None)
        if asked and not copy:
            on_offer = islice(_sound_copies(situation, database, None), _COPIES_LISTED)
            plan.blockers.append(NO_SUCH_COPY.about(role).offering(one.option for one in on_offer))
    folder = f"{path}.damaged-{situation.incident}"
    plan.operations.append(SetAside(path=path, role=role, folder=folder))
    plan.survivors.append(KEPT_ASIDE.about(role, folder))
    if copy:
        archive = str(copy.taken.archive)
        plan.operations.append(RestoreDatabase(path=path, role=role, archive=archive, sha256=copy.entry.sha256))
    plan.remarks.append(FROM_COPY.about(role, copy.option.label) if copy else STARTS_EMPTY.about(role))
    return copy


def _say_what_it_costs(plan: Proposal, situation: Situation, database: Path, copy: Copy | None) -> None:
    """A damaged database cannot say whether it holds keys, and on every release any of them may."""
    install, way = situation.install, 0 if copy else 1
    role, held = install.databases[database], None if copy else holdings(database)
    if any(chat_store(install, agent) == database for agent in install.agents):
        plan.losses.append(_CHATS_GO[way].about(role, amount=held and held.chats))
        if copy:
            plan.survivors.append(CHATS_BACK.about(role, amount=copy.holds.chats))
    else:
        plan.survivors.append(CHATS_STAY.about(role))
    plan.losses.append(_KEYS_GO[way].about(role, amount=held and held.keys))
    if copy:
        plan.survivors.append(KEYS_BACK.about(role, amount=copy.holds.keys))
    if database == install.database:
        plan.losses.append(_STATE_GOES[way].about(role))
        plan.losses += trust_regained(install, but=copy.untrusted if copy else ())


def _sound_copies(situation: Situation, database: Path, label: str | None) -> Iterator[Copy]:
    path = os.path.realpath(database)
    for taken in situation.versions.snapshots(label):
        copy = None
        with suppress(snapshot.SnapshotError):
            if (entry := taken.entry(path)) and entry.size:
                copy = _if_sound(situation, taken, entry)
        if copy:
            yield copy


def _if_sound(situation: Situation, taken: Archive, entry: snapshot.Entry) -> Copy | None:
    with unpacked_database(taken, entry.path) as unpacked:
        if is_damaged(unpacked) or not (held := holdings(unpacked)):
            return None
        untrusted = [one.path for one in provenance_of(situation.install, unpacked) if not one.trusted]
        return Copy(taken, entry, held, untrusted)
