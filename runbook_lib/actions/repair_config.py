"""Puts back a config that OpenClaw accepts, changes the wrong settings, or sets the config aside for onboarding."""

import hashlib
import heapq
import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from runbook_lib.actions.operations import ExpectedSetting, WriteConfig, digest_of
from runbook_lib.actions.proposal import Proposal, Situation, blocked, last_copies, onboarding
from runbook_lib.diffs import diff_of
from runbook_lib.files import bytes_in, is_readable
from runbook_lib.gate.findings import CAUSES
from runbook_lib.gate.reasons import Finding, Option, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.versions import Version, distinct
from runbook_lib.openclaw.config import MAX_CONFIG_BYTES, Config, copies_of, strings_in
from runbook_lib.openclaw.config_text import Files, Setting, applied, descend, digest_at, masked, parse_setting
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import memory_files
from runbook_lib.openclaw.search import search_of
from runbook_lib.openclaw.trial import install_with, verdict_on

NO_GOOD_COPY = reason(
    "no_good_config",
    "OpenClaw accepts no earlier copy of the config, and no single setting mends it.",
    "In a new `runbook run`, give your own with --from FILE, correct a key with --set KEY=VALUE, "
    "or move the config away for onboarding with --set-aside. With no config at all, onboard as listed.",
)
WHAT_TO_CHANGE = reason(
    "no_change_chosen",
    "The files do not show what is wrong with the config.",
    "In a new `runbook run --layer config`, choose a copy with --from, or change a key with --set KEY=VALUE.",
)
LIMIT_STAYS = reason(
    "limit_may_be_meant",
    "A setting is the cause, and someone may have chosen it on purpose. It changes only if you say so.",
    "Run again with the --set that is listed as well.",
)
CREDENTIALS = reason(
    "credentials_not_in_config",
    "This repair changes the config only, and no file shows which credential is wrong.",
    "Log in again with `openclaw channels login` or `openclaw models auth login`. For a key in the config, run again "
    "with --set KEY=VALUE. To clear all credentials, run again with --action config+creds+sessions.",
)
BAD_SETTING = reason(
    "bad_setting",
    "A value of --set is not of the form KEY=VALUE.",
    "Run again with, for example, --set gateway.port=18789. KEY= with no value removes the key.",
)
NOTHING_TO_SET_IN = reason(
    "config_cannot_be_edited",
    "The config is missing or does not parse, so no key can be set in it.",
    "Run again with --from as well, and one of the copies listed or your own file.",
)
NO_SUCH_COPY = reason(
    "no_such_copy",
    "What --from names is neither a readable file of at most 16 MiB nor a copy on offer.",
    "Run again with one of those listed, or with the path of your own file.",
)
REFUSED = reason(
    "config_refused",
    "OpenClaw does not accept the config that would result.",
    "Correct what it objects to, then run again.",
)
SAME = reason("nothing_would_change", "The config is like that already.", "Run again with another --from or --set.")
CONTRADICTION = reason(
    "options_contradict",
    "--set-aside leaves no config for --from or --set to work on.",
    "Run again with one or the other.",
)
ACCEPTED = reason(
    "config_accepted", "OpenClaw accepts the new config. It was asked about a copy, away from the install."
)
OTHER_COPIES = reason("other_copies", "Other copies are on offer, for a new run with --from.")
OLDER = reason("later_settings_lost", "Settings that the copy lacks go. The diff shows those that can still be read.")
AGENTS_GO = reason("agents_unlisted", "The new config does not name these agents. Their files stay.", unit="agents")
LEFT_BEHIND = reason("workspace_left_behind", "Notes in the folder that the config names now stay there.", unit="files")
KEYWORDS_ONLY = reason(
    "search_by_keyword",
    "Search will match by keyword only, not by meaning.",
    "To keep the provider, give it a working key instead, for example with --set.",
)
SETTINGS_GO = reason("config_lost", "No setting is in force until you onboard. The old file stays, under another name.")
ALREADY_GONE = reason(
    "no_config_to_set_aside", "There is no config to set aside.", "Make a new one with the commands listed."
)
WOULD_NOT_HOLD = reason(
    "setting_would_not_hold",
    "With its included files merged, the config would not hold this setting, or would change in another place too.",
    "Check the position in a list. If one file is included twice, edit the config yourself.",
)

