"""Times whole processes, and prints rows of a Markdown table."""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

RUNBOOK = shlex.quote(str(Path(sys.executable).with_name("runbook")))
PYTHON = shlex.quote(sys.executable)
HEADER = "| Work | Input | Ours | Peak memory | Peer | Its time | Ratio |\n|---|---|--:|--:|---|--:|--:|"
_RSS_UNIT = 1 if sys.platform == "darwin" else 1024
# A child starts with its parent's peak memory on record, so a small parent measures.
_PROBE = (
    "import os, resource, sys, time; began = time.monotonic(); status = os.system(sys.argv[1]);"
    "usage = resource.getrusage(resource.RUSAGE_CHILDREN);"
    "open(sys.argv[2], 'w').write(f'{time.monotonic() - began} {usage.ru_maxrss} {os.waitstatus_to_exitcode(status)}')"
)


class Timing(NamedTuple):
    seconds: float
    peak_bytes: int = 0  # of the largest process


def timed(script: str, env: Mapping[str, str], *, cwd: Path | None = None, exits: tuple[int, ...] = (0,)) -> Timing:
    """Run a shell script once. A wrong exit code ends the benchmark: a failure is not a fast success."""
    os.sync()  # or this run would pay for the previous one's writes
    with tempfile.NamedTemporaryFile("r") as result:
        command = [sys.executable, "-S", "-c", _PROBE, f"set -e\n{script}", result.name]
        done = subprocess.run(command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True)
        seconds, peak, code = result.read().split()
    if int(code) not in exits:
        raise SystemExit(f"{script}\nexited with {code}:\n{(done.stdout + done.stderr)[-3000:].decode()}")
    return Timing(float(seconds), int(peak) * _RSS_UNIT)


def sampled(script: str, env: Mapping[str, str], *, cwd: Path, exits: tuple[int, ...] = (0,)) -> Timing:
    """Run it with the memory of all its Python processes added up, shared pages once. Looking slows it down."""
    began, peak = time.monotonic(), 0
    process = psutil.Popen(
        script,
        shell=True,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    while process.poll() is None:
        with suppress(psutil.Error):
            ours = [one for one in (process, *process.children(recursive=True)) if "python" in one.exe().lower()]
            peak = max(peak, sum(getattr(info, "pss", info.rss) for info in map(psutil.Process.memory_full_info, ours)))
        time.sleep(0.1)
    if process.returncode not in exits:
        raise SystemExit(f"{script}\nexited with {process.returncode}")
    return Timing(time.monotonic() - began, peak)


def in_process(work: Callable[[], object]) -> Timing:
    began = time.monotonic()
    work()
    return Timing(time.monotonic() - began)


def side_by_side(rounds: int, contenders: Mapping[str, Callable[[], Timing]]) -> dict[str, Timing]:
    """Medians of interleaved rounds, so that a slow minute hurts everyone alike."""
    runs = [{name: run() for name, run in contenders.items()} for _ in range(rounds)]
    return {
        name: Timing(statistics.median(r[name].seconds for r in runs), max(r[name].peak_bytes for r in runs))
        for name in contenders
    }


def report(work: str, given: str, ours: Timing, peers: Mapping[str, Timing] | None = None) -> None:
    memory = f"{ours.peak_bytes / 1e6:.0f} MB" if ours.peak_bytes else ""
    start = f"| {work} | {given} | {ours.seconds:.2f} s | {memory} |"
    for name, peer in (peers or {}).items():
        print(f"{start} {name} | {peer.seconds:.2f} s | {peer.seconds / ours.seconds:.1f}x |", flush=True)
        start = "| | | | |"
    if not peers:
        print(f"{start} | | |", flush=True)


def compare(
    work: str, given: str, rounds: int, ours: Callable[[], Timing], peers: Mapping[str, Callable[[], Timing]]
) -> None:
    timings = side_by_side(rounds, {"ours": ours, **peers})
    report(work, given, timings.pop("ours"), timings)
