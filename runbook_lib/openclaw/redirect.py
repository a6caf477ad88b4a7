"""Makes a restored copy of an install self-contained, so that OpenClaw can run on it and reach nothing live."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from runbook_lib.openclaw.agents import expand_home
from runbook_lib.openclaw.config import dig, read_config
from runbook_lib.openclaw.databases import is_damaged
from runbook_lib.openclaw.install import Install, locate
from runbook_lib.openclaw.stored_paths import rewrite_texts


def redirected(live: Install, root: Path, links: Iterable[str]) -> Install:
    """`root` holds the install's files under their full paths, and `links` names the symbolic links among them."""

    def inside(path: str | Path) -> Path:
        return root / os.path.relpath(path, "/")

    for link in links:
        target = os.path.join(os.path.dirname(link), os.readlink(inside(link)))
        mode = (parent := inside(link).parent).stat().st_mode
        parent.chmod(mode | 0o700)
        inside(link).unlink()
        inside(link).symlink_to(inside(target))

    (temp := root / "tmp").mkdir(exist_ok=True)
    places = {
        "HOME": live.home,
        "OPENCLAW_HOME": live.home,
        "OPENCLAW_STATE_DIR": live.state,
        "OPENCLAW_CONFIG_PATH": live.config.path,
        "OPENCLAW_OAUTH_DIR": live.credentials,
    }
    environ = {name: str(inside(path)) for name, path in places.items()}
    environ |= {"PATH": live.environ.get("PATH", ""), "TMPDIR": str(temp), "OPENCLAW_DISABLE_BONJOUR": "1"}
    inside(live.home).mkdir(parents=True, exist_ok=True)
    inside(live.state / ".env").unlink(missing_ok=True)  # its values are filled into the config below

    copy = inside(live.config.path)
    config = read_config(copy, live.environ)
    if not config.problem:
        data = _redirect(dict(config.data), root)
        _keep_foreign_plugins(data, config.get("plugins.load.paths"), live, root)
        data.pop("env", None)
        data["logging"] = {"file": str(temp / "openclaw.log")}
        if not config.get("agents.defaults.workspace"):
            environ["OPENCLAW_WORKSPACE_DIR"] = str(inside(live.agents[0].workspace))
        copy.write_text(json.dumps(data))

    # The shared database lists the agents' databases and workspaces by their full paths.
    folders = {str(path) for agent in live.agents for path in (live.state, agent.workspace, agent.directory)}
    recorded = re.compile(
        '(?:^|(?<="))(?:' + "|".join(map(re.escape, folders | set(map(os.path.realpath, folders)))) + ")"
    )
    if (database := inside(live.database)).is_file() and not is_damaged(database):
        rewrite_texts(database, lambda text: recorded.sub(lambda match: str(inside(match[0])), text))
    return locate(environ, version=live.dialect.release)


def search_by_keywords(copy: Install) -> None:
    """A rehearsal must not send the memory to an embedding provider, nor spend money."""
    data = json.loads(copy.config.path.read_bytes())
    *parents, last = copy.dialect.search_key.split(".")
    holder = data
    for name in parents:
        holder = holder.setdefault(name, {})
    holder[last] = {"provider": "none"}
    for entry in [*(dig(data, "agents.entries") or {}).values(), *(dig(data, "agents.list") or ())]:
        entry.pop("memorySearch", None)
        entry.get("memory", {}).pop("search", None)
    copy.config.path.write_text(json.dumps(data))


def _redirect(value: Any, root: Path) -> Any:
    if isinstance(value, dict):
        return {key: _redirect(item, root) for key, item in value.items()}
    if isinstance(value, list):
        return [_redirect(item, root) for item in value]
    # A chat command or a URL path also starts with a slash, but not with a folder that exists.
    is_path = isinstance(value, str) and value.startswith("/") and os.path.isdir("/".join(value.split("/")[:2]))
    return str(root) + os.path.normpath(value) if is_path else value


def _keep_foreign_plugins(data: Any, paths: Any, live: Install, root: Path) -> None:
    """Plugin code from outside the install is in no snapshot. It is only read, and the config is invalid without."""
    if isinstance(paths, list):
        real = [str(expand_home(str(path), live.home)) for path in paths]
        data["plugins"]["load"]["paths"] = [f"{root}{p}" if os.path.exists(f"{root}{p}") else p for p in real]
