"""An install's gateway: who is writing, whether it has started, and the systemd or launchd service behind it."""

import contextlib
import hashlib
import http.client
import json
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil

from runbook_lib.files import children
from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.container import ContainerHost
from runbook_lib.openclaw.container_engine import Container
from runbook_lib.openclaw.databases import json_of
from runbook_lib.openclaw.install import Install, service_names
from runbook_lib.openclaw.memory import read_text
from runbook_lib.waiting import wait_until

# A lock names its owner's pid. A process that began later than this after the lock only reuses the number.
_CLOCK_SLACK_SECONDS = 60
_NOT_CHANNELS = re.compile("startup|draining|internal")
_DEFAULT_PORT = 18789
_STATE_LOCKS = "tmp/openclaw*/gateway.*.lock"
# A container need not publish its port, and every image has Node. It waits a little, as each start of Node costs.
_FETCH = """
const ask = (left) => fetch(process.argv[1], {signal: AbortSignal.timeout(5000)}).then(
  async (answer) => console.log(answer.status, await answer.text()),
  (error) => error.cause?.code === "UND_ERR_SOCKET" ? console.log("tls") : left && setTimeout(ask, 250, left - 1));
ask(20)
"""


class Writer(NamedTuple):
    pid: int
    is_gateway: bool  # otherwise a local agent turn or a maintenance command
    port: int | None = None


def writers(install: Install) -> list[Writer]:
    """OpenClaw processes that hold this install's lock, or have one of its files open."""
    if isinstance(host := install.host, ContainerHost):  # the pid in a lock means nothing here
        contained = [_contained(install, container, host) for container in host.users_of(install.state)]
        theirs = {pid for writer in contained if writer.pid for pid in _family(writer.pid)}
        return [*contained, *(Writer(one.pid, False) for one in _local(install, []) if one.pid not in theirs)]
    return _local(install, _lock_files(install))


def _contained(install: Install, container: Container, host: ContainerHost) -> Writer:
    claims = (json_of(read_text(lock)) for lock in install.state.glob(_STATE_LOCKS))
    locked = [dig(claim, "port") for claim in claims if claim and dig(claim, "role") in (None, "gateway")]
    named = container.option("--port"), install.environ.get("OPENCLAW_GATEWAY_PORT"), install.config.get("gateway.port")
    port = next((int(str(port)) for port in (*locked, *named) if str(port).isdecimal()), _DEFAULT_PORT)
    is_gateway = container.name == host.container.name and bool("gateway" in container.words or locked)
    return Writer(container.get("State.Pid") or 0, is_gateway, port if is_gateway else None)


def _local(install: Install, locks: list[Path]) -> list[Writer]:
    found = {writer.pid: writer for lock in locks if (writer := _owner(lock))}
    state = os.path.realpath(install.state) + os.sep
    # 2026.7 locks in the temp folder, and a gateway may have been given another one than we have.
    for process in psutil.process_iter(["name"]):
        name = process.info["name"] or ""
        if process.pid in found or not name.startswith(("openclaw", "node")):
            continue
        with contextlib.suppress(psutil.Error):
            title = " ".join(process.cmdline())
            if title.startswith("openclaw") and any(file.path.startswith(state) for file in process.open_files()):
                found[process.pid] = Writer(process.pid, "gateway" in title)
                # Its further ports, such as the browser's, lie above its own.
                ports = [one.laddr.port for one in process.net_connections() if one.status == psutil.CONN_LISTEN]
                found[process.pid] = found[process.pid]._replace(port=min(ports, default=None))
    return list(found.values())


def gateway_runs(install: Install) -> bool:
    return any(writer.is_gateway for writer in writers(install))


def ready_port(install: Install) -> int | None:
    """The port on which this install's gateway says that it is ready."""
    get = partial(_get_inside, install.host) if isinstance(install.host, ContainerHost) else _get
    return next((writer.port for writer in writers(install) if writer.port and is_ready(writer.port, get)), None)


def is_ready(port: int, get: Callable[[int, str], tuple[int, object]] | None = None) -> bool:
    """Whether the gateway has started. A channel that fails is no part of that, although /readyz counts it."""
    get = get or _get
    try:
        status, answer = get(port, "/startupz")
        if answer is None:  # 2026.7 has no such page
            status, answer = get(port, "/readyz")
            failing = dig(answer, "failing")
            return status == http.client.OK or bool(failing and not _NOT_CHANNELS.search(str(failing)))
    except OSError:
        return False
    except http.client.HTTPException:
        return True  # it listens, over TLS
    return status == http.client.OK


def _get(port: int, page: str) -> tuple[int, object]:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=5)) as connection:
        connection.request("GET", page)
        response = connection.getresponse()
        return response.status, json_of(response.read())


def _get_inside(host: ContainerHost, port: int, page: str) -> tuple[int, object]:
    url = f"http://127.0.0.1:{port}{page}"
    output = host.container.engine.ask("exec", host.container.name, "node", "-e", _FETCH, url)
    status, _, body = output.stdout.strip().partition(" ")
    if not status.isdecimal():
        raise http.client.HTTPException if status == "tls" else ConnectionError
    return int(status), json_of(body)


def _lock_files(install: Install) -> list[Path]:
    by_config = f"gateway.{hashlib.sha256(os.fsencode(install.config.path)).hexdigest()[:8]}.lock"
    user = install.host.owner.uid if install.host.owner else os.getuid()
    in_temp = [Path(temp, f"openclaw-{user}", by_config) for temp in {tempfile.gettempdir(), "/tmp"}]
    return [*install.state.glob(_STATE_LOCKS), *in_temp]


