"""Rebuilds the index of each affected agent from its Markdown, by the narrowest command that works."""

import os

from runbook_lib.actions.commands import Reindex
from runbook_lib.actions.new_session import also_in_chats
from runbook_lib.actions.proposal import Proposal, Situation, last_copies
from runbook_lib.gate.reasons import reason
from runbook_lib.openclaw.databases import is_damaged
from runbook_lib.openclaw.indexing import can_empty_index

LAST_COPY = reason(
    "index_holds_last_copy",
    "The index holds text that these notes have lost. A reindex may destroy its last copy.",
    "Restore them with `runbook run --layer workspace`. If the change was meant, run again with --removed-on-purpose.",
    unit="files",
)
CONFIG_FIRST = reason(
    "config_blocks_reindex",
    "OpenClaw cannot index without a usable config.",
    "Mend that first: `runbook run --layer config`.",
)
DATABASE_FIRST = reason(
    "database_blocks_reindex",
    "OpenClaw cannot index while this database is damaged.",
    "Mend that first: `runbook run --layer state`.",
)
REST_STAYS = reason("chats_and_keys_stay", "Only the index's tables change. Chats and keys in the same database stay.")
UNDO_REACH = reason(
    "undo_reaches_whole_database", "An undo would return the whole database to how it is now, chats and keys included."
)
_WAYS = {
    "update": reason(
        "index_updated", "`memory index` reads the changed notes; if that is not enough, --force follows."
    ),
    "force": reason("index_forced", "`memory index --force` reads every note again. An embedding provider may charge."),
    "reset": reason(
        "index_emptied",
        "`memory reset` empties the index, and every note is read again. An embedding provider may charge.",
    ),
}
# The faults that OpenClaw sees for itself, by comparing hashes.
_SEEN_BY_UPDATE = {"index_stale", "index_leftovers", "fact_not_indexed", "wrong_fact_indexed"}


def propose(situation: Situation) -> Proposal:
    install, faults = situation.install, situation.faults
    named = {fault.agent for fault in faults} or {situation.request.agent}
    agents = [agent for agent in install.agents if agent.id in named or None in named]
    plan = Proposal(survivors=[REST_STAYS], remarks=[UNDO_REACH])
    for database in filter(is_damaged, [install.database, *(agent.database for agent in agents)]):
        plan.blockers.append(DATABASE_FIRST.about(detail=database))
    if install.config.problem or situation.config_accepted is False:
        plan.blockers.append(CONFIG_FIRST.about("<config>", install.config.path))
    plan.blockers += last_copies(install, situation.request, warning=LAST_COPY)
    for agent in agents:
        codes = {fault.code for fault in faults if fault.agent == agent.id}
        if "index_orphaned" in codes and can_empty_index(install):
            way = "reset"
        else:
            way = "update" if codes and codes <= _SEEN_BY_UPDATE else "force"
        path = os.path.realpath(agent.database)
        plan.operations.append(Reindex(agent=agent.id, way=way, path=path, role=agent.database_role))
        plan.remarks.append(_WAYS[way].about(agent.role))
    also_in_chats(plan, situation)
    return plan
