"""Threads for large files, whose work lets go of the interpreter's lock. Processes for many small ones."""

import gc
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import Any, NoReturn

from runbook_lib.snapshot.model import SnapshotError
from runbook_lib.waiting import on_signal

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


class Processes(ThreadPoolExecutor):
    """Each thread hands its job to a process, or does the job itself if the system allows no process.

    `ProcessPoolExecutor` shares one pipe among its workers, so it hangs when one is killed in mid-answer, and it
    leaves orphans that would hold our locks for ever. Here the end of either side closes a worker's own pipe.
    """

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._count = count
        self._pipes: dict[int, Connection] = {}  # by pid
        self._idle: SimpleQueue[Connection] = SimpleQueue()

    def start(self) -> None:
        with _holding_interrupts(), suppress(OSError):
            for _ in range(self._count):
                ours, theirs = Pipe()
                with theirs:
                    pid = os.fork() or _serve(theirs, [ours, *self._pipes.values()])
                self._pipes[pid] = ours
                self._idle.put(ours)

    def submit(self, work: Callable[..., Any], /, *args: Any, **_: Any) -> Future[Any]:
        return super().submit(self._hand_over, work, args) if self._pipes else super().submit(work, *args)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Jobs that are still running are of no use, so they are not waited for."""
        with _holding_interrupts():
            for pid in self._pipes:
                os.kill(pid, signal.SIGKILL)
            super().shutdown(wait, cancel_futures=cancel_futures)
            while self._pipes:
                pid, pipe = self._pipes.popitem()
                os.waitpid(pid, 0)
                pipe.close()

    def _hand_over(self, work: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        pipe = self._idle.get()
        try:
            pipe.send((work, args))
            failure, result = pipe.recv()
        except (EOFError, OSError) as error:
            raise SnapshotError("worker_died") from error
        finally:
            self._idle.put(pipe)
        if failure:
            raise failure
        return result


def _serve(pipe: Connection, inherited: list[Connection]) -> NoReturn:
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
        gc.freeze()  # a collection would copy every page that is shared with it
        for other in inherited:
            other.close()
        while True:
            work, args = pipe.recv()
            answer: tuple[Exception | None, Any]
            try:
                answer = None, work(*args)
            except Exception as failure:
                answer = failure, None
            pipe.send(answer)
    finally:
        os._exit(1)


@contextmanager
def _holding_interrupts() -> Iterator[None]:
    """The hooks that run at a fork would swallow Ctrl-C."""
    held = threading.Event()
    try:
        with on_signal(held.set, signal.SIGINT):
            yield
    finally:
        if held.is_set():
            signal.raise_signal(signal.SIGINT)
