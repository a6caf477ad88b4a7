"""The kernel's side of Ctrl-C."""

import signal
import traceback
from types import FrameType

from ipykernel.ipkernel import IPythonKernel

_MESSAGING = ("ipykernel", "jupyter_client", "zmq")
_RETRY_SECONDS = 0.005


class StageKernel(IPythonKernel):
    """Holds Ctrl-C back until a cell's own code runs.

    The stock kernel ignores it between two cells, so the next one would run to its end. Inside its own
    messaging it raises it, and then never sends the reply that papermill waits for.
    """

    def pre_handler_hook(self) -> None:
        for number in (signal.SIGINT, signal.SIGALRM):
            signal.signal(number, _interrupt_cell)

    def post_handler_hook(self) -> None:
        """The handlers stay."""


def _interrupt_cell(_number: int, innermost: FrameType | None) -> None:
    for frame, _ in traceback.walk_stack(innermost):
        if frame.f_globals.get("__name__", "").startswith(_MESSAGING):
            break
        # IPython runs each statement of a cell as a module's code.
        if frame.f_code.co_name == "<module>" and frame.f_back and frame.f_back.f_code.co_name == "run_code":
            raise KeyboardInterrupt
    signal.setitimer(signal.ITIMER_REAL, _RETRY_SECONDS)
