"""A throwaway, real OpenClaw install with its own home, profile, ports and scripted model."""

import hashlib
import json
import os
import re
import secrets
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import IO, Self

from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.openclaw.gateway import is_ready
from runbook_lib.openclaw.releases import dialect_of
from runbook_lib.openclaw.relocation import rewrite_texts
from runbook_lib.text import last_lines
from runbook_lib.training.model import MODEL_ID, ScriptedModel
from runbook_lib.training.toolchain import Toolchain, build_once, cache_folder, clean_environment
from runbook_lib.waiting import wait_until

MARKER = "drill-sandbox.json"
NOTES = {
    "main": {
        "USER.md": "# User\n\n- Keeps an allotment and prefers short answers.\n",
        "MEMORY.md": "# Memory\n\n- The greenhouse key hangs behind the blue watering can.\n",
        "memory/2026-03-02.md": "# 2026-03-02\n\n- The tomato seedlings were sown in the east bed.\n",
        "memory/2026-03-09.md": "# 2026-03-09\n\n- The compost delivery comes on Thursdays.\n",
    },
    "research": {
        "USER.md": "# User\n\n- Wants every claim to name its source.\n",
        "MEMORY.md": "# Memory\n\n- The soil survey is filed in the green binder.\n",
        "memory/2026-03-05.md": "# 2026-03-05\n\n- The rain gauge read fourteen millimetres.\n",
    },
}
_RECIPE = 1  # Raise it when `_furnish` or NOTES change, so that cached templates are built again.
_COMMAND_SECONDS = 300
# A reset stops any system-wide unit that runs a gateway, whatever its profile, and a command that is typed
# without --profile aims at the user's own service. These hide every service.
_SERVICE_MANAGERS = {"systemctl": "echo disabled", "launchctl": "echo Could not find service >&2"}


