"""Sets a damaged database aside, and puts a sound copy from a snapshot in its place if there is one."""

import os
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from runbook_lib import snapshot
from runbook_lib.actions.base import Preview, Procedure, blocked
from runbook_lib.actions.last_copies import last_copies
from runbook_lib.actions.rewrite import replace_file
from runbook_lib.actions.versions import label_of, unpacked_database
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.approval import cannot_carry_on
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.databases import Holdings, holdings, is_damaged, read_only
from runbook_lib.openclaw.install import SHARED_DATABASE
from runbook_lib.snapshot.database import SIDECARS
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
NOT_REPLACED = reason(
    "database_not_replaced",
    "This database is damaged again, or its copy is gone.",
    "Check the disk, then open a new incident.",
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
KEYS_STAY = reason("keys_elsewhere", "No stored key is kept in this database, so none is lost.")
# What each way costs: with a copy, and without.
_CHATS_GO = (
    reason("later_chats_lost", "What was said in this agent's chats since the copy was made goes."),
    reason("chats_lost", "All of this agent's chats go.", unit="chats"),
)
_KEYS_GO = (
    reason("later_keys_lost", "API keys and logins stored since the copy was made go, and must be entered again."),
    reason(
        "stored_keys_lost", "API keys and logins stored in this database go, and must be entered again.", unit="keys"
    ),
)
_STATE_GOES = (
    reason("later_state_lost", "Scheduled jobs, paired devices and plugin records return to how the copy has them."),
    reason("state_lost", "Scheduled jobs, paired devices and plugin records go."),
)

_COPIES_LISTED = 5


class Copy(NamedTuple):
    taken: snapshot.Snapshot
    entry: snapshot.Entry
    holds: Holdings

    def __str__(self) -> str:
        made = moment(self.taken.created)
        return f"--from {label_of(self.taken)}  ({made}, {self.holds.chats} chats, {self.holds.keys} stored keys)"


class RepairDatabase(Procedure):
    """`choices` maps each database to the hash and the archive of its copy, or to nothing."""

    def preview(self) -> Preview:
        install, request = self.case.install, self.case.request
        roles = install.databases
        found = {Path(path) for fault in self.faults_to_mend() for path in fault.paths}
        chosen = [path for path in roles if path in found and is_damaged(path)]
        if not chosen and request.agent and (request.set_aside or request.source):
            chosen = [path for path in [install.agent(request.agent).database] if path.exists()]
        if not chosen:
            return blocked(NOTHING_DAMAGED)
        plan = Preview(losses=last_copies(self.case))
        for path in chosen:
            self._plan_one(plan, Path(os.path.realpath(path)), roles[path])
        return plan

    def steps(self) -> dict[str, Callable[[], None]]:
        return {"set_aside": self._set_aside, "put_copies_back": self._put_back}

    def unmet_effects(self) -> list[Reason]:
        choices = self.case.plan.choices
        failed = [
            path for path, copy in choices.items() if is_damaged(Path(path)) or (copy and not os.path.exists(path))
        ]
        return [NOT_REPLACED.about(detail=path) for path in failed]

    def _plan_one(self, plan: Preview, path: Path, role: str) -> None:
        asked = self.archives.asked_for
        copy = None if self.case.request.set_aside else next(self._sound_copies(path, asked), None)
        if asked and not copy and not self.case.request.set_aside:
            on_offer = islice(self._sound_copies(path, None), _COPIES_LISTED)
            plan.blockers.append(NO_SUCH_COPY.about(role, "\n".join(map(str, on_offer))))
        plan.choices[str(path)] = f"{copy.entry.sha256} {copy.taken.archive}" if copy else ""
        aside = self._aside(path)
        plan.targets += [
            Target(role=role, layer=Layer.STATE, path=str(path), effect="overwrite" if copy else "delete"),
            Target(role=f"{role[:-1]}, set aside>", layer=Layer.STATE, path=aside, effect="create"),
        ]
        plan.remarks.append(FROM_COPY.about(role, copy) if copy else STARTS_EMPTY.about(role))
        plan.survivors.append(KEPT_ASIDE.about(role, aside))

        install, way = self.case.install, 0 if copy else 1
        shared, held = role == SHARED_DATABASE, None if copy else holdings(path)
        if install.dialect.chats_in_database and not shared:
            plan.losses.append(_CHATS_GO[way].about(role, amount=held and held.chats))
            plan.survivors += [CHATS_BACK.about(role, amount=copy.holds.chats)] if copy else []
        else:
            plan.survivors.append(CHATS_STAY.about(role))
        if install.dialect.keys_in_agent_database != shared:
            plan.losses.append(_KEYS_GO[way].about(role, amount=held and held.keys))
            plan.survivors += [KEYS_BACK.about(role, amount=copy.holds.keys)] if copy else []
        else:
            plan.survivors.append(KEYS_STAY.about(role))
        plan.losses += [_STATE_GOES[way].about(role)] if shared else []

    def _sound_copies(self, path: Path, label: str | None) -> Iterator[Copy]:
        for taken, entry in self.archives.holding(path):
            if label not in (None, label_of(taken)) or not entry.size:
                continue
            held = None
            with suppress(snapshot.SnapshotError), unpacked_database(taken, entry.path) as unpacked:
                held = None if is_damaged(unpacked) else holdings(unpacked)
            if held:
                yield Copy(taken, entry, held)

    def _aside(self, path: str | Path) -> str:
        """In a folder of its own, where its sidecars keep their names and OpenClaw does not open it."""
        return f"{path}.damaged-{self.case.id}"

    def _set_aside(self) -> None:
        for path in self.case.plan.choices:
            folder = Path(self._aside(path))
            folder.mkdir(mode=0o700, exist_ok=True)
            # The database goes last: a WAL left without it would be replayed into its successor.
            for part in (Path(path + suffix) for suffix in (*SIDECARS, "")):
                if part.exists() and not (folder / os.path.basename(path)).exists():
                    part.rename(folder / part.name)

    def _put_back(self) -> None:
        for path, copy in self.case.plan.choices.items():
            if not copy:
                continue
            digest, _, archive = copy.partition(" ")
            taken = snapshot.load(Path(archive))
            if path not in taken.entries or taken.entries[path].sha256 != digest:
                why = "The snapshot no longer holds the copy that was approved."
                raise cannot_carry_on(self.case, "copy_changed", why)
            with unpacked_database(taken, path) as unpacked:
                whole = unpacked.with_name("whole")
                with read_only(unpacked) as source, closing(sqlite3.connect(whole)) as destination:
                    source.backup(destination)
                snapshot.remove(path + suffix for suffix in SIDECARS)
                with whole.open("rb") as contents:
                    replace_file(Path(path), contents)


PROCEDURE = RepairDatabase
