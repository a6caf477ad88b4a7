"""Refreshes the stored outputs of the lessons and the canonical cases: `python -m tools.record_lessons`."""

from pathlib import Path

import nbformat
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

from runbook_lib.places import notebook_folder


def store_outputs(path: Path) -> None:
    notebook = nbformat.read(path, as_version=4)
    metadata = notebook.metadata.copy()  # running adds the version of this machine's Python
    ours = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
    NotebookClient(notebook, km=ours, record_timing=False, store_widget_state=False).execute(cleanup_kc=True)
    notebook.metadata = metadata
    nbformat.write(notebook, path)


if __name__ == "__main__":
    store_outputs(notebook_folder() / "canonical_cases.ipynb")
