"""Restores or corrects the chosen memory files, and keeps what has been written in them since."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from runbook_lib.actions.operations import Write
from runbook_lib.actions.proposal import Proposal, Situation, blocked, last_copies
from runbook_lib.actions.repair_memory import notes
from runbook_lib.actions.repair_memory.merging import merged, statements
from runbook_lib.actions.repair_memory.selection import Wanted, name_in, once_there, stays_inside
from runbook_lib.actions.repair_memory.sources import INDEX_TEXT, Indexes, committed, indexed
from runbook_lib.actions.versions import Version, diff_of, distinct
from runbook_lib.files import bytes_in, is_readable
from runbook_lib.gate.phrase import Phrase
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.request import Request
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.memory import NOTES_FOLDER, memory_files, template_lines

_WHOLE_WORKSPACE = ("workspace_vanished", "workspace_reseeded")
_MAX_OWN_FILE = 16 * 2**20


class RepairMemory:
    def __init__(self, situation: Situation) -> None:
        self.situation, self.archives = situation, situation.archives

    def preview(self) -> Proposal:
        install, asked = self.situation.install, self.archives.asked_for
        if install.config.problem:
            return blocked(notes.CONFIG_FIRST)
        plan = Proposal()
        wanted = self._named(plan) if self._request.files else self._implied(plan)
        wanted = list({os.path.realpath(one.path): one for one in reversed(wanted)}.values())[::-1]
        if plan.blockers:
            return plan
        if asked and os.path.isabs(asked):
            self._take_own_file(plan, [one for one in wanted if one.required], Path(asked))
        else:
            for one in wanted:
                self._restore(plan, one)
        if not plan.operations and not plan.blockers:
            present = [name_in(a, str(path)) for a in self._agents for path in memory_files(a.workspace)]
            whole = any(fault.code in _WHOLE_WORKSPACE for fault in self.situation.faults)
            return blocked(notes.NOTHING_TO_RESTORE if whole else notes.WHICH_FILE.about(detail="\n".join(present)))
        plan.losses += last_copies(
            install, self._request, but=[one.path for one in plan.operations if isinstance(one, Write)]
        )
        return plan

    @cached_property
    def _request(self) -> Request:
        return self.situation.request

    @cached_property
    def _agents(self) -> list[Agent]:
        return [agent for agent in self.situation.install.agents if self._request.agent in (None, agent.id)]

    @cached_property
    def _indexes(self) -> dict[str, Indexes]:
        return {agent.id: Indexes(self.situation.install, agent, self.archives) for agent in self._agents}

    def _named(self, plan: Proposal) -> list[Wanted]:
        faults, wanted = self.situation.faults, []
        for given in map(os.path.expanduser, self._request.files):
            fitting = [one for a in self._agents if stays_inside(one := Wanted(a, name_in(a, given)))]
            likely = (
                [one for one in fitting if any(str(one.path) in fault.paths for fault in faults)]
                or [one for one in fitting if any(one.agent.id == fault.agent for fault in faults)]
                or [one for one in fitting if os.path.lexists(one.path)]
                or fitting
            )
            if len({one.path for one in likely}) == 1:
                wanted.append(likely[0])
            elif likely:
                plan.blockers.append(notes.WHICH_AGENT.about(detail="\n".join(f"--agent {w.agent.id}" for w in likely)))
            else:
                plan.blockers.append(notes.NOT_MEMORY.about(detail=given))
        return wanted

    def _implied(self, plan: Proposal) -> list[Wanted]:
        faults, wanted = self.situation.faults, []
        empty = [finding for finding in self.situation.findings if finding.code == "memory_file_empty"]
        for agent in self._agents:
            for finding in (finding for finding in faults or empty if finding.agent == agent.id):
                wanted += [Wanted(agent, name_in(agent, path)) for path in finding.paths]
                if finding.code in _WHOLE_WORKSPACE:
                    plan.remarks.append(notes.ONLY_NOTES.about(agent.workspace_role))
                    # Snapshots from after the loss hold only templates.
                    snapshots = once_there(agent, self.archives)
                    last = next((ns for ns in snapshots if any(n.startswith(("MEMORY", NOTES_FOLDER)) for n in ns)), [])
                    wanted += [Wanted(agent, name, required=False) for name in (*last, "MEMORY.md", "USER.md")]
        return wanted or list(self._once_holding_the_fact())

    def _once_holding_the_fact(self) -> Iterator[Wanted]:
        for agent in self._agents if self._request.fact else ():
            for name in sorted({name for names in once_there(agent, self.archives) for name in names}):
                one = Wanted(agent, name)
                held = any(self._has_fact(version.data) for version in self.archives.versions(one.path))
                if held and not self._has_fact(bytes_in(one.path)):
                    yield one

    def _take_own_file(self, plan: Proposal, wanted: list[Wanted], own: Path) -> None:
        if len(wanted) != 1:
            plan.blockers.append(notes.ONE_FILE.about(detail="\n".join(f"--file {one.name}" for one in wanted)))
            return
        data = own.read_bytes() if is_readable(own) and own.stat().st_size <= _MAX_OWN_FILE else b"\0"
        if b"\0" in data or (text := data.decode(errors="replace")).encode() != data or self._is_wrong(text):
            plan.blockers.append(notes.OWN_FILE_UNUSABLE.about(detail=own))
        elif is_readable(wanted[0].path) and data == bytes_in(wanted[0].path):
            plan.blockers.append(notes.SAME.about(detail=own))
        else:
            self._change(plan, wanted[0], data, str(own), set())

    def _restore(self, plan: Proposal, one: Wanted) -> None:
        current, asked = bytes_in(one.path), self.archives.asked_for
        template = template_lines(self.situation.install.host.program, one.name)
        said = statements(current) | template
        versions = [v for v in self._versions(one, said) if statements(v.data) - said and not self._holds_wrong(v.data)]
        last_indexed = next((statements(v.data) for v in versions if v.label.startswith("index")), set())

        def merit(version: Version) -> tuple[bool, bool, int, float]:
            """A later version is no better if it is from after the damage, which the index helps to tell."""
            back = len(statements(version.data) & last_indexed - said)
            return self._has_fact(version.data), version.label != INDEX_TEXT, back, version.written

        if asked in (None, INDEX_TEXT):
            fitting = [version for version in versions if asked or version.label != INDEX_TEXT]
        else:
            fitting = [version for version in versions if version.label == asked]
        best = max(distinct(fitting), key=merit, default=None)
        if not best and not asked and self._holds_wrong(current):
            best = Version("without the wrong lines", 0, b"")
        data = merged(best.data, current, template=template, is_wrong=self._is_wrong) if best else current
        others = "\n".join([str(one.path), *(str(v) for v in distinct(versions) if not best or v.data != best.data)])
        role = one.agent.workspace_role
        if not best or self._holds_wrong(data):
            plan.blockers += [notes.NO_VERSION.about(role, others)] if one.required else []
            return
        self._change(plan, one, data, best.label, template)
        if best.data and (later := statements(data) - statements(best.data)):
            plan.survivors.append(notes.LINES_STAY.about(role, one.path, amount=len(later)))
        plan.remarks += [notes.INEXACT.about(role, one.path)] if best.label == INDEX_TEXT else []
        plan.remarks += [notes.OTHER_VERSIONS.about(role, others)] if "\n" in others else []

    def _versions(self, one: Wanted, said: set[str]) -> list[Version]:
        """The index comes last, so that it is named as the source only of what nothing else holds."""
        copies = (indexed(index, one.name) for index in self._indexes[one.agent.id])
        last = next((copy for copy in copies if copy and statements(copy.data) - said), None)
        return [*committed(one.path), *self.archives.versions(one.path), *([last] if last else [])]

    def _change(self, plan: Proposal, one: Wanted, data: bytes, origin: str, template: set[str]) -> None:
        current, role = bytes_in(one.path), f"<note {len(plan.operations) + 1}>"
        plan.write(one.path, data, role, Layer.WORKSPACE, origin=_origin(origin))
        plan.diff += diff_of(one.path, origin, current.decode(errors="replace"), data.decode(errors="replace"))
        if dropped := sorted(statements(current) - statements(data) - template):
            plan.losses.append(notes.LINES_GO.listing(dropped, role))

    def _has_fact(self, data: bytes) -> bool:
        return bool((fact := self._request.fact) and Phrase(fact).is_in(data.decode(errors="replace")))

    def _holds_wrong(self, data: bytes) -> bool:
        return self._is_wrong(data.decode(errors="replace"))

    def _is_wrong(self, text: str) -> bool:
        return bool((wrong := self._request.wrong_fact) and Phrase(wrong).is_in(text))


def propose(situation: Situation) -> Proposal:
    return RepairMemory(situation).preview()


def _origin(label: str) -> str:
    return next((word for word in ("git", "snapshot", "index") if label.startswith(word)), "operator")
