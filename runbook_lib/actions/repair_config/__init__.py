"""Puts back a config that OpenClaw accepts, changes the wrong settings, or sets the config aside for onboarding."""

import hashlib
import heapq
import os
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from runbook_lib.actions.operations import WriteConfig, digest_of
from runbook_lib.actions.proposal import Proposal, Situation, blocked, last_copies, onboarding
from runbook_lib.actions.repair_config import notes
from runbook_lib.actions.repair_config.settings import Files, applied, implied_by, mending, parse_setting
from runbook_lib.actions.repair_config.text import masked
from runbook_lib.actions.versions import Version, diff_of, distinct
from runbook_lib.files import bytes_in, is_readable
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.openclaw.config import MAX_CONFIG_BYTES, copies_of, objections
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import memory_files
from runbook_lib.openclaw.search import search_of
from runbook_lib.openclaw.trial import install_with, verdict_on

Candidate = tuple[str, Files]  # where it comes from, and the files that change

_EDITED = "with the settings changed"
_UNUSABLE = ("config_missing", "config_unparsable", "config_invalid")
_OUTDATED = ("config_gutted", "config_swapped", "config_set_aside")
_MOST_TRIALS = 8  # each starts OpenClaw


class RepairConfig:
    def __init__(self, situation: Situation) -> None:
        self.situation, self.archives = situation, situation.archives

    def preview(self) -> Proposal:
        request = self.situation.request
        if request.set_aside:
            return blocked(notes.CONTRADICTION) if request.source or request.settings else self._set_aside()
        if request.source or request.settings:
            return self._as_told()
        if not (candidates := self._implied()):
            credentials = self.situation.layer is Layer.CREDENTIALS
            return blocked(notes.CREDENTIALS if credentials else notes.WHAT_TO_CHANGE.about(detail=self._on_offer()))
        refusals = []
        for origin, files in islice(candidates, _MOST_TRIALS):
            if (complaint := self._complaint(files)) is None:
                return self._replace(origin, files)
            refusals.append(f"{origin}: {complaint}")
        if self._install.config.problem == "missing":
            refusals.append(onboarding(self._install).detail)
        return blocked(notes.NO_GOOD_COPY.about("<config>", "\n".join(refusals)))

    @cached_property
    def _install(self) -> Install:
        return self.situation.install

    @cached_property
    def _copies(self) -> list[tuple[Path, Version]]:
        """Those that may work, each with the file that it would replace. The newest come first, gutted ones last."""
        config, found = self._install.config, []
        for path in [*config.includes[-1:], config.path] if config.problem == "bad_include" else [config.path]:
            beside = [copy for copy in copies_of(path) if _is_small_file(copy)]
            own = [Version(copy.name, copy.stat().st_mtime, copy.read_bytes()) for copy in beside]
            for version in heapq.merge(own, self.archives.versions(path), key=lambda version: -version.written):
                trial = install_with(self._install, {path: version.data})
                usable = not trial.config.problem and not any(objections(trial.config, trial.dialect))
                if usable and version.data != bytes_in(path):
                    found.append((not trial.config.get("gateway.mode"), path, version))
        return [(path, version) for _, path, version in sorted(found, key=lambda row: row[0])]

    def _on_offer(self, but: Files | None = None) -> str:
        taken = (but or {}).values()
        return "\n".join(map(str, distinct(version for _, version in self._copies if version.data not in taken)))

    def _implied(self) -> Iterator[Candidate] | None:
        """What the evidence points to, narrowest first; None if it points to nothing."""
        findings, config = self.situation.findings, self._install.config
        if any(finding.code in _UNUSABLE for finding in findings):
            return self._mended_or_earlier()
        faults = self.situation.faults
        later = {Path(path).name for f in faults or findings if f.code in _OUTDATED for path in f.paths}
        if copies := [
            (version.label, {path: version.data}) for path, version in self._copies if version.label in later
        ]:
            return iter(copies)
        settings = [] if config.problem else list(dict.fromkeys(implied_by(faults, self._install)))
        return iter([(_EDITED, applied({}, config.path, settings))]) if settings else None

    def _mended_or_earlier(self) -> Iterator[Candidate]:
        """Mending the refused keys loses no later setting, as any copy might."""
        config = self._install.config
        if not config.problem:
            earlier = self._copies[0][1].data if self._copies else None
            if settings := mending(verdict_on(self.situation.install, {})[1], earlier):
                yield _EDITED, applied({}, config.path, settings)
        different = distinct(version for _, version in self._copies)
        yield from ((version.label, {path: version.data}) for path, version in self._copies if version in different)

    def _as_told(self) -> Proposal:
        root, asked = self._install.config.path, self.archives.asked_for
        settings = [setting for given in self.situation.request.settings if (setting := parse_setting(given))]
        if len(settings) < len(self.situation.request.settings):
            return blocked(notes.BAD_SETTING)
        files = next(({path: version.data} for path, version in self._copies if version.label == asked), {})
        if asked and not files:
            if not _is_small_file(own := root.parent / asked):
                return blocked(notes.NO_SUCH_COPY.about(detail=self._on_offer()))
            files = {root: own.read_bytes()}
        if settings and install_with(self._install, files).config.problem:
            return blocked(notes.NOTHING_TO_SET_IN.about(detail=self._on_offer()))
        files = applied(files, root, settings)
        if all(data == bytes_in(path) for path, data in files.items()):
            return blocked(notes.SAME)
        if (complaint := self._complaint(files)) is not None:
            return blocked(notes.REFUSED.about("<config>", complaint))
        return self._replace(asked or _EDITED, files)

    def _complaint(self, files: Files) -> str | None:
        """None if OpenClaw accepts the config with these files."""
        if install_with(self._install, files).config.problem:
            return "It, or a file that it includes, is absent or not JSON5."
        if self._was_planned(_changed(files)):
            return None
        accepted, complaint = verdict_on(self.situation.install, files)
        return None if accepted else complaint

    def _was_planned(self, files: Files) -> bool:
        earlier = {one.path: (one.before, one.after) for one in self.situation.earlier if isinstance(one, WriteConfig)}
        return earlier == {
            str(path): (digest_of(path), hashlib.sha256(data).hexdigest()) for path, data in files.items()
        }

    def _replace(self, origin: str, files: Files) -> Proposal:
        before, after = self._install, install_with(self._install, files)
        plan, secrets = Proposal(remarks=[notes.ACCEPTED.about(detail=origin)]), dict[str, int]()
        for number, (path, data) in enumerate(_changed(files).items(), 1):
            role = "<config>" if path == before.config.path else f"<included config {number}>"
            plan.write(path, data, role, Layer.CONFIG)
            old, new = (masked(text.decode(errors="replace"), secrets) for text in (bytes_in(path), data))
            plan.diff += diff_of(path, origin, old, new)
        if origin != _EDITED:
            plan.losses.append(notes.OLDER)
            plan.remarks += [notes.OTHER_COPIES.about(detail=others)] if (others := self._on_offer(files)) else []

        staying = {agent.id: agent for agent in after.agents}
        if gone := [agent.id for agent in before.agents if agent.id not in staying]:
            plan.losses.append(notes.AGENTS_GO.about(detail=", ".join(gone), amount=len(gone)))
        for agent in (agent for agent in before.agents if agent.id in staying and not before.config.problem):
            if staying[agent.id].workspace != agent.workspace and (left := memory_files(agent.workspace)):
                plan.survivors.append(notes.LEFT_BEHIND.about(agent.workspace_role, agent.workspace, amount=len(left)))
            if search_of(after, staying[agent.id]).provider == "none" != search_of(before, agent).provider:
                plan.losses.append(notes.KEYWORDS_ONLY.about(agent.role))
        plan.losses += last_copies(after, self.situation.request)
        return plan

    def _set_aside(self) -> Proposal:
        path = self._install.config.path
        plan = Proposal(remarks=[onboarding(self._install)])
        if not os.path.exists(path):
            return blocked(notes.ALREADY_GONE.about(detail=onboarding(self._install).detail))
        aside = path.with_name(f"{path.name}.set-aside-{self.situation.incident}")
        plan.write(aside, bytes_in(path), "<config, set aside>", Layer.CONFIG)
        plan.write(path, None, "<config>", Layer.CONFIG)
        plan.losses.append(notes.SETTINGS_GO.about("<config>"))
        return plan


def _changed(files: Files) -> Files:
    return {path: data for path, data in files.items() if data != bytes_in(path)}


def _is_small_file(path: Path) -> bool:
    return is_readable(path) and path.stat().st_size <= MAX_CONFIG_BYTES


def propose(situation: Situation) -> Proposal:
    return RepairConfig(situation).preview()
