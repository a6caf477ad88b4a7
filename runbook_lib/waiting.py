"""Waiting for other processes, and what a signal does meanwhile."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_PAUSE_SECONDS = 0.1


def wait_until(condition: Callable[[], object], seconds: float) -> bool:
    """Whether it came true in time."""
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() >= deadline:
            return False
        time.sleep(_PAUSE_SECONDS)
    return True


@contextmanager
def on_signal(work: Callable[[], object], *numbers: int) -> Iterator[None]:
    """Outside the main thread this does nothing, as signals never arrive there."""
    with ExitStack() as earlier:
        for number in numbers if threading.current_thread() is threading.main_thread() else ():
            earlier.callback(signal.signal, number, signal.signal(number, lambda *_: work()))
        yield
