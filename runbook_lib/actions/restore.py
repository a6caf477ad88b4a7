"""Plans the return of a whole install from an archive: what is rewritten, what goes, and what is left to do by hand."""

import glob
import hashlib
import json
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from runbook_lib import snapshot
from runbook_lib.actions.finish_upgrade import DOCTOR, leaves
from runbook_lib.actions.operations import digest_of
from runbook_lib.actions.proposal import TRUST_UNKNOWN, Proposal, Situation, blocked
from runbook_lib.actions.reach import overreach
from runbook_lib.actions.restore_places import Places
from runbook_lib.actions.restoring import Restore, UpgradeRestored
from runbook_lib.files import bytes_in
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.inventory import take_inventory
from runbook_lib.incident.record import AgentMemory, MemoryFile, Target
from runbook_lib.openclaw.agents import Agent, expand_home
from runbook_lib.openclaw.archived import Archived, Files, NoInstallError, variables_in
from runbook_lib.openclaw.archives import (
    NEVER_ARCHIVED,
    TheirArchive,
    is_openclaws_database,
    open_archive,
    unpacked_database,
)
from runbook_lib.openclaw.chats import sessions_of
from runbook_lib.openclaw.config import Config, read_config, strings_in, text_of
from runbook_lib.openclaw.config_text import applied, parse_setting
from runbook_lib.openclaw.databases import is_damaged
from runbook_lib.openclaw.install import CHOOSERS, Install
from runbook_lib.openclaw.memory import memory_files
from runbook_lib.openclaw.mounts import is_unmounted
from runbook_lib.openclaw.releases import is_newer, needs_migration
from runbook_lib.openclaw.relocation import Rewriter, moved
from runbook_lib.openclaw.trust import key_for, provenance_of, records_in
from runbook_lib.paths import ancestors, outermost, owner_among, owners, within

_ANOTHER = "Open a new incident with another archive."
_UNUSABLE = (
    reason("archive_missing", "The archive cannot be opened.", "Put it back, then `runbook resume {id}`."),
    reason("unknown_format", "The archive has a format that this runbook cannot read.", _ANOTHER),
    reason("no_room", "RUNBOOK_HOME has too little room for the archive.", "Free some, then `runbook resume {id}`."),
    reason(
        "archive_not_whole",
        "The archive does not hold a whole install, with its state folder and a config that can be read.",
        "Use a whole snapshot. `runbook snapshot restore ARCHIVE --to DIR` gets single files out of this one.",
    ),
    reason("archive_damaged", "The archive is damaged, or is neither a snapshot nor OpenClaw's backup.", _ANOTHER),
)
TOO_NEW = reason(
    "archive_from_newer_release",
    "The archive comes from a newer OpenClaw than the one installed here, which cannot be trusted to read its files.",
    "Install that release or a later one, then open a new incident.",
)
TOO_WIDE = reason(
    "restore_replaces_shared_folder",
    "The restore would replace a home, another install, or a folder that is not this install's alone.",
    "Choose a place of its own with --profile or OPENCLAW_STATE_DIR.",
)
NOT_MOUNTED = reason(
    "destination_not_mounted",
    "This part would lie outside the container's mounts, and go with the container.",
    "Create the container with a mount for it, then open a new incident.",
)
HOLDS_ARCHIVE = reason(
    "target_holds_archive",
    "The archive lies in a folder that the restore replaces.",
    "Move it out of there, then open a new incident.",
)
CONFIG_UNPLACED = reason(
    "config_not_relocated",
    "The archive's config cannot be given this machine's paths, as an included file has no safe place here.",
    "Set OPENCLAW_CONFIG_PATH to where the config was, then open a new incident.",
)

