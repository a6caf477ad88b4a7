"""Executes one stage with papermill on the shared kernel, and files a copy that is safe to share."""

import ast
import asyncio
import json
import threading
from typing import Any

import nbformat
import papermill
from jupyter_core.utils import run_sync
from nbclient.exceptions import DeadKernelError
from papermill.clientwrap import PapermillNotebookClient
from papermill.engines import Engine, papermill_engines

from runbook_lib.errors import GateClosed, RunbookError, UsageError, explain
from runbook_lib.files import write_atomically
from runbook_lib.incident.store import Store
from runbook_lib.places import notebook_folder
from runbook_lib.runner.kernel import START_SECONDS, Kernel, passing_on_interrupts

_ENGINE = "runbook"
_ERRORS = {kind.exit_code: kind for kind in (RunbookError, UsageError, GateClosed)}
_SHAREABLE = ("text/plain", "text/html")


class SharedKernelEngine(Engine):  # type: ignore[misc]
    @classmethod
    def execute_managed_notebook(
        cls, nb_man: Any, kernel_name: str, *, kernel: Kernel, seen: list[Any], interrupted: threading.Event, **_: Any
    ) -> None:
        def unless_interrupted(**_: Any) -> None:
            if interrupted.is_set():
                raise explain(KeyboardInterrupt())

        seen.append(nb_man.nb)  # papermill does not return a notebook whose cell raised
        client = PapermillNotebookClient(nb_man, km=kernel.manager, record_timing=False)
        client.kc = kernel.client
        client.on_cell_start = unless_interrupted
        client.execute()


def run_notebook(kernel: Kernel, stage: str, store: Store) -> None:
    """The id is the only parameter: papermill would save any other, and the record holds them all."""
    papermill_engines.register(_ENGINE, SharedKernelEngine)
    source = str(notebook_folder() / f"{stage}.ipynb").replace("{", "{{").replace("}", "}}")
    seen: list[Any] = []
    try:
        # No variable may carry over from one stage to the next.
        _evaluate(kernel, "get_ipython().reset(new_session=True)")
        with passing_on_interrupts(kernel) as interrupted:
            options = {"kernel": kernel, "seen": seen, "interrupted": interrupted, "progress_bar": False}
            papermill.execute_notebook(source, None, {"incident": store.id}, engine_name=_ENGINE, **options)
    except papermill.PapermillExecutionError:
        raise _last_error(kernel) from None
    except DeadKernelError:
        raise RunbookError(
            "kernel_died", "The notebook kernel died.", f"Run `runbook resume {store.id}`; it goes on from the record."
        ) from None
    finally:
        if seen:
            _file(seen[0], store, stage)
    if interrupted.is_set():
        raise explain(KeyboardInterrupt())
    # papermill takes an interrupted cell for the end of the notebook.
    if any(output.output_type == "error" for cell in seen[0].cells for output in cell.get("outputs", ())):
        raise _last_error(kernel)


def _evaluate(kernel: Kernel, expression: str) -> str:
    async def ask() -> Any:
        asked = asyncio.ensure_future(
            kernel.client.execute_interactive(
                "",
                silent=True,
                user_expressions={"value": expression},
                output_hook=lambda _: None,
                timeout=START_SECONDS,
            )
        )
        while not (await asyncio.wait([asked], timeout=0.5))[0]:
            if not await kernel.manager.is_alive():
                asked.cancel()
                raise DeadKernelError("The kernel died between two stages.")
        return asked.result()

    return str(run_sync(ask)()["content"]["user_expressions"]["value"]["data"]["text/plain"])


def _last_error(kernel: Kernel) -> RunbookError:
    text = _evaluate(kernel, "__import__('runbook_lib.notebook', fromlist=['_']).last_error()")
    exit_code, code, message, next_step, detail = json.loads(ast.literal_eval(text))
    return _ERRORS[exit_code](code, message, next_step, detail=detail)


def _file(notebook: Any, store: Store, stage: str) -> None:
    """Keep only what our own views drew: no paths in metadata, no widget state, no foreign warning or traceback."""
    ours = [kind.__name__ for kind in RunbookError.__subclasses__()] + [RunbookError.__name__]
    cells = [cell for cell in notebook.cells if "papermill-error-cell-tag" not in cell.metadata.get("tags", ())]
    for cell in cells:
        cell.metadata = {"tags": cell.metadata.get("tags", [])}
        if cell.cell_type != "code":
            continue
        cell.outputs = [output for output in cell.outputs if output.output_type != "stream"]
        for output in cell.outputs:
            if "data" in output:
                output.data = {kind: body for kind, body in output.data.items() if kind in _SHAREABLE}
            elif output.ename not in ours or len(output.traceback) > 1:
                output.evalue, output.traceback = "", [output.ename]
    metadata = {"kernelspec": notebook.metadata.kernelspec, "language_info": {"name": "python"}}
    clean = nbformat.from_dict({**notebook, "cells": cells, "metadata": metadata})
    store.reports.mkdir(parents=True, exist_ok=True)
    write_atomically(store.reports / f"{stage}.ipynb", nbformat.v4.writes(clean).encode(), mode=0o644, durable=False)
