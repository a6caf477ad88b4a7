"""The restore drill: unpack a snapshot, and have the real OpenClaw use the copy."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from runbook_lib.errors import UsageError
from runbook_lib.openclaw.agents import Agent, expand_home
from runbook_lib.openclaw.archived import Archived, NoInstallError
from runbook_lib.openclaw.archives import Archive, open_archive, unpack
from runbook_lib.openclaw.config import dig, put, read_config, with_strings
from runbook_lib.openclaw.container import ContainerHost
from runbook_lib.openclaw.databases import is_damaged
from runbook_lib.openclaw.host import Host
from runbook_lib.openclaw.indexing import rebuild_index
from runbook_lib.openclaw.install import Install, install_on
from runbook_lib.openclaw.memory import memory_files
from runbook_lib.openclaw.mounts import Mount
from runbook_lib.openclaw.relocation import rewrite_texts
from runbook_lib.openclaw.turn import search
from runbook_lib.paths import contains, route
from runbook_lib.progress import progress_bar


class Result(NamedTuple):
    check: str
    passed: bool
    detail: str = ""


def rehearse(archive: Path, live: Install, folder: Path) -> list[Result]:
    """Restore into `folder`, then validate the copy's config and search each of its agents' memory."""
    if route(live.config.path)[-1] not in (taken := open_archive(archive)).entries:
        live = _as_archived(taken, live)
    with progress_bar("Restore") as progress:
        unpack(taken, folder, progress=progress)
    links = [path for path, entry in taken.entries.items() if entry.kind == "symlink"]
    with progress_bar("Rehearsal"):
        copy = redirected(live, folder, links)
        outside = [str(path) for path in (*copy.roots, *copy.databases) if not contains(folder, path)]
        if outside and not copy.host.address:  # a container can write nowhere else
            return [Result("config_valid", False, f"It leads out of the copy: {', '.join(outside)}")]
        return list(_checks(copy))


def _as_archived(taken: Archive, live: Install) -> Install:
    """Another machine's install, as if it stood here."""
    try:
        old = Archived(taken)
    except NoInstallError:
        old = None
    if not old or old.layout.mounts or live.host.address:
        raise UsageError(
            "not_this_install",
            "This snapshot does not hold the selected install's config, so OpenClaw cannot be run on it.",
            "Choose its install with --profile or --container, or rehearse one from `runbook snapshot create`.",
        )
    home, state, credentials = map(Path, (old.layout.home, old.layout.state, old.layout.credentials))
    environ = {**old.variables, **live.environ}
    return replace(
        live, environ=environ, home=home, state=state, credentials=credentials, config=old.config, agents=old.agents
    )


def _checks(copy: Install) -> Iterator[Result]:
    accepted, complaint = copy.validate()
    yield Result("config_valid", bool(accepted), complaint)
    if accepted:
        search_by_keywords(copy)
        said = rebuild_index(copy, "force")
        for agent in copy.agents:
            yield _search(copy, agent, said)


def _search(copy: Install, agent: Agent, complaint: str) -> Result:
    check = f"memory_searchable ({agent.id})"
    # Every release indexes these, unless they are links.
    notes = [path for path in memory_files(agent.workspace) if path.name != "USER.md" and not path.is_symlink()]
    words = next(filter(None, (re.findall(r"\b\w{3,30}\b", path.read_text(errors="replace")) for path in notes)), [])
    if not words:
        return Result(check, False, "The snapshot holds no memory of this agent.")
    word = max(words, key=len)
    hits, error = search(copy, agent.id, word)
    found_it = any(word.lower() in hit.snippet.lower() and (agent.workspace / hit.path).is_file() for hit in hits)
    return Result(check, found_it, "" if found_it else error or complaint)


def redirected(live: Install, root: Path, links: Iterable[str]) -> Install:
    """`root` holds the install's files under their full paths, and `links` names the symbolic links among them."""
    if isinstance(live.host, ContainerHost):
        return _remounted(live, live.host, root)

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
        data = with_strings(config.data, lambda text: _redirect(text, root))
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
    copied = install_on(Host(environ), version=live.dialect.release)
    return copied.on(replace(copied.host, program=live.host.program))


def _remounted(live: Install, host: ContainerHost, root: Path) -> Install:
    """A container finds the copy under the original's names. It has no network, and can write to nothing else."""
    mounts, copies = [], []
    for mount in host.paths.mounts or ():
        if (copy := root / mount.outside.relative_to("/")).exists() and mount.outside != Path("/"):
            mounts.append(Mount(mount.inside, copy))
            copies.append(copy)
        elif not any(path.is_relative_to(mount.outside) for path in live.roots):
            mounts.append(mount._replace(writable=False))
    copied = live.on(replace(host.with_mounts(mounts, lent=copies), offline=True)).reread()
    if not copied.config.problem:
        copied.config.path.write_text(json.dumps({**copied.config.data, "logging": {"file": "/tmp/openclaw.log"}}))
    return copied


def search_by_keywords(copy: Install) -> None:
    """A rehearsal must not send the memory to an embedding provider, nor spend money."""
    data = json.loads(copy.config.path.read_bytes())
    put(data, copy.dialect.search_key, {"provider": "none"})
    for entry in [*(dig(data, "agents.entries") or {}).values(), *(dig(data, "agents.list") or ())]:
        entry.pop("memorySearch", None)
        entry.get("memory", {}).pop("search", None)
    copy.config.path.write_text(json.dumps(data))


def _redirect(text: str, root: Path) -> str:
    # A chat command or a URL path also starts with a slash, but not with a folder that exists.
    top = "/".join(text.split("/")[:2])
    is_path = text.startswith("/") and (os.path.isdir(top) or os.path.isdir(f"{root}{top}"))
    return str(root) + os.path.normpath(text) if is_path else text


def _keep_foreign_plugins(data: Any, paths: Any, live: Install, root: Path) -> None:
    """Plugin code from outside the install is in no snapshot. It is only read, and the config is invalid without."""
    if isinstance(paths, list):
        real = [str(expand_home(str(path), live.home)) for path in paths]
        data["plugins"]["load"]["paths"] = [f"{root}{p}" if os.path.exists(f"{root}{p}") else p for p in real]
