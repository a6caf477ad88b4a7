"""Tries a config out away from the install, which stays untouched whatever OpenClaw makes of it."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from runbook_lib.openclaw.databases import UNREADABLE, read_only
from runbook_lib.openclaw.install import SHARED_DATABASE_FILE, Install
from runbook_lib.places import scratch_folder

# A config may name installed plugins. These folders hold them, and the shared database lists them.
_PLUGIN_FOLDERS = ("extensions", "npm", "git")


@contextmanager
def _mirrored(install: Install, files: Mapping[Path, bytes]) -> Iterator[tuple[Install, Path, Path]]:
    """The install, a folder that it can use, and in that the config as it would be, with what it includes."""
    with scratch_folder() as top:
        install = install.on(install.host.sharing(top))
        prefix = bytes(install.inside(top))
        paths = [install.config.path, *install_with(install, files).config.includes]
        for path in paths:
            with suppress(OSError):
                data = files[path] if path in files else path.read_bytes()
                for include in map(bytes, map(install.inside, paths[1:])):  # one named by its full path is the copy too
                    for quote in (b'"', b"'"):
                        data = data.replace(quote + include + quote, quote + prefix + include + quote)
                (copy := top / install.inside(path).relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(data)
        yield install, top, top / install.inside(install.config.path).relative_to("/")


def install_with(install: Install, files: Mapping[Path, bytes]) -> Install:
    """The install as it would be if these files of its config had these contents."""
    config = install.read_config(install.config.path, files)
    return replace(install, config=config, agents=install.agents_in(config))


def verdict_on(install: Install, files: Mapping[Path, bytes]) -> tuple[bool | None, str]:
    """What `OpenClaw.validate` would say then."""
    with _mirrored(install, files) as (install, top, config):
        state = top / "trial-state"
        (database := state / SHARED_DATABASE_FILE).parent.mkdir(parents=True)
        if plugins := [name for name in _PLUGIN_FOLDERS if (install.state / name).is_dir()]:
            for name in plugins:
                (state / name).symlink_to(install.inside(install.state) / name)
            with suppress(*UNREADABLE), read_only(install.database) as ours, closing(sqlite3.connect(database)) as copy:
                ours.backup(copy)
        roots = list(filter(None, install.environ.get("OPENCLAW_INCLUDE_ROOTS", "").split(os.pathsep)))
        roots += [*(f"{install.inside(top)}{root}" for root in roots), str(install.inside(install.config.path).parent)]
        return install.validate(
            {
                "OPENCLAW_CONFIG_PATH": str(install.inside(config)),
                "OPENCLAW_STATE_DIR": str(install.inside(state)),
                "OPENCLAW_INCLUDE_ROOTS": os.pathsep.join(roots),
            }
        )
