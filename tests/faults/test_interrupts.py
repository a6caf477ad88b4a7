"""Ctrl-C at the moments when a stock kernel would drop it or hang."""

import os
import signal

import pytest
from jupyter_core.utils import run_sync

from runbook_lib.runner.kernel import await_kernel, shared_kernel

pytestmark = pytest.mark.slow

INTERRUPT_WHILE_SENDING = """
import signal
session = get_ipython().kernel.session
def send(stream, kind, *args, send=session.send, **options):
    if (kind if isinstance(kind, str) else kind["msg_type"]) == {kind!r}:
        del session.send
        signal.raise_signal(signal.SIGINT)
    return send(stream, kind, *args, **options)
session.send = send
"""
LONG_WORK = "import time; time.sleep(20)"


@pytest.fixture
def kernel():
    with shared_kernel() as kernel:
        await_kernel(kernel)
        yield kernel


def error_of(kernel, cell):
    reply = run_sync(kernel.client.execute_interactive)(cell, timeout=60, output_hook=lambda _: None)
    return reply["content"].get("ename")


def test_ctrl_c_between_two_cells_stops_the_second(kernel):
    assert error_of(kernel, "pass") is None
    os.kill(kernel.manager.provisioner.pid, signal.SIGINT)
    assert error_of(kernel, LONG_WORK) == "KeyboardInterrupt"
    assert error_of(kernel, "import time; time.sleep(0.1)") is None


@pytest.mark.parametrize("kind", ["execute_reply", "execute_input"])
def test_ctrl_c_inside_the_kernels_messaging_loses_no_reply_and_stops_the_next_cell(kernel, kind):
    assert error_of(kernel, INTERRUPT_WHILE_SENDING.format(kind=kind)) is None
    assert error_of(kernel, LONG_WORK) == "KeyboardInterrupt"