FROM = reason("restored_from", "The install becomes as this archive has it.")
GOES_TO = reason("part_goes_to", "Each part goes from its old path to its new one.", unit="parts")
SETTINGS_SET = reason(
    "settings_follow_parts", "These settings get new values, to name the new places.", unit="settings"
)
UNTRUSTED = reason("stays_untrusted", "OpenClaw did not trust these files, and that stays so.", unit="files")
RUNS_ITS_CONFIG = reason(
    "archive_config_runs",
    "The checks run OpenClaw with the archive's config, plugins and keys. Restore only an archive that you trust.",
)
START_GATEWAY = reason(
    "start_gateway_by_hand",
    "By hand: stop the old machine's gateway, or both will answer. Before you start this one, know that queued"
    " messages, due jobs and pending approvals are back as they were.",
)
LINK_CHANNELS = reason(
    "link_channels_by_hand",
    "By hand: link these channels again if they stay silent. WhatsApp and Signal do not survive a step back in time.",
    unit="channels",
)
SET_VARIABLES = reason(
    "set_variables_by_hand",
    "By hand: set these variables, which the config uses and no archive holds.",
    unit="variables",
)
BRING_FILES = reason(
    "bring_files_by_hand",
    "By hand: these settings name files that are neither in the archive nor here. Bring them, or change the setting.",
    unit="settings",
)
INSTALL_PLUGINS = reason(
    "install_plugins_by_hand",
    "By hand: OpenClaw's archive lacks installed packages. Run `openclaw plugins update --all` for your plugins.",
)

THEIRS_LACKS = reason(
    "official_archive_lacks", "OpenClaw's archive leaves some things out, and has no hashes to prove the rest."
)
NO_TRANSCRIPTS = reason(
    "official_archive_lacks_chats",
    "OpenClaw's archive lacks this release's transcripts. Each chat comes back empty, unless its transcript is here.",
)
PART_LACKING = reason("archive_lacks_part", "The archive lacks this part. What stands in its place stays as it is.")
UNSOUND = reason("snapshot_incomplete", "The snapshot lacks a sound copy of these files.", unit="files")
LINKS_LEFT_OUT = reason(
    "links_left_out",
    "These links lead out of the install, to places that would be written to. They are left out, and what they lead"
    " to is not in the archive.",
    unit="links",
)
STANDING_GOES = reason(
    "install_replaced", "The install that stands here goes, with its config, keys and jobs. The snapshot keeps it."
)
NOTES_GO = reason("notes_replaced", "These notes go, or go back to the archive's text.", unit="files")
CHATS_GO = reason("chats_replaced", "Its chats give way to the archive's.", unit="chats")

# Below the state folder. The first holds the old machine's locks, and OpenClaw makes the second again.
_LEFT_OUT = ("tmp", "plugin-skills")
_NOT_OPENCLAWS = ("backups", "browser", "dev", "extensions", "git", "media", "npm", "sandboxes", "skills", "tools")
_ASSIGNMENT = re.compile(r"^[ \t]*(?:export[ \t]+)?(\w+)[ \t]*[=:].*", re.MULTILINE)


def propose(situation: Situation) -> Proposal:
    try:
        taken = open_archive(Path(situation.request.source or ""))
        is_known = any(isinstance(one, Restore) and one.digest == taken.digest for one in situation.earlier)
        if not (is_known or isinstance(taken, TheirArchive)):  # the action reads it once more in any case
            snapshot.verify(taken.archive)
        old = Archived(taken)
        installed = situation.version or situation.install.host.release or ""
        if is_newer(old.release, installed):
            return blocked(TOO_NEW.about(detail=f"The archive is from {old.release}, and {installed} is installed."))
        plan = _Planner(old, situation.install).proposal()
    except (snapshot.SnapshotError, NoInstallError) as error:
        if not (known := [why.about(detail=error.detail) for why in _UNUSABLE if why.code == error.code]):
            raise
        return blocked(*known)
    if plan.operations and installed and needs_migration(old.release, installed):
        plan.operations.append(UpgradeRestored(changed=(), chats={}, settings={}))
        plan.remarks.append(DOCTOR.about(detail=f"From {old.release} to {installed}"))
    return plan


