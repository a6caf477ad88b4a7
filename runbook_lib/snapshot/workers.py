"""Threads for large files, whose work lets go of the interpreter's lock. Processes for many small ones."""

import os
import sys
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

COUNT = min(os.cpu_count() or 1, 4)
MANY_NAMES = 2000  # below this, starting processes costs more than they save


@contextmanager
def threads() -> Iterator[Executor]:
    with _running(ThreadPoolExecutor(COUNT)) as pool:
        yield pool


@contextmanager
def crew(names: int) -> Iterator[Executor]:
    """For work on this many names. Enter it before they are in memory, or each process keeps a copy."""
    if names < MANY_NAMES or sys.platform != "linux":  # on macOS, a forked process may crash
        with threads() as pool:
            yield pool
        return
    from .processes import Processes

    processes = Processes(2 * COUNT)  # twice the cores, because each also waits for the disk
    with _running(processes):
        processes.start()
        yield processes


@contextmanager
def _running(pool: Executor) -> Iterator[Executor]:
    # Once it has freed a chunk this large, glibc reuses block buffers and stops handing each back to the
    # kernel (M_MMAP_THRESHOLD in mallopt(3)). That saves nine in ten page faults, a fifth of the time.
    bytes(4 << 20)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)
