"""Tries a config out away from the install, which stays untouched whatever OpenClaw makes of it."""

import os
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from runbook_lib.openclaw.config import read_config
from runbook_lib.openclaw.databases import UNREADABLE, read_only
from runbook_lib.openclaw.install import Install
from runbook_lib.places import scratch_folder

# A config may name installed plugins. These folders hold them, and the shared database lists them.
_PLUGIN_FOLDERS = ("extensions", "npm", "git")


@contextmanager
def _mirrored(install: Install, files: Mapping[Path, bytes]) -> Iterator[tuple[Path, Path]]:
    """A private folder, and in it the config as it would be, with what it includes at the same relative places."""
    with scratch_folder() as top:
        paths = [install.config.path, *install_with(install, files).config.includes]
        for path in paths:
            with suppress(OSError):
                data = files[path] if path in files else path.read_bytes()
                for include in map(os.fsencode, paths[1:]):  # one that is named by its full path must be the copy too
                    for quote in (b'"', b"'"):
                        data = data.replace(quote + include + quote, quote + os.fsencode(top) + include + quote)
                (copy := top / path.relative_to("/")).parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(data)
        yield top, top / install.config.path.relative_to("/")


def install_with(install: Install, files: Mapping[Path, bytes]) -> Install:
    """The install as it would be if these files of its config had these contents."""
    config = read_config(install.config.path, install.environ, files=files)
    return replace(install, config=config, agents=install.agents_in(config))


def verdict_on(install: Install, files: Mapping[Path, bytes]) -> tuple[bool | None, str]:
    """What `OpenClaw.validate` would say then."""
    with _mirrored(install, files) as (top, config):
        state = top / "trial-state"
        (database := state / install.database.relative_to(install.state)).parent.mkdir(parents=True)
        if plugins := [name for name in _PLUGIN_FOLDERS if (install.state / name).is_dir()]:
            for name in plugins:
                (state / name).symlink_to(install.state / name)
            with suppress(*UNREADABLE), read_only(install.database) as ours, closing(sqlite3.connect(database)) as copy:
                ours.backup(copy)
        roots = list(filter(None, install.environ.get("OPENCLAW_INCLUDE_ROOTS", "").split(os.pathsep)))
        roots += [*(f"{top}{root}" for root in roots), str(install.config.path.parent)]
        return install.validate(
            {
                "OPENCLAW_CONFIG_PATH": str(config),
                "OPENCLAW_STATE_DIR": str(state),
                "OPENCLAW_INCLUDE_ROOTS": os.pathsep.join(roots),
            }
        )