def _owner(lock: Path) -> Writer | None:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError, psutil.Error):
        claim = json.loads(lock.read_bytes())
        process = psutil.Process(claim["pid"])
        locked_at = datetime.fromisoformat(claim["createdAt"]).timestamp()
        if process.status() != psutil.STATUS_ZOMBIE and process.create_time() < locked_at + _CLOCK_SLACK_SECONDS:
            return Writer(process.pid, claim.get("role", "gateway") == "gateway", claim.get("port"))
    return None


_USER_UNITS = ".config/systemd/user"
_SYSTEM_UNITS = ("/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system")
# OpenClaw takes a unit for a gateway by the variables that it writes into its own, or by the command.
_UNIT_MARKS = ("openclaw_service_marker", "openclaw_service_kind", "gateway")
_UNIT_COMMAND = re.compile(r"""^\s*execstart\s*=(?=.*openclaw).*[\s"']gateway(?![^\s"'])""", re.MULTILINE)


def active_service(install: Install, present: list[Writer]) -> set[int] | None:
    """The pids of the managed service, if it runs or is about to be started again; otherwise None."""
    if isinstance(host := install.host, ContainerHost):
        live = host.now()
        return {live.get("State.Pid") or 0} if live and live.is_up and host.can_be_stopped(live) else None
    if not present and not any(map(os.path.exists, _service_files(install))):
        return None
    service = dig(install.run("gateway", "status", "--json", "--no-probe").json, "service")
    at_rest = dig(service, "runtime.status") == "stopped" and dig(service, "runtime.subState") != "auto-restart"
    if dig(service, "loaded") is not True or at_rest:
        return None
    if isinstance(pid := dig(service, "runtime.pid"), int):
        return _family(pid)
    return set()


def foreign_unit(install: Install) -> Path | None:
    """The running system-wide unit that OpenClaw would stop for this install, although it serves another.

    For a profile with no unit of its own, OpenClaw takes the first gateway unit there is. Only root may stop it.
    """
    if install.host.address:
        return None
    *own_units, _ = _service_files(install)
    if os.geteuid() or install.environ.get("OPENCLAW_NIX_MODE") == "1" or any(map(os.path.exists, own_units)):
        return None
    units = (path for folder in _SYSTEM_UNITS for path in children(Path(folder)) if path.suffix == ".service")
    unit = next(filter(_is_gateway_unit, units), None)
    program = shutil.which("systemctl", path=install.environ.get("PATH"))
    if not unit or not program:
        return None
    seconds = install.host.time_limit("systemctl")
    enabled, shown = (
        install.host.run([program, *args, unit.name], install.environ, seconds=seconds, name="`systemctl`")
        for args in (["is-enabled"], ["show", "--property=ActiveState,MainPID"])
    )
    if enabled.code or re.search(r"ActiveState=(inactive|failed)", shown.stdout):
        return None
    main = re.search(r"MainPID=([1-9]\d*)", shown.stdout)
    return None if main and _family(int(main[1])) & {writer.pid for writer in writers(install)} else unit


def stop_service(install: Install) -> str:
    """What OpenClaw said if it refused, otherwise nothing.

    Only for an active service: with none loaded, the same command ends a foreground gateway.
    """
    if isinstance(install.host, ContainerHost):
        return install.host.stop()
    output = install.run(*install.dialect.stop_service)
    if output.code:
        return output.complaint or f"Exit code {output.code}"
    wait_until(lambda: not writers(install), install.host.time_limit("gateway stop"))
    return ""


def start_service(install: Install) -> bool:
    """Whether the service runs afterwards. A gateway with a usable config is awaited."""
    if isinstance(host := install.host, ContainerHost):
        return not host.start() and _comes_up(install, host)
    output = install.run("gateway", "start", "--json")
    # 2026.7 exits with 0 although it has found no service to start.
    if not output.code and dig(output.json, "result") != "not-loaded" and not install.config.problem:
        return wait_until(lambda: ready_port(install), install.host.time_limit("gateway start"))
    # A service that refused to stop refuses to start too, and has run all along.
    return bool(output.code and active_service(install, writers(install)))


def _comes_up(install: Install, host: ContainerHost) -> bool:
    """A gateway that cannot start takes its container down, which a restart policy then repeats."""
    started = host.now()

    def is_same_run() -> bool:
        live = host.now()
        return bool(started and live and live.status == "running" and live.get("State.Pid") == started.get("State.Pid"))

    def is_settled() -> bool:
        return not is_same_run() or not gateway_runs(install) or bool(ready_port(install))

    return wait_until(is_settled, host.time_limit("gateway start")) and is_same_run()


def _family(pid: int) -> set[int]:
    with contextlib.suppress(psutil.Error):
        return {pid, *(child.pid for child in psutil.Process(pid).children(recursive=True))}
    return set()


def _is_gateway_unit(path: Path) -> bool:
    text = re.sub(r"\\\r?\n", " ", read_text(path) or "").lower()
    return all(mark in text for mark in _UNIT_MARKS) or bool(_UNIT_COMMAND.search(text))


def _service_files(install: Install) -> list[Path]:
    names = service_names(install.environ.get("OPENCLAW_PROFILE", "default"))
    unit, label = (install.environ.get(variable, "").strip() or name for variable, name in names.items())
    home = Path(install.selector.get("HOME", install.home))
    units = [
        Path(folder, f"{unit.removesuffix('.service')}.service") for folder in (home / _USER_UNITS, *_SYSTEM_UNITS)
    ]
    return [*units, home / f"Library/LaunchAgents/{label}.plist"]
