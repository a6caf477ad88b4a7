"""A real OpenClaw and a Node that can run it: the machine's own, or a copy kept in the user's cache."""

import asyncio
import json
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import platformdirs
from filelock import FileLock

from runbook_lib.errors import RunbookError, UsageError
from runbook_lib.openclaw.host import packaged_version
from runbook_lib.openclaw.releases import TESTED, VERSION

Say = Callable[[str], None]

OFFLINE = {"OPENCLAW_NO_AUTO_UPDATE": "1", "OPENCLAW_DISABLE_BONJOUR": "1", "DO_NOT_TRACK": "1"}
_SETUP_SECONDS = 900
_NPM_OPTIONS = ("--no-update-notifier", "--fetch-retries=1")  # the usual two take over a minute with no network


@dataclass(frozen=True)
class Toolchain:
    version: str
    openclaw: Path
    node: Path


def cache_folder() -> Path:
    return Path(os.environ.get("RUNBOOK_CACHE") or platformdirs.user_cache_dir("openclaw-runbook")).resolve()


def clean_environment(home: Path, temp: Path, *folders: Path) -> dict[str, str]:
    """An environment that inherits nothing, with `folders` first on its PATH."""
    path = os.pathsep.join([*map(str, folders), "/usr/bin", "/bin", "/usr/sbin", "/sbin"])
    return {"HOME": str(home), "TMPDIR": str(temp), "PATH": path, "LANG": "C.UTF-8", **OFFLINE}


def build_once(target: Path, build: Callable[[Path], None]) -> Path:
    """Have `build` fill a folder that then becomes `target`, so that nobody ever sees half of it."""
    if target.exists():
        return target
    unfinished = target.with_name(f"{target.name}.unfinished")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{target}.lock"):
            if not target.exists():
                shutil.rmtree(unfinished, ignore_errors=True)  # left by a killed build
                unfinished.mkdir()
                try:
                    build(unfinished)
                    unfinished.rename(target)
                finally:
                    shutil.rmtree(unfinished, ignore_errors=True)
    except OSError as error:
        raise RunbookError(
            "cache_unwritable",
            "The drill could not fill its cache folder.",
            "Free some space, or set RUNBOOK_CACHE to a folder that you can write to.",
            detail=str(error),
        ) from error
    return target


def obtain(version: str | None = None, say: Say = lambda _: None) -> Toolchain:
    """The named release; without a name, the OpenClaw on PATH, or else the newest tested release."""
    if version is None and (found := shutil.which("openclaw")):
        if packaged := packaged_version(Path(found)):
            return _with_node(packaged, Path(found).absolute(), say)
        say("The `openclaw` on PATH is a wrapper, which could lead to your own install. The drill does not use it.")
    version = version or TESTED[0]
    if not VERSION.fullmatch(version):
        raise UsageError("bad_version", "That is not an OpenClaw release number.", f"Name one, such as {TESTED[0]}.")
    folder = build_once(cache_folder() / f"openclaw-{version}", lambda new: _install(version, new, say))
    return _with_node(version, folder / "node_modules/.bin/openclaw", say)


def satisfies(version: str, engines: str) -> bool:
    """Whether a Node version lies in an npm range of comparisons, such as `>=24.16.0 <25 || >=26.1.0`."""
    from rattler import Version, VersionSpec

    conda_form = "|".join(",".join(part.split()) for part in engines.split("||"))
    return VersionSpec(conda_form).matches(Version(version))


def _with_node(version: str, openclaw: Path, say: Say) -> Toolchain:
    package = json.loads(openclaw.resolve().with_name("package.json").read_bytes())
    return Toolchain(version, openclaw, _node_for(package["engines"]["node"], say))


