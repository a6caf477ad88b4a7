"""Why a reset must not run although its dry run passes: it would reach beyond this install, or is known to fail."""

import os
import pwd
import stat
from pathlib import Path

from runbook_lib.files import children
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.databases import is_damaged
from runbook_lib.openclaw.gateway import foreign_unit
from runbook_lib.openclaw.install import SHARED_DATABASE, STATE_NAMES, Install, neighbours_of
from runbook_lib.openclaw.mounts import is_unmounted
from runbook_lib.openclaw.reset import needs_sound_database, needs_valid_config, spares_mounted_state
from runbook_lib.paths import contains, within

_OWN_FOLDER = "Use a repair, or move the agent's files to a folder of their own and point the config or variable there."
HOME = reason("deletes_a_home", "The reset would delete a home folder.", _OWN_FOLDER)
SHARED = reason(
    "deletes_a_shared_folder", "The reset would delete a folder that is not the agent's alone.", _OWN_FOLDER
)
OTHER_INSTALL = reason(
    "deletes_another_install",
    "The reset would delete files of another OpenClaw install.",
    "Choose the install that you mean with --profile, give each a workspace and config of its own, or use a repair.",
)
_REPAIR_CONFIG = "Mend the config first: `runbook run --layer config --action repair_config`."
CONFIG_IN_THE_WAY = reason(
    "config_blocks_reset", "OpenClaw does not run this reset while the config is invalid.", _REPAIR_CONFIG
)
CONFIG_UNJUDGED = reason(
    "config_not_judged",
    "OpenClaw cannot say whether its config is valid, so its reset might stop part of the way.",
    "Make `openclaw config validate` work, then `runbook resume {id}`.",
)
DATABASE_IN_THE_WAY = reason(
    "database_blocks_reset",
    "This OpenClaw does not reset while its shared database is damaged.",
    "Run `runbook run --layer state --action repair_database`, which is narrower too.",
)
PROFILE_AMBIGUOUS = reason(
    "profile_ambiguous",
    "OPENCLAW_PROFILE alone selects one profile's workspace, but the default profile's state folder.",
    "Unset it, and name the profile with --profile.",
)
FOREIGN_SERVICE = reason(
    "stops_another_gateway",
    "As root, OpenClaw would take this system-wide unit for this install's gateway, and try to stop it.",
    "Hide it with `systemctl disable`, which leaves it running. Resume, then enable it again."
    " If it does serve this install, stop it instead, and start it afterwards.",
)
STATE_IS_A_MOUNT = reason(
    "release_cannot_reset_mount",
    "This OpenClaw's full reset gives up at a mounted state folder, and removes none of it.",
    "Use a repair, a narrower reset or `runbook wipe`, or an image of 2026.9.",
)
UNMOUNTED = reason(
    "target_unmounted",
    "Parts of the install lie outside every mount of the container, where no snapshot can hold them.",
    "Mount them first, as `runbook check` says.",
    unit="paths",
)
_DOUBTS = {
    "guessed": reason(
        "workspace_guessed", "Without a readable config, where this workspace lies is only a guess.", _REPAIR_CONFIG
    ),
    "relative": reason(
        "workspace_relative",
        "This workspace is a relative path, so it names another folder from every working directory.",
        "Write its full path in the config, then resume.",
    ),
    "unset_variable": reason(
        "workspace_variable_unset",
        "This workspace's path uses a variable that is not set here.",
        "Set the variable as the gateway has it, then resume.",
    ),
}

# Folders directly under a home in which people keep unrelated things, in lower case.
_EVERYDAY = frozenset({
    ".aws", ".cache", ".config", ".gnupg", ".local", ".ssh", "applications", "bilder", "bureau", "code", "desktop",
    "dev", "developer", "documentos", "documenti", "documents", "dokumente", "downloads", "dropbox", "escritorio",
    "git", "google drive", "icloud drive", "library", "movies", "music", "nextcloud", "onedrive", "photos",
    "pictures", "projects", "public", "repos", "schreibtisch", "src", "sync", "videos",
})  # fmt: skip
_ALWAYS_SHARED = frozenset({"com~apple~clouddocs", "desktop", "documents", "downloads", "dropbox", "my drive"})
_SYSTEM = ("/etc", "/home", "/media", "/mnt", "/opt", "/srv", "/tmp", "/usr", "/var", "/Users", "/Volumes")
_SIGNS_OF_A_HOME = (".ssh", ".gnupg", ".bash_history", ".zsh_history")
_SIGNS_OF_A_WORKSPACE = ("AGENTS.md", "SOUL.md", "IDENTITY.md", "USER.md", "MEMORY.md", "memory.md", "memory")
_SIGNS_OF_STATE = ("openclaw.json", "clawdbot.json", "agents", "credentials", "workspace")
_SIGNS_OF_A_PROJECT = (
    "CMakeLists.txt", "Cargo.toml", "Gemfile", "Makefile", "build.gradle", "composer.json", "go.mod", "package.json",
    "pom.xml", "pyproject.toml", "requirements.txt", "setup.py", "src",
)  # fmt: skip


