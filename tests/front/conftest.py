import pytest

from runbook_lib.notebook import LAB_FOLDER_VARIABLE
from tests.incidents import bare_install, program


@pytest.fixture
def state(monkeypatch, tmp_path):
    """A bare install with the stand-in CLI, seen as the kernel of a start page sees it."""
    monkeypatch.setenv("RUNBOOK_OPENCLAW", str(program()))
    monkeypatch.setenv(LAB_FOLDER_VARIABLE, str(tmp_path))
    monkeypatch.chdir(tmp_path)
    return bare_install()
