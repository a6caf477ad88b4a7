"""Recognises an install that a container uses, although none was named."""

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from runbook_lib.openclaw.config import dig, text_of
from runbook_lib.openclaw.container import ContainerHost, UnknownHost
from runbook_lib.openclaw.container_engine import OFFICIAL_HOME, containers_mounting, engines_in
from runbook_lib.openclaw.databases import json_of
from runbook_lib.openclaw.host import Host
from runbook_lib.openclaw.memory import read_text
from runbook_lib.openclaw.mounts import Mount, PathMap
from runbook_lib.paths import real


def recognise(state: Path, named: Iterable[Path], environ: Mapping[str, str]) -> Host | None:
    """`named` are the folders in its config. None if it is this machine's own, or was merely moved here."""
    if not (foreign := next(_foreign_states(state, named), None)):
        return None
    found, failures = containers_mounting(state, environ)
    # A backup or monitoring container mounts it too, but not where OpenClaw has it.
    found = [container for container in found if container.paths.to_inside(real(state)) == foreign]
    if len(found) == 1:
        notice = f"Using the container {found[0].name} ({found[0].engine.name}), the only one that mounts {state}."
        return ContainerHost.of(found[0], notice=notice)
    if found:
        said = [f"Several containers mount it: {', '.join(sorted(container.name for container in found))}"]
    elif failures or foreign.is_relative_to(OFFICIAL_HOME):
        said = failures or ["No container mounts it" if engines_in(environ) else "Neither docker nor podman is on PATH"]
    else:
        return None
    return UnknownHost(
        dict(environ),
        paths=PathMap((Mount(foreign, real(state)),)),
        notice=f"{state} looks like a container's, whose mounts are unknown. What is mounted from elsewhere is missed.",
        home=foreign.parent,
        state=foreign,
        evidence=(f"Its files call the state folder {foreign}", *said),
    )


def _foreign_states(state: Path, named: Iterable[Path]) -> Iterator[Path]:
    """The other names that the install's own files have for its state folder."""
    locks = (json_of(read_text(lock)) for lock in state.glob("tmp/openclaw*/gateway.*.lock"))
    claimed = [Path(folder) for lock in locks if (folder := text_of(dig(lock, "stateDir")))]
    for path in named:
        if path.match("agents/*/agent"):
            claimed.append(path.parents[2])
        elif path.parent.name.startswith(".openclaw"):
            claimed.append(path.parent)
    elsewhere = (folder for folder in claimed if folder.is_absolute() and folder.parent != state.parent)
    return (folder for folder in elsewhere if not os.path.isdir(folder))
