import pytest

from runbook_lib.snapshot import create
from tests.snapshot.support import furnish


@pytest.fixture
def source(tmp_path):
    return furnish(tmp_path / "source")


@pytest.fixture
def backups(tmp_path):
    return tmp_path / "backups"


@pytest.fixture
def taken(source, backups):
    return create([source], backups, label="test")
