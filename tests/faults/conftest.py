from contextlib import ExitStack

import pytest

from runbook_lib.openclaw.releases import TESTED
from runbook_lib.snapshot.workers import MANY_NAMES
from tests.conftest import obtain_as_user
from tests.faults.rig import Rig


@pytest.fixture(scope="session")
def rigs(tmp_path_factory):
    """One rig for each release, built when it is first asked for."""
    built = {}
    with ExitStack() as cleanup:

        def get(version):
            if version not in built:
                built[version] = Rig(obtain_as_user(version), tmp_path_factory.mktemp("faults"), files=MANY_NAMES)
                cleanup.callback(built[version].remove)
            return built[version]

        yield get


@pytest.fixture
def rig(request, rigs):
    """An approved full reset. On the newest release, unless the test is parametrised with another."""
    rig = rigs(getattr(request, "param", TESTED[0]))
    rig.load("approved")
    yield rig
    rig.stop()


@pytest.fixture
def after_reset(rig):
    """The same, once the reset has run."""
    if (rig.root / "reset").exists():
        rig.load("reset")
    else:
        assert rig.act() == ""
        rig.save("reset")
    return rig
