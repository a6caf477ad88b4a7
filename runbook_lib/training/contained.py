"""Moves a sandbox into a real container with OpenClaw's documented layout. It needs no registry and no network.

The image is a bare skeleton. This machine's /usr, Node and OpenClaw are mounted into it, read-only.
"""

import io
import os
import shlex
import shutil
import socketserver
import subprocess
import sys
import tarfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.files import set_owner
from runbook_lib.openclaw.container_engine import ENGINES, OFFICIAL_HOME
from runbook_lib.openclaw.gateway import start_service
from runbook_lib.openclaw.install import locate
from runbook_lib.training.sandbox import Sandbox, digest, relocate
from runbook_lib.training.toolchain import OFFLINE, cache_folder

STATE = OFFICIAL_HOME / ".openclaw"
_NODE_USER = 1000
_ENGINE_SECONDS = 400
# With no network, the model is reached through a socket, from a port on the container's own loopback.
_BRIDGE = """
const net = require("net");
if (require("worker_threads").isMainThread) net.createServer((near) => {
  const far = net.connect("/run/model/socket");
  for (const end of [near, far]) end.unref().on("error", () => [near, far].forEach((each) => each.destroy()));
  near.pipe(far).pipe(near);
}).on("error", () => {}).listen(%d, "127.0.0.1").unref();
"""


class Contained:
    """The sandbox's folders stay where they are, as the mounts' sources. Its container is created, and not started."""

    def __init__(self, sandbox: Sandbox, engine: str) -> None:
        self.sandbox, self.engine, self.name = sandbox, engine, sandbox.profile
        self.image = f"localhost/{self.name}"
        self.user = (os.getuid(), os.getgid()) if os.geteuid() else (_NODE_USER, _NODE_USER)
        inside = {"main": STATE / "workspace", "research": OFFICIAL_HOME / "research"}
        self.mounts = {STATE: sandbox.state} | {inside[agent]: path for agent, path in sandbox.workspaces.items()}

    def ask(self, *args: str, given: bytes = b"", check: bool = True) -> str:
        """One command of the engine's."""
        argv = [str(self.sandbox.root / "programs" / self.engine), *args]
        done = subprocess.run(argv, env=self.sandbox.env, input=given, capture_output=True, timeout=_ENGINE_SECONDS)
        if check and done.returncode:
            said = os.fsdecode(done.stdout + done.stderr)
            raise RunbookError("sandbox_failed", "The container engine failed.", "Read what it said.", detail=said)
        return done.stdout.decode()

    def create(self, name: str, mounts: Mapping[Path, Path], *options: str, command: str = "openclaw gateway") -> None:
        toolchain, (uid, gid) = self.sandbox.toolchain, self.user
        programs = {"/usr": "/usr", "/opt/node": toolchain.node.resolve().parents[1]}
        programs["/app/node_modules"] = toolchain.openclaw.resolve().parents[1]
        ours = {"/run/model": self.sandbox.temp / "model", "/tmp/node-compile-cache": _compiled(uid)}
        variables = {"HOME": OFFICIAL_HOME, "PATH": "/opt/bin:/opt/node/bin:/usr/bin:/bin", "OPENCLAW_NO_RESPAWN": 1}
        self.ask(
            *("create", "--name", name, "--network", "none", "--user", f"{uid}:{gid}", "--workdir", "/app"),
            *(["--userns", "keep-id"] if os.geteuid() and self.engine == "podman" else []),
            *("--ulimit", "nofile=4096:4096", "--ulimit", "nproc=1024:1024", "--security-opt", "label=disable"),
            *(f"--env={key}={value}" for key, value in {**variables, **OFFLINE}.items()),
            *(f"--volume={source}:{target}:ro" for target, source in programs.items()),
            *(f"--volume={source}:{target}" for target, source in (*ours.items(), *mounts.items())),
            *(*options, self.image, *command.split()),
        )

    def start(self) -> None:
        """Returns once the gateway is ready."""
        if not start_service(locate(self.sandbox.env, container=self.name)):
            said = self.ask("logs", self.name)
            raise RunbookError("sandbox_failed", "The container's gateway did not start.", "Try again.", detail=said)

    def openclaw(self, *args: str) -> str:
        """What a command prints in the running container."""
        return self.ask("exec", self.name, "openclaw", *args)

    def _skeleton(self) -> bytes:
        (uid, gid), program = self.user, self.sandbox.toolchain.openclaw.resolve()
        start = f'exec node --require /opt/bridge.cjs /app/node_modules/{program.parent.name}/{program.name} "$@"'
        files = {
            "etc/passwd": f"root:x:0:0::/root:/bin/sh\nnode:x:{uid}:{gid}::{OFFICIAL_HOME}:/bin/sh\n",
            "opt/bin/openclaw": f"#!/bin/sh\n{start}\n",
            "opt/bridge.cjs": _BRIDGE % self.sandbox.model.port,
        }
        with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
            for name in ("app", "etc", "home", "home/node", "opt", "opt/bin", "tmp", "bin", "lib", "lib64", *files):
                entry, data = tarfile.TarInfo(name), files.get(name, "").encode()
                entry.mode, entry.size = 0o1777 if name == "tmp" else 0o755, len(data)
                if name in ("bin", "lib", "lib64"):
                    entry.type, entry.linkname = tarfile.SYMTYPE, f"usr/{name}"
                elif name not in files:
                    entry.type = tarfile.DIRTYPE
                if name == "home/node":
                    entry.uid, entry.gid = self.user
                tar.addfile(entry, io.BytesIO(data))
        return packed.getvalue()

    def _move_in(self) -> None:
        sandbox = self.sandbox
        changes = {str(source): str(target) for target, source in self.mounts.items()}
        changes |= {digest(source): digest(target) for target, source in self.mounts.items()}
        relocate(sandbox.state, changes | {str(sandbox.root): "/tmp"})
        for source in self.mounts.values():
            for path in (source, *source.rglob("*")):
                set_owner(path, *self.user, follow=False)
        del sandbox.env["RUNBOOK_PROFILE"]
        sandbox.env["RUNBOOK_CONTAINER"] = self.name


