"""Rebuilds the index of each affected agent from its Markdown, by the narrowest command that works."""

import os
from collections.abc import Callable
from functools import partial

from runbook_lib.actions.base import Preview, Procedure
from runbook_lib.actions.last_copies import last_copies
from runbook_lib.diagnosis import index_faults
from runbook_lib.diagnosis.damage import loss_findings
from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.databases import is_damaged
from runbook_lib.openclaw.indexing import rebuild_index
from runbook_lib.progress import progress_bar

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
NOT_REBUILT = reason(
    "index_not_rebuilt",
    "The index still holds text that is no longer in the Markdown.",
    "See what `openclaw memory index --force` says, then `runbook resume {id}`.",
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


class Reindex(Procedure):
    def preview(self) -> Preview:
        case, faults = self.case, self.faults_to_mend()
        install = case.install
        named = {fault.agent for fault in faults} or {case.request.agent}
        agents = [agent for agent in install.agents if agent.id in named or None in named]
        plan = Preview(survivors=[REST_STAYS], blockers=last_copies(case, warning=LAST_COPY))
        plan.remarks.append(UNDO_REACH)
        if install.config.problem or case.diagnosis.config_accepted is False:
            plan.blockers.insert(0, CONFIG_FIRST.about("<config>", install.config.path))
        for database in filter(is_damaged, [install.database, *(agent.database for agent in agents)]):
            plan.blockers.insert(0, DATABASE_FIRST.about(detail=database))
        for agent in agents:
            codes = {fault.code for fault in faults if fault.agent == agent.id}
            if "index_orphaned" in codes and install.dialect.has_index_reset:
                way = "reset"
            else:
                way = "update" if codes and codes <= _SEEN_BY_UPDATE else "force"
            plan.choices[agent.id] = way
            plan.remarks.append(_WAYS[way].about(agent.role))
            role, path = agent.database_role, os.path.realpath(agent.database)
            plan.targets.append(Target(role=role, layer=Layer.INDEX, path=path, effect="modify"))
        return plan

    def steps(self) -> dict[str, Callable[[], None]]:
        ways = enumerate(self.case.plan.choices.items(), 1)
        return {f"reindex_{number}": partial(self._rebuild, agent, way) for number, (agent, way) in ways}

    def unmet_effects(self) -> list[Reason]:
        stale = filter(self._has_leftovers, self.case.plan.choices)
        return [NOT_REBUILT.about(self.case.install.agent(name).role) for name in stale]

    def _rebuild(self, name: str, way: str) -> None:
        """A failure is left for verification to report, so that it cannot hold up the repair that it calls for."""
        openclaw = self.case.openclaw
        with progress_bar("Index"):
            rebuild_index(openclaw, way, name)
            if index_faults(openclaw, openclaw.agent(name)) or self._has_leftovers(name):
                rebuild_index(openclaw, "force", name)

    def _has_leftovers(self, name: str) -> bool:
        install = self.case.install
        findings = loss_findings(Memory(install, install.agent(name)), on_purpose=True)
        return any(finding.action == "reindex" for finding in findings)


PROCEDURE = Reindex