def _install(version: str, folder: Path, say: Say) -> None:
    node = _machine_node() or _conda_node(say)
    say(f"Installing OpenClaw {version} from npm into the cache. This happens once.")
    release = f"openclaw@{version}"
    engines = _download(node, folder, "view", release, "engines.node", "--json=false").strip()
    node = _node_for(engines, say)
    _download(node, folder, "install", release, "--ignore-scripts", "--no-audit", "--no-fund")
    # OpenClaw's scripts finish its package, but 2026.7's also delete old folders under HOME and TMPDIR
    # and migrate the install that they find there. Its dependencies come prebuilt and need no scripts.
    package = folder / "node_modules/openclaw"
    for script in ("preinstall", "postinstall"):
        command = (node.with_name("npm"), "run", script, "--if-present", "--prefix", package)
        _run_isolated(command, node, "OpenClaw's install script failed.")


def _download(node: Path, folder: Path, *args: str) -> str:
    """Run npm with the user's registry and proxy settings. No package's code may run here."""
    path = os.pathsep.join([str(node.parent), os.environ.get("PATH", os.defpath)])
    command = (str(node.with_name("npm")), *args, "--prefix", str(folder), *_NPM_OPTIONS)
    return _run(command, {**os.environ, "PATH": path}, folder, "npm could not fetch that OpenClaw release.")


def _machine_node() -> Path | None:
    """The Node on PATH, if npm comes with it. Asked for its path, as version managers' shims need HOME."""
    if not shutil.which("node"):
        return None
    asked = subprocess.run(["node", "-p", "process.execPath"], capture_output=True, text=True, timeout=60)
    node = Path(asked.stdout.strip())
    return node if node.is_absolute() and node.with_name("npm").exists() else None


def _node_for(engines: str, say: Say) -> Path:
    for find in (_machine_node, lambda: _conda_node(say)):
        if node := find():
            version = _run_isolated([node, "-p", "process.versions.node"], node, "Node does not start.")
            if satisfies(version.strip(), engines):
                return node
    raise RunbookError(
        "node_unsuitable",
        "Neither this machine's Node nor the cached Node 24 can run that OpenClaw release.",
        "Put a Node that it supports on PATH.",
        detail=f"It needs Node {engines}.",
    )


def _conda_node(say: Say) -> Path:
    return from_conda_forge("nodejs 24.*", "node-24", say) / "bin/node"


def from_conda_forge(spec: str, name: str, say: Say) -> Path:
    """The cache's folder `name`, with that package installed in it."""

    def install(folder: Path) -> None:
        import rattler

        async def solve_and_link() -> None:
            virtual = rattler.VirtualPackage.detect()
            gateway = rattler.Gateway(cache_dir=downloads / "index")
            records = await rattler.solve(["conda-forge"], [spec], gateway, virtual_packages=virtual)
            await rattler.install(
                records, folder, cache_dir=downloads, alternative_target_prefix=target, show_progress=False
            )

        say(f"Installing {name} from conda-forge into the cache. This happens once.")
        try:
            asyncio.run(solve_and_link())
        except Exception as error:  # rattler's errors share no base class
            raise _setup_failed(f"{name} could not be fetched from conda-forge.", str(error)) from error
        finally:
            shutil.rmtree(downloads, ignore_errors=True)

    target, downloads = cache_folder() / name, cache_folder() / f"{name}.downloads"
    return build_once(target, install)


def _run_isolated(command: Sequence[str | Path], node: Path, failure: str) -> str:
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        env = clean_environment(home, home, node.parent) | {"npm_config_update_notifier": "false"}
        return _run(command, env, home, failure)


def _run(command: Sequence[str | Path], env: Mapping[str, str], cwd: Path, failure: str) -> str:
    try:
        done = subprocess.run(
            command, env=env, cwd=cwd, input="", capture_output=True, text=True, timeout=_SETUP_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise _setup_failed(failure, str(error)) from error
    if done.returncode:
        raise _setup_failed(failure, done.stderr.strip())
    return done.stdout


def _setup_failed(message: str, detail: str) -> RunbookError:
    next_step = "Mend the cause and try again. Only the first drill of a release needs the network."
    return RunbookError("toolchain_unavailable", message, next_step, detail=detail)
