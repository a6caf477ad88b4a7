"""Targets that hold more than this install: a home, a shared folder, or another install's files."""

import os
import pwd
import stat
from pathlib import Path

from runbook_lib.files import children
from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.incident.record import Target
from runbook_lib.openclaw.install import STATE_NAMES, Install
from runbook_lib.openclaw.neighbours import neighbours_of
from runbook_lib.paths import within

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
        if any(within(home, target.path) for home in homes):
            found.append(HOME.about(target.role, target.path))
        elif owner := next((other for other in others if _belongs_to(other, target, install)), None):
            found.append(OTHER_INSTALL.about(target.role, f"{target.path} (the install at {owner.state})"))
        elif target.effect == "delete" and _is_shared(target, homes, state):
            found.append(SHARED.about(target.role, target.path))
    return found


def _belongs_to(other: Install, target: Target, install: Install) -> bool:
    theirs = [os.path.realpath(root) for root in other.roots if os.path.exists(root)]
    if any(within(root, target.path) for root in theirs):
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