class Sandbox:
    """Get one from `create` or `open`. Its model answers while it is entered."""

    def __init__(self, root: Path) -> None:
        marker = json.loads((root / MARKER).read_bytes())
        self.root = root
        self.toolchain = Toolchain(marker["version"], Path(marker["openclaw"]), Path(marker["node"]))
        self.profile: str = marker["profile"]
        self.gateway_port: int = marker["gateway_port"]
        self.gateway_token: str = marker["gateway_token"]
        self.model = ScriptedModel(marker["model_port"])
        self.home = root / "home"
        self.cwd = root / "cwd"
        self.state = self.home / f".openclaw-{self.profile}"
        self.config = self.state / "openclaw.json"
        self.state_database = self.state / "state/openclaw.sqlite"
        places = {"main": self.state / "workspace", "research": self.home / "research"}
        self.workspaces = dict(list(places.items())[: marker["agents"]])
        # Not under root: kernels put sockets here, and a socket's path is limited to about 100 bytes.
        self.temp = Path("/tmp", self.profile).resolve()
        self.env = clean_environment(self.home, self.temp, root / "programs", Path(sys.executable).parent) | {
            "RUNBOOK_HOME": str(root / "runbook"),
            "RUNBOOK_REPORTS": str(root / "reports"),
            "RUNBOOK_PROFILE": self.profile,
            "OPENCLAW_NO_RESPAWN": "1",  # one Node process for each command, not two
            "OPENCLAW_PATH_BOOTSTRAPPED": "1",  # or OpenClaw puts /usr/bin, and the real systemctl, first
        }

    @classmethod
    def create(cls, toolchain: Toolchain, root: Path, *, agents: int = 2) -> Self:
        """A new install in `root`, copied from one that the real CLI built once."""
        if not 1 <= agents <= len(NOTES):
            raise ValueError("A sandbox has one or two agents.")
        root = root.resolve()
        if root.exists() and (not root.is_dir() or any(root.iterdir())):
            raise UsageError("folder_in_use", "A drill needs an empty folder.", "Name a new one.", detail=str(root))
        name = f"{toolchain.version}-{agents}-{_RECIPE}-{digest(toolchain.openclaw)[:8]}"
        folder = build_once(cache_folder() / "templates" / name, lambda new: _build(toolchain, new, agents))
        template = cls(folder)
        sandbox = cls._mark(toolchain, root, agents)
        shutil.copytree(template.home, sandbox.home, symlinks=True)
        (sandbox.home / template.state.name).rename(sandbox.state)
        built_at = Path(json.loads((folder / MARKER).read_bytes())["root"])
        relocate(sandbox.state, dict(zip(template._traces(built_at), sandbox._traces(root), strict=True)))
        return sandbox

    @classmethod
    def open(cls, root: Path) -> Self:
        """The sandbox that `create` made in this very folder. Anything else is refused."""
        root = root.resolve()
        with suppress(OSError, ValueError, KeyError, TypeError):
            if json.loads((root / MARKER).read_bytes())["root"] == str(root):
                return cls(root)._with_temp()
        raise UsageError(
            "not_a_sandbox", "That folder is not a drill's sandbox.", "Start a new drill.", detail=str(root)
        )

    def __enter__(self) -> Self:
        self.model.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.model.__exit__()

    def remove(self) -> None:
        for folder in (self.temp, self.root):
            shutil.rmtree(folder, ignore_errors=True)

    def agent_database(self, agent: str) -> Path:
        return self.state / "agents" / agent / "agent/openclaw-agent.sqlite"

    def openclaw(self, *args: str, timeout: float = _COMMAND_SECONDS) -> subprocess.CompletedProcess[str]:
        """Run one command on this install. The caller judges its exit code."""
        with self._running(args, subprocess.PIPE) as process:
            try:
                stdout, stderr = process.communicate(timeout=timeout)
            except subprocess.TimeoutExpired as error:
                raise _failed("OpenClaw did not answer in the sandbox.", str(error)) from error
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def chat(self, agent: str, text: str) -> subprocess.CompletedProcess[str]:
        """One turn in the agent's main chat, through the gateway if it runs. Raises if the turn fails."""
        route = () if is_ready(self.gateway_port) else ("--local",)
        return self._must("agent", *route, "--agent", agent, "--json", "--message", text)

    def save(self, agent: str, name: str, line: str) -> subprocess.CompletedProcess[str]:
        """One turn in which the agent adds a line to a note with its own tool, so that OpenClaw records the write."""
        note = self.workspaces[agent] / name
        return self.chat(
            agent, f"SAVE {name} {json.dumps((note.read_text() if note.exists() else '') + line + chr(10))}"
        )

    @contextmanager
    def gateway(self) -> Iterator[subprocess.Popen[str]]:
        """A foreground gateway, ready on entry and gone on exit."""
        log = self.root / "gateway.log"
        with log.open("a") as output, self._running(("gateway", "run"), output) as process:
            in_time = wait_until(lambda: process.poll() is not None or is_ready(self.gateway_port), _COMMAND_SECONDS)
            if not in_time or process.poll() is not None:
                raise _failed("The sandbox's gateway did not start.", last_lines(log.read_text()))
            yield process

    @classmethod
    def _mark(cls, toolchain: Toolchain, root: Path, agents: int) -> Self:
        (root / "cwd").mkdir(parents=True)
        link_programs(toolchain, root)
        model_port, gateway_port = _free_ports(2)
        marker = {
            "root": str(root),
            **{field: str(value) for field, value in vars(toolchain).items()},
            # OpenClaw finds its service by profile, not by HOME: a name of our own can never be the user's.
            "profile": f"drill-{secrets.token_hex(4)}",
            "agents": agents,
            "model_port": model_port,
            "gateway_port": gateway_port,
            "gateway_token": secrets.token_hex(24),
        }
        (root / MARKER).write_text(json.dumps(marker, indent=2))
        return cls(root)._with_temp()

    def _with_temp(self) -> Self:
        self.temp.mkdir(mode=0o700, exist_ok=True)
        # OpenClaw looks here for compiled code. Naming it in NODE_COMPILE_CACHE would cost a second process.
        link, shared = self.temp / "node-compile-cache", cache_folder() / "node-compile-cache"
        if not link.is_symlink():
            shared.mkdir(parents=True, exist_ok=True)
            link.symlink_to(shared)
        return self

    def _traces(self, root: Path) -> list[str]:
        """The texts that tell this install from any other, had it been built in `root`."""
        workspaces = [digest(root / path.relative_to(self.root)) for path in self.workspaces.values()]
        port = f": {self.gateway_port}"  # as the config writes it
        return [str(root), self.profile, self.model.url, port, self.gateway_token, *workspaces]

    def _must(self, *args: str) -> subprocess.CompletedProcess[str]:
        done = self.openclaw(*args)
        if done.returncode:
            raise _failed("An OpenClaw command failed in the sandbox.", done.stdout + done.stderr)
        return done

    @contextmanager
    def _running(self, args: tuple[str, ...], output: int | IO[str]) -> Iterator[subprocess.Popen[str]]:
        with subprocess.Popen(
            [str(self.toolchain.openclaw), "--profile", self.profile, *args],
            env=self.env,
            cwd=self.cwd,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            encoding="utf-8",
            start_new_session=True,
        ) as process:
            try:
                yield process
            finally:
                process.terminate()
                try:
                    process.wait(timeout=60)
                except subprocess.TimeoutExpired:
                    os.killpg(process.pid, signal.SIGKILL)