_EDITED = "with the settings changed"
_UNUSABLE = ("config_missing", "config_unparsable", "config_invalid")
_OUTDATED = ("config_gutted", "config_swapped", "config_set_aside")
_ONLY_WHEN_ASKED = (*CAUSES, "memory_plugin_withholds")  # someone may have set these limits on purpose
_MOST_TRIALS = 8  # each starts OpenClaw
_MOST_COPIES = 20
_UNKNOWN_KEYS = re.compile(r"^(\S+): .*(?:Unrecognized keys?|additional properties): (.*)", re.MULTILINE)


class _Candidate(NamedTuple):
    files: Files  # those that change
    version: Version | None = None  # None: the present config, edited
    expected: tuple[ExpectedSetting, ...] = ()

    @property
    def label(self) -> str:
        return self.version.label if self.version else _EDITED


def propose(situation: Situation) -> Proposal:
    request, install = situation.request, situation.install
    if request.set_aside:
        return blocked(CONTRADICTION) if request.source or request.settings else _set_aside(situation)
    if request.source or request.settings:
        return _as_told(situation)
    copies = _copies(situation)
    if not (candidates := _implied(situation, copies)):
        if limits := dict.fromkeys(fault.setting for fault in situation.faults if fault.setting):
            options = (Option(label=f"--set {shlex.quote(one)}", request={"settings": one}) for one in limits)
            return blocked(LIMIT_STAYS.offering(options))
        credentials = situation.layer is Layer.CREDENTIALS
        return blocked(CREDENTIALS if credentials else WHAT_TO_CHANGE.offering(_options(copies)))
    refusals = []
    for candidate in islice(candidates, _MOST_TRIALS):
        if (complaint := _complaint(situation, candidate.files)) is None:
            return _replace(situation, candidate, copies)
        refusals.append(f"{candidate.label}: {complaint}")
    if install.config.problem == "missing":
        refusals.append(onboarding(install).detail)
    return blocked(NO_GOOD_COPY.about("<config>", "\n".join(refusals)))


def _edited(install: Install, start: _Candidate, settings: Sequence[Setting]) -> _Candidate | None:
    """None unless the merged config is then what it was before, with just these settings made."""
    wanted = install_with(install, start.files).config.written
    for setting in settings:
        wanted = setting.made_in(wanted)
        if setting.value is not None and not digest_at(wanted, setting.key):  # a position far past a list's end
            return None
    files = applied(start.files, install.config.path, settings, install.host.paths)
    if install_with(install, files).config.written != wanted:
        return None
    expected = tuple(ExpectedSetting(key=key, digest=digest_at(wanted, key)) for key, _ in settings)
    return start._replace(files=files, expected=expected)


def _copies(situation: Situation) -> list[_Candidate]:
    """Earlier versions that may work. The newest come first, and gutted ones last."""
    install, found = situation.install, list[_Candidate]()
    for path in _replaceable(install.config):
        versions = heapq.merge(_beside(path), situation.versions.of(path), key=lambda version: -version.time)
        candidates = (_Candidate({path: data}, version) for version, data in distinct(versions, but=bytes_in(path)))
        found += islice((one for one in candidates if _may_work(install_with(install, one.files))), _MOST_COPIES)
    return sorted(found, key=lambda one: not install_with(install, one.files).config.get("gateway.mode"))


def _replaceable(config: Config) -> list[Path]:
    """The include that cannot be read, if there is one, and the config itself."""
    return [*config.includes[-1:], config.path] if config.problem == "bad_include" else [config.path]


def _beside(path: Path) -> list[Version]:
    """The copies that OpenClaw keeps."""
    small = filter(_is_small_file, copies_of(path))
    return [Version(copy.name, copy.stat().st_mtime, copy.read_bytes) for copy in small]


def _may_work(trial: Install) -> bool:
    return not trial.config.problem and not trial.objections(trial.config)