def overreach(install: Install, targets: list[Target]) -> list[Reason]:
    account = [entry.pw_dir for entry in pwd.getpwall() if entry.pw_uid == os.getuid()]
    homes = {os.path.realpath(home) for home in (install.home, install.selector.get("HOME", install.home), *account)}
    others = neighbours_of(install)
    state = os.path.realpath(install.state)
    found = []
    for target in targets:
        if not os.path.lexists(target.path):
            continue
        if any(contains(target.path, home) for home in homes):
            found.append(HOME.about(target.role, target.path))
        elif owner := next((other for other in others if _belongs_to(other, target, install)), None):
            found.append(OTHER_INSTALL.about(target.role, f"{target.path} (the install at {owner.state})"))
        elif target.effect == "delete" and _is_shared(target, homes, state):
            found.append(SHARED.about(target.role, target.path))
    return found


def _belongs_to(other: Install, target: Target, install: Install) -> bool:
    theirs = [os.path.realpath(root) for root in other.roots if os.path.exists(root)]
    if any(contains(target.path, root) for root in theirs):
        return True
    # 2026.7 keeps a profile's workspace inside the default install's state folder.
    profile_workspace = Path(other.state, f"workspace-{install.environ.get('OPENCLAW_PROFILE')}")
    ours = target.path == os.path.realpath(profile_workspace)
    return not ours and any(within(target.path, root) for root in theirs)


def _is_shared(target: Target, homes: set[str], state: str) -> bool:
    folder = Path(target.path)
    if not folder.is_dir() or (within(folder, state) and target.path != state):
        return False
    name = folder.name.lower()
    everyday = {os.path.realpath(p) for home in homes for p in Path(home).glob("*") if p.name.lower() in _EVERYDAY}
    if target.path in everyday or name in _ALWAYS_SHARED or target.path in map(os.path.realpath, _SYSTEM):
        return True
    return bool(folder.stat().st_mode & stat.S_ISVTX) or _holds_other_things(folder, target.layer)


def _holds_other_things(folder: Path, layer: Layer) -> bool:
    names = {path.name for path in children(folder)}
    visible = {name for name in names if not name.startswith(".")}
    if names.intersection(_SIGNS_OF_A_HOME):
        return True
    match layer:
        case Layer.WORKSPACE:
            return bool(visible) and names.isdisjoint(_SIGNS_OF_A_WORKSPACE)
        case Layer.CREDENTIALS:  # OpenClaw keeps JSON files there, and a folder for each channel
            return any(".json" not in name and not os.path.isdir(folder / name) for name in visible)
        case Layer.STATE if not folder.name.startswith(STATE_NAMES):
            # 2026.7 makes `state` wherever it is pointed, so that proves nothing.
            strange = bool(visible - {"state"}) and names.isdisjoint(_SIGNS_OF_STATE)
            return strange or not names.isdisjoint(_SIGNS_OF_A_PROJECT)
    return layer is Layer.CONFIG  # a config is a file


def known_failures(install: Install, scope: str, *, accepted: bool | None) -> list[Reason]:
    """`accepted` is OpenClaw's verdict on the config as it is now, if it has given one."""
    failures = []
    named = install.environ.get("OPENCLAW_PROFILE", "default").lower() != "default"
    if named and "OPENCLAW_STATE_DIR" not in install.environ:
        failures.append(PROFILE_AMBIGUOUS)
    if scope != "config" and (unit := foreign_unit(install)):
        failures.append(FOREIGN_SERVICE.about("<system unit>", unit))
    if unmounted := [install.inside(path) for path in install.roots if is_unmounted(path)]:
        failures.append(UNMOUNTED.listing(list(map(str, unmounted))))
    if spares_mounted_state(install, scope):
        failures.append(STATE_IS_A_MOUNT)
    damaged = is_damaged(install.database)
    if damaged and needs_sound_database(install):
        failures.append(DATABASE_IN_THE_WAY.about(SHARED_DATABASE, install.database))
    # With a damaged database, OpenClaw calls even a good config invalid.
    excused = install.config.problem == "missing" or (damaged and not install.config.problem)
    if not excused and needs_valid_config(install, scope) and (install.config.problem or not accepted):
        failures += _config_failures(install)
    doubts = []
    for agent in install.agents if scope != "config" else ():
        # With no config, OpenClaw deletes the default workspace. That misleads only if a copy names another.
        by_default = install.config.problem == "missing" and agent.workspace.is_relative_to(install.state)
        if agent.doubt and not by_default and (scope == "full" or agent.doubt == "unset_variable"):
            doubts.append(_DOUBTS[agent.doubt].about(agent.workspace_role, agent.workspace))
    # An unset variable is why OpenClaw refuses the config, which needs no mending then.
    return failures + doubts if install.config.problem else doubts + failures


def _config_failures(install: Install) -> list[Reason]:
    accepted, complaint = (False, "") if install.config.problem else install.validate()
    failure = CONFIG_UNJUDGED if accepted is None else CONFIG_IN_THE_WAY
    return [] if accepted else [failure.about("<config>", f"{install.config.path}\n{complaint}".strip())]