def remove_containers(sandbox: Sandbox) -> None:
    """Those of its image, and the image. A drill that was killed leaves them."""
    for engine in (name for name in ENGINES if (sandbox.root / "programs" / name).exists()):
        box = Contained(sandbox, engine)
        if names := box.ask("ps", "--all", "--quiet", "--filter", f"ancestor={box.image}", check=False).split():
            box.ask("kill", *names, check=False)
            box.ask("rm", "--force", *names, check=False)
        box.ask("rmi", box.image, check=False)


@contextmanager
def in_container(sandbox: Sandbox, program: Path | None = None) -> Iterator[Contained]:
    """Meanwhile `sandbox.env` chooses the container. Podman keeps all that it stores in the sandbox's own folders."""
    program = program or next((Path(found) for found in map(shutil.which, ENGINES) if found), None)
    if not program or sys.platform != "linux":
        raise UsageError("no_engine", "This drill needs Podman or Docker, on Linux.", "Install one, or choose another.")
    _link_engine(sandbox, program.name, str(program))
    contained = Contained(sandbox, program.name)
    with ExitStack() as stack:
        stack.callback(setattr, sandbox, "env", dict(sandbox.env))
        stack.enter_context(_model_on_socket(sandbox))
        stack.callback(remove_containers, sandbox)
        contained.ask("import", "-", contained.image, given=contained._skeleton())
        contained._move_in()
        contained.create(contained.name, contained.mounts)
        yield contained


@contextmanager
def running_in_container(sandbox: Sandbox) -> Iterator[Contained]:
    with in_container(sandbox) as contained:
        contained.start()
        yield contained


def _link_engine(sandbox: Sandbox, engine: str, program: str) -> None:
    """The sandbox's commands find this engine, and no other."""
    words = [program]
    if engine == "podman":
        places = {"--root": "storage", "--runroot": "run", "--tmpdir": "tmp", "--network-config-dir": "networks"}
        words += [f"{option}={sandbox.temp / name}" for option, name in places.items()]
        words += ["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none"]
        words += [f"--runtime={runc}"] if (runc := shutil.which("runc", path=sandbox.env["PATH"])) else []
    # A rootless engine is found through these.
    session = [f"{name}={os.environ[name]}" for name in ("XDG_RUNTIME_DIR", "DOCKER_HOST") if name in os.environ]
    for name in ENGINES:
        (path := sandbox.root / "programs" / name).touch(mode=0o700)
        path.write_text(
            f'#!/bin/sh\nexec {shlex.join(["env", *session, *words] if name == engine else ["true"])} "$@"\n'
        )


@contextmanager
def _model_on_socket(sandbox: Sandbox) -> Iterator[None]:
    (folder := sandbox.temp / "model").mkdir()
    folder.chmod(0o755)
    with socketserver.ThreadingUnixStreamServer(str(folder / "socket"), sandbox.model.handler) as server:
        server.daemon_threads = True
        (folder / "socket").chmod(0o666)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def _compiled(uid: int) -> Path:
    """Without code that was compiled before, each one-off container would take twice as long."""
    (folder := cache_folder() / f"node-compile-cache-{uid}").mkdir(parents=True, exist_ok=True)
    set_owner(folder, uid, uid)
    return folder