def link_programs(toolchain: Toolchain, root: Path) -> None:
    (root / "programs").mkdir()
    # Links, since the folder of either program may hold another version of the other.
    (root / "programs/openclaw").symlink_to(toolchain.openclaw)
    (root / "programs/node").symlink_to(toolchain.node)
    for name, answer in _SERVICE_MANAGERS.items():
        (program := root / "programs" / name).touch(mode=0o700)
        program.write_text(f"#!/bin/sh\n{answer}\nexit 1\n")


def _build(toolchain: Toolchain, root: Path, agents: int) -> None:
    sandbox = Sandbox._mark(toolchain, root, agents)
    try:
        sandbox.home.mkdir()
        _furnish(sandbox)
    finally:
        shutil.rmtree(sandbox.temp)


def _furnish(sandbox: Sandbox) -> None:
    """Set up an install as its owner would, with the real CLI. No model has to answer for this."""
    sandbox._must(
        *("onboard", "--non-interactive", "--accept-risk", "--skip-health", "--no-install-daemon", "--json"),
        *("--auth-choice", "custom-api-key", "--custom-api-key", "drill-placeholder-key"),
        *("--custom-provider-id", "scripted", "--custom-model-id", MODEL_ID),
        *("--custom-base-url", sandbox.model.url, "--workspace", str(sandbox.workspaces["main"])),
        *("--gateway-port", str(sandbox.gateway_port), "--gateway-token", sandbox.gateway_token),
    )
    settings = {
        f"{dialect_of(sandbox.toolchain.version).search_key}.provider": "none",
        "logging.file": str(sandbox.root / "openclaw.log"),
        "update.checkOnStart": False,
    }
    batch = [{"path": path, "value": value} for path, value in settings.items()]
    sandbox._must("config", "set", "--batch-json", json.dumps(batch))
    for agent, workspace in sandbox.workspaces.items():
        if agent != "main":
            sandbox._must("agents", "add", agent, "--workspace", str(workspace), "--non-interactive")
        (workspace / "BOOTSTRAP.md").unlink(missing_ok=True)  # the first-run ritual is long past
        (workspace / "memory").mkdir(exist_ok=True)
        for name, text in NOTES[agent].items():
            (workspace / name).write_text(text)
    credential = sandbox.state / "credentials/drill-channel.json"
    credential.parent.mkdir(mode=0o700, exist_ok=True)
    credential.touch(mode=0o600)
    credential.write_text('{"token": "drill-placeholder-token"}\n')
    sandbox._must("memory", "index", "--force")


def _free_ports(count: int) -> list[int]:
    with ExitStack() as held:
        servers = [held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


def _failed(message: str, detail: str) -> RunbookError:
    return RunbookError("sandbox_failed", message, "Run the drill again.", detail=detail)


def digest(value: Path | bytes) -> str:
    return hashlib.sha256(bytes(value)).hexdigest()


def relocate(state: Path, changes: Mapping[str, str]) -> None:
    """Replace each old text in `changes` wherever the install in `state` has recorded it."""
    config = state / "openclaw.json"
    old_config = digest(config.read_bytes())
    in_json = _replacer({_escaped(old): _escaped(new) for old, new in changes.items()})
    for file in [*state.glob("openclaw.json*"), *state.glob("logs/*.jsonl")]:
        file.write_bytes(in_json(file.read_bytes().decode()).encode())

    plain = _replacer({**changes, old_config: digest(config.read_bytes())})
    # An attestation guards its workspace for a day, and the copy may be older than that.
    for attestation in list(state.glob("workspace-attestations/*")):
        attestation.rename(attestation.with_name(plain(attestation.name))).touch()
    for database in state.glob("state/*.sqlite"):
        rewrite_texts(database, lambda text: plain(in_json(text) if text.startswith("{") else text))
        _attest_now(database)


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _replacer(changes: Mapping[str, str]) -> Callable[[str], str]:
    pattern = re.compile("|".join(map(re.escape, sorted(changes, key=len, reverse=True))))
    return lambda text: pattern.sub(lambda match: changes[match[0]], text)


def _attest_now(database: Path) -> None:
    with closing(sqlite3.connect(database)) as connection, connection:
        tables = connection.execute(
            "SELECT t.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.rootpage > 0"
            " AND c.name = 'attested_at_ms'"
        ).fetchall()
        for (table,) in tables:
            connection.execute(
                f'UPDATE "{table}" SET attested_at_ms = ? WHERE attested_at_ms', [time.time_ns() // 10**6]
            )
