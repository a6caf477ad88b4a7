"""Snapshots beside borg, restic and OpenClaw's own backup; and `check`, which reads the same installs."""

import shlex
import shutil
import sys
from collections.abc import Callable
from functools import partial

from benchmarks.installs import Size, install, openclaw
from benchmarks.measure import RUNBOOK, Timing, compare, report, sampled, timed


def run(size: Size, rounds: int, *, with_openclaw: bool) -> None:
    with install(size) as sandbox:
        work, source = sandbox.root / "work", shlex.join(map(str, (sandbox.state, sandbox.workspaces["research"])))
        env = sandbox.env | {"BORG_BASE_DIR": str(work / "borg-home"), "RESTIC_PASSWORD": "benchmark"}
        env["BORG_UNKNOWN_UNENCRYPTED_REPO_ACCESS_IS_OK"] = "yes"
        work.mkdir()

        def job(clear: str, script: str, *, prepare: str = ":", reads: str = source) -> Callable[[], Timing]:
            def once() -> Timing:
                # Creating a repository is not counted, and nobody pays for a cache that has gone cold meanwhile.
                timed(
                    f"rm -rf {clear}; {prepare}; sync; find {reads} -type f -exec cat {{}} + >/dev/null", env, cwd=work
                )
                return timed(script, env, cwd=work)

            return once

        creates, restores = {}, {}
        if borg := _found("borg"):
            script = f"{borg} create borg::one {source}; {borg} check --verify-data borg"
            creates["borg"] = job("borg borg-home", script, prepare=f"{borg} init -e none borg")
            restores["borg"] = job("out", f"cd out; {borg} extract ../borg::one", prepare="mkdir out", reads="borg")
        if restic := _found("restic"):
            restic += " --no-cache -r restic"
            creates["restic"] = job(
                "restic", f"{restic} backup {source}; {restic} check --read-data", prepare=f"{restic} init"
            )
            restores["restic"] = job("out", f"{restic} restore latest --verify --target out", reads="restic")
        ours = job("ours", create := f"{RUNBOOK} snapshot create --backup-dir ours")
        compare("`snapshot create`", str(size), rounds, ours, creates)
        if with_openclaw:
            official = job(
                "official.tar.gz", f"{openclaw(sandbox)} backup create --verify --output {work}/official.tar.gz"
            )
            compare("`snapshot create`", str(size), 1, ours, {"OpenClaw": official})
        restore = job("out", f"{RUNBOOK} snapshot restore ours/*.tar.gz --to out", reads="ours")
        # Single restores vary too much to be compared.
        compare("`snapshot restore`", str(size), max(rounds, 3), restore, restores)
        verify = job("out", f"{RUNBOOK} snapshot verify ours/*.tar.gz", reads="ours")
        compare("`snapshot verify`", str(size), rounds, verify, {})
        if with_openclaw:
            for command in ("list", "prune"):
                listing = f"{RUNBOOK} snapshot {command} --backup-dir ours"
                report(f"`snapshot {command}`", str(size), timed(listing, env, cwd=work))
            rehearsal = f"{RUNBOOK} snapshot verify ours/*.tar.gz --rehearse"
            report("`snapshot verify --rehearse`", str(size), timed(rehearsal, env, cwd=work))
        if size.scale > 1 and sys.platform == "linux":
            report("`snapshot create`, all its processes", str(size), sampled(f"{create}-again", env, cwd=work))

        if size.shape == "year":
            timed(f"{openclaw(sandbox)} memory index", env, cwd=work)
            by_hand = f"{openclaw(sandbox)} config validate; {openclaw(sandbox)} memory status"
            peers = {"validate + status": partial(timed, by_hand, env, cwd=work)}
            compare("`check`", str(size), 3, partial(timed, f"{RUNBOOK} check", env, cwd=work), peers)
            compare(
                "`check --fact`",
                str(size),
                3,
                partial(timed, f"{RUNBOOK} check --fact 'never said'", env, cwd=work),
                {},
            )


def _found(program: str) -> str | None:
    if not (path := shutil.which(program)):
        print(f"{program} is not installed, so it is left out.", file=sys.stderr)
    return path and shlex.quote(path)
