"""Snapshots beside borg, restic and OpenClaw's own backup; and `check`, which reads the same installs."""

import shlex
from collections.abc import Callable
from functools import partial

from benchmarks import peers
from benchmarks.installs import Size, install, openclaw, script
from benchmarks.measure import RUNBOOK, Timing, compare, report, sampled
from runbook_lib.training.sandbox import Sandbox

_CREATE = f"{RUNBOOK} snapshot create --backup-dir ours"


def _source(sandbox: Sandbox) -> str:
    return shlex.join(map(str, (sandbox.state, sandbox.workspaces["research"])))


def _job(sandbox: Sandbox, prepare: str, command: str, *, reads: str = "") -> Callable[[], Timing]:
    def once() -> Timing:
        # Creating a repository is not counted, and nobody pays for a cache that has gone cold meanwhile.
        script(sandbox, prepare, f"find {reads or _source(sandbox)} -type f -exec cat {{}} + >/dev/null")
        return script(sandbox, command)

    return once


def create_and_restore(sandbox: Sandbox, size: Size, rounds: int) -> None:
    job, source = partial(_job, sandbox), _source(sandbox)
    borg = f"BORG_BASE_DIR={sandbox.cwd}/borg-home BORG_UNKNOWN_UNENCRYPTED_REPO_ACCESS_IS_OK=yes {peers.borg()}"
    restic = f"RESTIC_PASSWORD=benchmark {peers.restic()} --no-cache -r restic"
    creates = {
        "borg": job(
            f"rm -rf borg borg-home; {borg} init -e none borg",
            f"{borg} create borg::one {source}; {borg} check --verify-data borg",
        ),
        "restic": job(f"rm -rf restic; {restic} init", f"{restic} backup {source}; {restic} check --read-data"),
    }
    compare("`snapshot create`", str(size), rounds, job("rm -rf ours", _CREATE), creates)
    restores = {
        "borg": job("rm -rf out; mkdir out", f"cd out; {borg} extract ../borg::one", reads="borg"),
        "restic": job("rm -rf out", f"{restic} restore latest --verify --target out", reads="restic"),
    }
    ours = job("rm -rf out", f"{RUNBOOK} snapshot restore ours/*.tar.gz --to out", reads="ours")
    compare("`snapshot restore`", str(size), max(rounds, 3), ours, restores)  # single restores vary too much


def check(sandbox: Sandbox, size: Size) -> None:
    by_hand = partial(script, sandbox, f"{openclaw(sandbox)} config validate; {openclaw(sandbox)} memory status")
    compare("`check`", str(size), 3, partial(script, sandbox, f"{RUNBOOK} check"), {"validate + status": by_hand})


def check_fact(sandbox: Sandbox, size: Size) -> None:
    """The phrase is eight words of the oldest note with one of them changed, and the answer must name that note."""
    note = min(sandbox.workspaces["main"].glob("memory/*.md"))
    words = max(note.read_text().splitlines(), key=len).split()[1:9]
    words[3] = "misremembered"
    command = f"{RUNBOOK} check --fact {shlex.quote(' '.join(words))} >answer; grep -q {note.name} answer"
    compare("`check --fact`, a near match", str(size), 3, partial(script, sandbox, command), {})


def run(size: Size, rounds: int, *, with_openclaw: bool) -> None:
    with install(size) as sandbox:
        create_and_restore(sandbox, size, rounds)
        verify = _job(sandbox, "rm -rf out", f"{RUNBOOK} snapshot verify ours/*.tar.gz", reads="ours")
        compare("`snapshot verify`", str(size), rounds, verify, {})
        if with_openclaw:
            official = f"{openclaw(sandbox)} backup create --verify --output {sandbox.cwd}/official.tar.gz"
            ours = _job(sandbox, "rm -rf ours", _CREATE)
            compare("`snapshot create`", str(size), 1, ours, {"OpenClaw": _job(sandbox, ":", official)})
            rehearsal = f"{RUNBOOK} snapshot verify ours/*.tar.gz --rehearse"
            report("`snapshot verify --rehearse`", str(size), script(sandbox, rehearsal))
            for command in ("list", "prune", "create --memory"):
                timing = script(sandbox, f"{RUNBOOK} snapshot {command} --backup-dir ours")
                report(f"`snapshot {command}`", str(size), timing)
        if size.scale > 1:
            report("`snapshot create`, all its processes", str(size), sampled(_CREATE, sandbox.env, cwd=sandbox.cwd))
        if size.shape == "year":
            check(sandbox, size)
            check_fact(sandbox, size)
