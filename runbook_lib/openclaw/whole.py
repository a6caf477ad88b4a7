"""Everything that makes up an install, links followed: the contents of `snapshot create`."""

from runbook_lib.links import route
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import NOTES_FOLDER, memory_files
from runbook_lib.openclaw.reset import config_layer

WHOLE_INSTALL = "whole"  # the label of such a snapshot


def whole_install(install: Install) -> list[str]:
    paths = [*install.roots, *config_layer(install), install.database, install.state / "agents"]
    for agent in install.agents:
        linked = [path for path in memory_files(agent.workspace) if path.is_symlink()]
        paths += [agent.database, agent.sessions, agent.workspace / NOTES_FOLDER, *linked]
    return list(dict.fromkeys(step for path in paths for step in route(path)))