class _Planner:
    def __init__(self, old: Archived, install: Install) -> None:
        self._old, self._install, self._plan = old, install, Proposal()
        self._places = places = Places(old, install)
        self._parts = list(places.parts.values())
        self._moves = places.moves
        self._keys = {
            key_for(path): key_for(self._moves[path])
            for agent in old.agents
            for path in (str(agent.workspace), old.resolved(str(agent.workspace)))
        }
        self._texts: dict[str, str] = {}

    def proposal(self) -> Proposal:
        old, plan, install = self._old, self._plan, self._install
        if not (config := self._rewrite_config()):
            return blocked(CONFIG_UNPLACED)
        left_out = [f"{old.stored(old.layout.state)}/{name}" for name in _LEFT_OUT]
        left_out = [path for path in left_out if not owners((part.source or "" for part in self._parts), [path])]
        is_left_out = owner_among(left_out)
        links = {link: target for link, target in self._places.links() if not is_left_out(link)}
        files = [path for path in self._openclaws_files() if not is_left_out(path)]
        staying = [part.to for part in self._parts if not part.source]
        distrusted = (one for one in provenance_of(install) if not one.trusted and one.path.exists())
        restore = Restore(
            archive=str(old.taken.archive),
            digest=old.taken.digest,
            parts=self._parts,
            changed=list(self._targets()),
            spared=[*(f"{glob.escape(path)}/*" for path in staying), *self._never_archived()],
            left_out=[*left_out, *(link for link, target in links.items() if target is None)],
            links={link: target for link, target in links.items() if target},
            texts=self._texts,
            files=[path for path in files if not path.endswith(".sqlite") and path not in self._texts],
            databases=[path for path in files if path.endswith(".sqlite")],
            moves=self._moves,
            keys=self._keys,
            memory=list(map(self._memory, old.agents)),
            untrusted=self._untrusted(),
            still_untrusted={str(one.path): one.stored for one in distrusted if owners([str(one.path)], staying)},
        )
        plan.operations.append(restore)
        plan.blockers += self._blockers()
        probes = (target.but(effect="delete") for target in restore.changed if target.path == self._parts[0].to)
        plan.overreach += [TOO_WIDE.about(one.subject, one.detail) for one in overreach(install, list(probes))]
        plan.losses += [*self._standing_losses(restore), *self._lacking()]
        if dropped := [f"{link} -> {old.entries[link].link}" for link, target in links.items() if target is None]:
            plan.losses.append(LINKS_LEFT_OUT.listing(dropped))
        made = f"{old.taken.archive}, made {old.taken.created.astimezone():%Y-%m-%d %H:%M %Z}"
        routes = [f"{part.source} -> {part.to}" for part in self._parts if part.source]
        plan.remarks[:0] = [FROM.about(detail=made), GOES_TO.listing(routes)]
        plan.remarks += [UNTRUSTED.listing(restore.untrusted)] if restore.untrusted else []
        plan.remarks += [*self._by_hand(config), RUNS_ITS_CONFIG]
        return plan

    def _targets(self) -> Iterator[Target]:
        tops = outermost(part.to for part in self._parts)
        absent = (folder for top in tops for folder in ancestors(top) if not os.path.lexists(folder))
        for folder in outermost(absent):
            yield Target(role="<new folder>", layer=Layer.STATE, path=folder, effect="create")
        for part in self._parts:
            target = Target(role=part.role, layer=part.layer, path=part.to, effect="overwrite", origin="snapshot")
            if not os.path.lexists(part.to):
                yield target.but(effect="create")
            else:  # a mount point is emptied and filled
                yield target if part.source and not os.path.ismount(part.to) else target.but(effect="modify")

    def _blockers(self) -> Iterator[Reason]:
        for part in self._parts:
            if is_unmounted(Path(part.to)):
                yield NOT_MOUNTED.about(part.role)
        if held := owners([os.path.realpath(self._old.taken.archive)], (part.to for part in self._parts)):
            yield HOLDS_ARCHIVE.about(detail="\n".join(held))

    def _rewrite_config(self) -> Config | None:
        """Stages the config, its includes, its copies and `.env`. Returns the config as OpenClaw will read it."""
        old, places, new = self._old, self._places, self._places.new
        rewriter = Rewriter(self._moves | _with_tilde(self._moves, old.layout.home, new.home))
        sources = {places.own(moved(path, self._moves)): path for path in map(str, old.config.includes)}
        sources[places.own(new.config)] = old.layout.config
        texts = {place: _rewritten(old.read(path), rewriter) for place, path in sources.items()}
        environ = self._rewrite_variables(rewriter)

        def read() -> Config:
            return read_config(Path(new.config), environ, files=Files(lambda path: texts.get(places.own(path))))

        if (config := read()).problem:
            return None
        if settings := dict(self._corrections(config, environ)):
            files = {path: texts[places.own(str(path))] for path in (config.path, *config.includes)}
            typed = (parse_setting(f"{key}={json.dumps(value)}") for key, value in settings.items())
            edited = applied(files, config.path, filter(None, typed))
            texts |= {places.own(str(path)): text for path, text in edited.items()}
            if any(self._corrections(config := read(), environ)):
                return None
            self._plan.remarks.append(SETTINGS_SET.listing([f"{key}: {value}" for key, value in settings.items()]))
        for place, path in sources.items():
            self._stage(path, texts[place])
        return config

    def _rewrite_variables(self, rewriter: Rewriter) -> dict[str, str]:
        """The environment that the restored install will have. Its `.env` must not choose another place."""
        install, path = self._install, f"{self._old.layout.state}/.env"

        def line(found: re.Match[str]) -> str:
            value = variables_in(os.fsencode(new := rewriter.text(found[0]))).get(found[1])
            chooses = found[1] in CHOOSERS and found[1] != "OPENCLAW_WORKSPACE_DIR"
            return f"# {found[0]}" if chooses and value != install.environ.get(found[1]) else new

        text = os.fsencode(_ASSIGNMENT.sub(line, os.fsdecode(self._old.read(path) or b"")))
        if text:
            self._stage(path, text)
        going = variables_in(bytes_in(install.state / ".env")).keys() - install.host.variables.keys()
        return variables_in(text) | {name: value for name, value in install.environ.items() if name not in going}

    def _corrections(self, config: Config, environ: dict[str, str]) -> Iterator[tuple[str, str]]:
        """Settings for what still leads elsewhere: by a default, a variable, or a path that is no part's."""
        old, places, install = self._old, self._places, self._install
        agents = {agent.id: agent for agent in replace(install, environ=environ).agents_in(config)}
        for before in old.agents:
            if not (agent := agents.get(before.id)):
                continue
            if str(agent.workspace) != places.on_disk(wanted := self._moves[str(before.workspace)]):
                yield f"{agent.entry}.workspace", wanted
            if agent.settings.get("agentDir") and not self._is_restored(agent.directory):
                yield f"{agent.entry}.agentDir", places.of(str(before.directory))
            is_in_use = agent.store in (standing.store for standing in install.agents)
            if (store := text_of(old.config.get("session.store"))) and not (
                is_in_use or self._is_restored(agent.store)
            ):
                yield "session.store", places.aside(str(expand_home(store, Path(old.layout.home))))
        log = text_of(config.get("logging.file"))
        if log and log != install.config.get("logging.file") and not self._is_restored(install.path(log)):
            yield "logging.file", f"{places.new.state}/logs/openclaw.log"

    def _stage(self, path: str, text: bytes) -> None:
        if text != (before := self._old.read(path)):
            self._texts[self._old.stored(path)] = digest = hashlib.sha256(text).hexdigest()
            self._plan.contents[digest] = text
            # OpenClaw knows the configs that it wrote by their hashes.
            self._keys[hashlib.sha256(before or b"").hexdigest()] = digest

    def _openclaws_files(self) -> Iterator[str]:
        """Its own JSON files and databases. What the agents wrote, and other programs' files, stay as they are."""
        old, state = self._old, self._old.stored(self._old.layout.state)
        theirs = {f"{state}/{name}": False for name in _NOT_OPENCLAWS}
        theirs |= {part.source: part.layer is not Layer.WORKSPACE for part in self._parts if part.source}
        owner = owner_among(theirs)
        own = {old.stored(str(path)) for agent in old.agents for path in (*agent.databases, agent.store)}
        for path, entry in old.entries.items():
            if entry.kind == "file" and (path in own or theirs.get(owner(path) or "")):
                is_json = path.endswith((".json", ".attested")) or ".json.bak" in path or ".json.last-good" in path
                if is_json or path in own or is_openclaws_database(path):
                    yield path

    def _never_archived(self) -> list[str]:
        state = glob.escape(self._parts[0].to)
        return [f"{state}/{pattern}" for pattern in NEVER_ARCHIVED] if isinstance(self._old.taken, TheirArchive) else []

    def _memory(self, agent: Agent) -> AgentMemory:
        workspace = self._places.on_disk(self._places.of(str(agent.workspace)))
        if not self._old.kind(str(agent.workspace)):
            return take_inventory([replace(agent, workspace=Path(workspace))])[0]
        files = {name: MemoryFile(size=one.size, sha256=one.sha256) for name, one in self._old.notes(agent).items()}
        return AgentMemory(agent=agent.id, number=agent.number, workspace=workspace, files=files)

    def _untrusted(self) -> list[str]:
        old, places = self._old, self._places
        if not (entry := old.entries.get(old.stored(f"{old.layout.state}/state/openclaw.sqlite"))) or not entry.size:
            return []
        workspaces = [Path(old.resolved(str(agent.workspace))) for agent in old.agents]
        with unpacked_database(old.taken, entry.path) as database:
            if is_damaged(database):
                self._plan.losses.append(TRUST_UNKNOWN)
            records = records_in(database, {key_for(workspace): workspace for workspace in workspaces})
        paths = (str(record.path) for record in records if not record.trusted)
        return sorted(places.on_disk(places.of(path)) for path in paths if old.kind(path) == "file")

    def _standing_losses(self, restore: Restore) -> Iterator[Reason]:
        install = self._install
        is_replaced = owner_among(part.to for part in self._parts if part.source)
        is_kept = owner_among(part.to for part in self._parts if not part.source)
        if install.config.problem != "missing" or install.database.exists():
            yield STANDING_GOES
        coming = {f"{one.workspace}/{name}": file.sha256 for one in restore.memory for name, file in one.files.items()}
        folders = {*map(os.path.realpath, install.workspaces), *(memory.workspace for memory in restore.memory)}
        notes = (str(path) for folder in sorted(folders) for path in memory_files(Path(folder)))
        replaced = (path for path in notes if is_replaced(path) and not is_kept(path))
        if going := [path for path in replaced if digest_of(Path(path)) != coming.get(path)]:
            yield NOTES_GO.listing(going)
        if chats := sum(len(sessions_of(install, agent) or ()) for agent in install.agents):
            yield CHATS_GO.about(amount=chats)

    def _lacking(self) -> Iterator[Reason]:
        old = self._old
        for part in self._parts:
            if not part.source and part.layer is Layer.WORKSPACE:
                yield PART_LACKING.about(part.role, part.to)
        if not isinstance(old.taken, TheirArchive):
            if skipped := [path for path, _why in old.taken.head.skipped]:
                yield UNSOUND.listing(skipped)
            return
        yield THEIRS_LACKS.about(detail=f"It lacks {', '.join(old.taken.lacks)}.")
        if any(not agent.chat_database and old.kind(str(agent.store)) for agent in old.agents):
            yield NO_TRANSCRIPTS

    def _by_hand(self, config: Config) -> Iterator[Reason]:
        old = self._old
        yield START_GATEWAY
        channels = config.get("channels")
        if names := [name for name in channels if name != "defaults"] if isinstance(channels, dict) else []:
            yield LINK_CHANNELS.listing(names)
        if unset := sorted(
            {name for text in strings_in(config.data) for name in re.findall(r"\$\{([A-Z_]\w*)\}", text)}
        ):
            yield SET_VARIABLES.listing(unset)
        if absent := [
            ".".join(key) for key, value in leaves((), config.data) if any(map(self._is_absent, strings_in(value)))
        ]:
            yield BRING_FILES.listing(absent)
        has_plugins = old.kind(f"{old.layout.state}/extensions") or config.get("plugins.entries")
        if has_plugins and isinstance(old.taken, TheirArchive):
            yield INSTALL_PLUGINS

    def _is_absent(self, text: str) -> bool:
        """A URL's path or a chat command also starts with a slash, but has one name, or spaces."""
        if not re.fullmatch(r"(~|/[\w.-]+)/[^\s\0:]+", text):
            return False
        path = self._install.path(text)
        return not (self._is_restored(path) or is_unmounted(path) or os.path.lexists(path))

    def _is_restored(self, path: Path) -> bool:
        place = self._places.on_disk(self._places.own(str(self._install.inside(path))))
        return any(within(place, part.to) for part in self._parts)


def _rewritten(text: bytes | None, rewriter: Rewriter) -> bytes:
    return os.fsencode(rewriter.json(os.fsdecode(text or b"")))


def _with_tilde(moves: dict[str, str], old_home: str, new_home: str) -> dict[str, str]:
    below = (old for old in moves if old != old_home and within(old, old_home))
    return {moved(old, {old_home: "~"}): moved(moves[old], {new_home: "~"}) for old in below}