def _options(copies: Iterable[_Candidate]) -> list[Option]:
    return [version.option(*files.values()) for files, version, _ in copies if version]


def _implied(situation: Situation, copies: list[_Candidate]) -> Iterator[_Candidate] | None:
    """What the evidence points to, narrowest first; None if it points to nothing."""
    install, config = situation.install, situation.install.config
    if any(finding.code in _UNUSABLE for finding in situation.findings):
        return _mended_or_earlier(install, copies)
    outdated = (finding for finding in situation.faults or situation.findings if finding.code in _OUTDATED)
    later = [bytes_in(Path(path)) for finding in outdated for path in finding.paths]
    if fitting := [copy for copy in copies if any(data in later for data in copy.files.values())]:
        return iter(fitting)
    typed = () if config.problem else dict.fromkeys(_implied_settings(situation.faults, install))
    settings = list(filter(None, map(parse_setting, typed)))
    return filter(None, [_edited(install, _Candidate({}), settings)]) if settings else None


def _mended_or_earlier(install: Install, copies: list[_Candidate]) -> Iterator[_Candidate]:
    """Mending the refused keys loses no later setting, as any copy might."""
    if not install.config.problem:
        earlier = copies[0].files[install.config.path] if copies else None
        if settings := mending(verdict_on(install, {})[1], earlier):
            yield from filter(None, [_edited(install, _Candidate({}), settings)])
    yield from copies


def _implied_settings(faults: Iterable[Finding], install: Install) -> Iterator[str]:
    """As --set takes them."""
    for fault in faults:
        if fault.setting and fault.code not in _ONLY_WHEN_ASKED:
            yield fault.setting
        elif fault.agent and fault.code in ("workspace_misplaced", "workspace_maybe_misplaced"):
            agent, shared = install.agent(fault.agent), install.config.get("agents.defaults.workspace")
            alone, folder = (
                len(install.agents) == 1,
                json.dumps(str(install.inside(fault.paths[0])), ensure_ascii=False),
            )
            # Other agents' workspaces may lie below the default one, so that moves only for a lone agent.
            if alone and agent.settings.get("workspace") in (None, shared):
                yield f"agents.defaults.workspace={folder}"
            if not alone or "workspace" in agent.settings:
                yield f"{agent.entry}.workspace={folder}"


def mending(complaint: str, earlier: bytes | None) -> list[Setting]:
    """Unknown keys go. A refused plain value returns to what `earlier`, a copy of the config, has for it."""
    settings = []
    for place, names in _UNKNOWN_KEYS.findall(complaint):
        parent = () if place in ("<root>", "None") else tuple(place.split("."))
        settings += [Setting((*parent, name), None) for name in re.findall(r'"([^"]+)"', names)]
    for line in complaint.splitlines() if earlier else ():
        key, text = tuple(line.partition(":")[0].split(".")), (earlier or b"").decode(errors="surrogateescape")
        nodes = descend(text, key)
        if len(nodes) > len(key) and not nodes[-1].members and not _UNKNOWN_KEYS.match(line):
            settings.append(Setting(key, text[nodes[-1].start : nodes[-1].end]))
    return settings


def _as_told(situation: Situation) -> Proposal:
    install, typed, asked = situation.install, situation.request.settings, situation.versions.asked_for
    settings = list(filter(None, map(parse_setting, typed)))
    if len(settings) < len(typed):
        return blocked(BAD_SETTING)
    if not (start := _named(situation, asked) if asked else _Candidate({})):
        return blocked(NO_SUCH_COPY.offering(_options(_copies(situation))))
    if settings and install_with(install, start.files).config.problem:
        return blocked(NOTHING_TO_SET_IN.offering(_options(_copies(situation))))
    if not (chosen := _edited(install, start, settings)):
        return blocked(WOULD_NOT_HOLD.about("<config>", "\n".join(".".join(key) for key, _ in settings)))
    if not _changed(chosen.files):
        return blocked(SAME)
    if (complaint := _complaint(situation, chosen.files)) is not None:
        return blocked(REFUSED.about("<config>", complaint))
    return _replace(situation, chosen, _copies(situation) if asked else [])


