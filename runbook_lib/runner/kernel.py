"""One kernel for all stages: starting one costs more than most stages do."""

import os
import signal
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

from jupyter_client.asynchronous.client import AsyncKernelClient
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from jupyter_core.utils import run_sync

from runbook_lib.errors import RunbookError
from runbook_lib.places import socket_folder
from runbook_lib.progress import TERMINAL_VARIABLE
from runbook_lib.waiting import on_signal

START_SECONDS = 120
_OPTIONS = (
    "--IPKernelApp.kernel_class=runbook_lib.notebook.StageKernel",
    "--HistoryManager.enabled=False",
    "--IPKernelApp.capture_fd_output=False",  # progress bars go straight to our terminal
    "--InteractiveShellApp.ignore_cwd=True",  # the operator's folder may hold a `pandas.py`
    "--log-level=ERROR",
)


class Kernel(NamedTuple):
    manager: AsyncKernelManager
    client: AsyncKernelClient


@contextmanager
def shared_kernel() -> Iterator[Kernel]:
    """Our own interpreter, in our working directory, reached through sockets in a private folder."""
    with socket_folder() as folder:
        manager = AsyncKernelManager(
            transport="ipc",
            ip=f"{folder}/socket",
            connection_file=f"{folder}/kernel.json",
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
        )
        environ = {**os.environ, TERMINAL_VARIABLE: "1", "PYTHONSAFEPATH": "1", "IPYTHONDIR": folder}
        run_sync(manager.start_kernel)(env=environ, extra_arguments=list(_OPTIONS), stdout=subprocess.DEVNULL)
        client = manager.client()
        try:
            client.start_channels(hb=False)
            client.allow_stdin = False
            yield Kernel(manager, client)
        finally:
            client.stop_channels()
            run_sync(manager.shutdown_kernel)(now=True)


def await_kernel(kernel: Kernel) -> None:
    """Until its output channel is subscribed to, the answer to a first request can be lost."""
    try:
        run_sync(kernel.client.wait_for_ready)(timeout=START_SECONDS)
    except RuntimeError as failure:
        raise RunbookError(
            "kernel_died", "The notebook kernel did not start.", "Try again with `runbook resume`.", detail=str(failure)
        ) from None


@contextmanager
def passing_on_interrupts(kernel: Kernel) -> Iterator[threading.Event]:
    """Ctrl-C goes to the stage, which can then restart the gateway and remove its canary. A second one ends us.

    Yields an event that is set by the first.
    """
    interrupted = threading.Event()

    def interrupt() -> None:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        interrupted.set()
        with suppress(ProcessLookupError):
            os.killpg(getattr(kernel.manager.provisioner, "pgid"), signal.SIGINT)  # noqa: B009

    with on_signal(interrupt, signal.SIGINT, signal.SIGTERM):
        yield interrupted
