"""Shows long work: on the terminal that started us, or as a widget in a notebook."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Set for a kernel that the command started: its progress belongs on the command's terminal.
TERMINAL_VARIABLE = "RUNBOOK_PROGRESS_TO_TERMINAL"

Report = Callable[[int, int], None]


@contextmanager
def progress_bar(label: str) -> Iterator[Report]:
    """Yields `report(done, total)`. Until it is called, the bar only shows that work goes on."""
    if _in_kernel() and TERMINAL_VARIABLE not in os.environ:
        yield from _widget(label)
    elif sys.__stderr__ and sys.__stderr__.isatty():
        yield from _terminal(label)
    else:
        yield lambda done, total: None


def _in_kernel() -> bool:
    ipython = sys.modules.get("IPython")  # not imported, since that is slow
    return bool(ipython and hasattr(ipython.get_ipython(), "kernel"))


def _terminal(label: str) -> Iterator[Report]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    columns = ("  {task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    console = Console(file=sys.__stderr__, force_jupyter=False)
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, redirect_stderr=False) as bar:
        task = bar.add_task(label, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


def _widget(label: str) -> Iterator[Report]:
    from IPython.display import display
    from ipywidgets import FloatProgress

    bar = FloatProgress(min=0, max=1, description=label, style={"description_width": "initial"})
    shown = display(bar, display_id=True)

    def report(done: int, total: int) -> None:
        bar.value = done / total if total else 1

    try:
        yield report
    finally:
        # A saved notebook would otherwise show a broken widget here.
        shown.update({"text/plain": ""}, raw=True)
        bar.close()