def _named(situation: Situation, label: str) -> _Candidate | None:
    """A version of the config or of its broken include, or else the operator's own file."""
    config = situation.install.config
    for path in _replaceable(config):
        beside = (version for version in _beside(path) if version.label == label)
        version = next(beside, None) or situation.versions.named(path, label)
        if version and version.exists and (data := version.read()) is not None:
            return _Candidate({path: data}, version)
    if _is_small_file(own := config.path.parent / label):
        return _Candidate({config.path: own.read_bytes()}, Version(label, own.stat().st_mtime, own.read_bytes))
    return None


def _complaint(situation: Situation, files: Files) -> str | None:
    """None if OpenClaw accepts the config with these files."""
    if (config := install_with(situation.install, files).config).problem:
        return "It, or a file that it includes, is absent or not JSON5."
    paths, new = config.paths, set(strings_in(config.data)) - set(strings_in(situation.install.config.data))
    if ours := sorted(filter(paths.is_host_path, new)):
        return "\n".join(f"{path} is this machine's path. The container's is {paths.to_inside(path)}" for path in ours)
    planned = {one.path: (one.before, one.after) for one in situation.earlier if isinstance(one, WriteConfig)}
    changes = {str(path): (digest_of(path), hashlib.sha256(data).hexdigest()) for path, data in _changed(files).items()}
    if changes == planned:  # it has been asked already
        return None
    accepted, complaint = verdict_on(situation.install, files)
    return None if accepted else complaint


def _replace(situation: Situation, chosen: _Candidate, copies: list[_Candidate]) -> Proposal:
    before, after = situation.install, install_with(situation.install, chosen.files)
    plan, secrets = Proposal(remarks=[ACCEPTED.about(detail=chosen.label)]), dict[str, int]()
    for number, (path, data) in enumerate(_changed(chosen.files).items(), 1):
        role = "<config>" if path == before.config.path else f"<included config {number}>"
        plan.write(path, data, role, Layer.CONFIG)
        old, new = (masked(text.decode(errors="replace"), secrets) for text in (bytes_in(path), data))
        plan.diff += diff_of(path, chosen.label, old, new)
    if plan.operations:
        plan.operations[-1] = plan.operations[-1].but(settings=chosen.expected)
    if chosen.version:
        plan.losses.append(OLDER)
        if others := _options(copy for copy in copies if copy.files != chosen.files):
            plan.remarks.append(OTHER_COPIES.offering(others))

    staying = {agent.id: agent for agent in after.agents}
    if gone := [agent.id for agent in before.agents if agent.id not in staying]:
        plan.losses.append(AGENTS_GO.about(detail=", ".join(gone), amount=len(gone)))
    for agent in (agent for agent in before.agents if agent.id in staying and not before.config.problem):
        if staying[agent.id].workspace != agent.workspace and (left := memory_files(agent.workspace)):
            plan.survivors.append(LEFT_BEHIND.about(agent.workspace_role, agent.workspace, amount=len(left)))
        if search_of(after, staying[agent.id]).provider == "none" != search_of(before, agent).provider:
            plan.losses.append(KEYWORDS_ONLY.about(agent.role))
    plan.losses += last_copies(after, situation.request)
    return plan


def _set_aside(situation: Situation) -> Proposal:
    path, commands = situation.install.config.path, onboarding(situation.install)
    if not os.path.exists(path):
        return blocked(ALREADY_GONE.about(detail=commands.detail))
    plan = Proposal(remarks=[commands], losses=[SETTINGS_GO.about("<config>")])
    aside = path.with_name(f"{path.name}.set-aside-{situation.incident}")
    plan.write(aside, bytes_in(path), "<config, set aside>", Layer.CONFIG)
    plan.write(path, None, "<config>", Layer.CONFIG)
    return plan


def _changed(files: Files) -> Files:
    return {path: data for path, data in files.items() if data != bytes_in(path)}


def _is_small_file(path: Path) -> bool:
    return is_readable(path) and path.stat().st_size <= MAX_CONFIG_BYTES
