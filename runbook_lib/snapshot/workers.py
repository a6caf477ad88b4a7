"""Threads for large files, whose work lets go of the interpreter's lock. Processes for many small ones."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager

COUNT = min(os.cpu_count() or 1, 4)
MANY_NAMES = 2000  # below this, starting processes costs more than they save


@contextmanager
def threads() -> Iterator[Executor]:
    _reuse_buffers()
    with _ending(ThreadPoolExecutor(COUNT)) as pool:
        yield pool


@contextmanager
def crew(names: int) -> Iterator[Executor]:
    """For work on this many names. Enter it before they are in memory, or each process keeps a copy."""
    if names < MANY_NAMES or sys.platform != "linux":  # on macOS, a forked process may crash
        with threads() as pool:
            yield pool
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor

    # Twice the cores, because each also waits for the disk.
    with _ending(ProcessPoolExecutor(2 * COUNT, multiprocessing.get_context("fork"), _serve_parent)) as pool:
        pool.submit(int)  # the first job starts them all
        yield pool


@contextmanager
def _ending(pool: Executor) -> Iterator[Executor]:
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def _serve_parent() -> None:
    """Leave Ctrl-C to the parent, and end with it: an orphan would hold its locks for ever."""
    from multiprocessing import parent_process

    def watch() -> None:
        if parent := parent_process():
            parent.join()
        os._exit(1)

    _reuse_buffers()
    gc.freeze()  # a collection would copy every page that is shared with the parent
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _reuse_buffers() -> None:
    """Once it has freed a chunk this large, glibc keeps block buffers and stops handing each back to the kernel.

    See M_MMAP_THRESHOLD in mallopt(3). That saves nine in ten page faults, a fifth of the time.
    """
    bytes(4 << 20)
