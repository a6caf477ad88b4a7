from contextlib import ExitStack

import pytest

from runbook_lib.openclaw.releases import TESTED
from tests.conftest import obtain_as_user
from tests.faults.rig import Rig


@pytest.fixture(scope="session")
def rigs(tmp_path_factory):
    """One rig for the stand-in and one for each real release, built when it is first asked for."""
    built = {}
    with ExitStack() as cleanup:

        def get(kind):
            if kind not in built:
                real, version = bool(kind), kind or TESTED[0]
                rig = Rig(obtain_as_user(version), tmp_path_factory.mktemp("faults"), real=real, agents=2 - real)
                cleanup.callback(rig.remove)
                rig.grow(400 if real else 4)
                rig.prepare_full_reset()
                built[kind] = rig
            return built[kind]

        yield get


@pytest.fixture
def rig(request, rigs):
    """An approved full reset. With the stand-in, unless the test is parametrised with a release."""
    rig = rigs(getattr(request, "param", None))
    rig.load("approved")
    rig.original = rig.tree()
    yield rig
    rig.stop()


@pytest.fixture
def after_reset(rig):
    """The same, once the reset has run."""
    assert rig.act() == ""
    return rig
