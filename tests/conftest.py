"""Fixtures shared by all tests, and the fence that keeps tests away from a developer's own install."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from runbook_lib.openclaw.container_engine import ENGINES
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.training.contained import in_container
from runbook_lib.training.sandbox import Sandbox
from runbook_lib.training.toolchain import cache_folder, obtain

CACHE = cache_folder()
USER_ENVIRONMENT = dict(os.environ)
REQUIRE_ALL = os.environ.get("RUNBOOK_REQUIRE_ALL") == "1"
BROWSERS = (
    "chromium",
    "chromium-browser",
    "google-chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)
NO_CHROMIUM = "Chromium is not installed"
MARKED_BY_FIXTURE = {"toolchain": "real", "make_sandbox": "real", "chromium": "browser"}

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


def away_from_real_installs(tmp_path_factory):
    """Has its own MonkeyPatch, so that a test's `monkeypatch.undo()` cannot take the fence down."""
    base = tmp_path_factory.mktemp("user")
    (base / "home").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("OPENCLAW_", "CLAWDBOT_", "RUNBOOK_", "XDG_")):
                patch.delenv(name)
        patch.setenv("HOME", str(base / "home"))
        patch.setenv("USERPROFILE", str(base / "home"))
        patch.setenv("RUNBOOK_HOME", str(base / "runbook"))
        patch.setenv("RUNBOOK_REPORTS", str(base / "reports"))
        patch.setenv("RUNBOOK_CACHE", str(CACHE))
        if shutil.which("openclaw"):
            # The developer's own CLI finds their gateway service whatever HOME is.
            (base / "openclaw").write_text("#!/bin/sh\necho 'Use the sandbox fixture.' >&2\nexit 127\n")
            (base / "openclaw").chmod(0o755)
            patch.setenv("PATH", str(base), prepend=os.pathsep)
        # An install with another machine's paths makes us ask the engines. These have no containers.
        (base / "engines").mkdir()
        for engine in ENGINES:
            (base / "engines" / engine).write_text("#!/bin/sh\n")
            (base / "engines" / engine).chmod(0o755)
        patch.setenv("PATH", str(base / "engines"), prepend=os.pathsep)
        yield


# Once for the session as well, as fixtures of a wider scope are set up before those of a test.
_session_fence = pytest.fixture(away_from_real_installs, scope="session", autouse=True, name="_session_fence")
_test_fence = pytest.fixture(away_from_real_installs, autouse=True, name="_test_fence")


def obtain_as_user(version):
    """npm's settings and Node's version managers live in the developer's real home."""
    with pytest.MonkeyPatch.context() as patch:
        for name, value in USER_ENVIRONMENT.items():
            patch.setenv(name, value)
        return obtain(version, print)


@pytest.fixture(scope="session", params=TESTED)
def toolchain(request):
    """Each tested release. For one: `@pytest.mark.parametrize("toolchain", [version], indirect=True)`."""
    return obtain_as_user(request.param)


@pytest.fixture
def make_sandbox(tmp_path_factory):
    """Makes entered sandboxes, and removes them after the test."""
    with ExitStack() as cleanup:

        def make(version=TESTED[0], agents=1):
            made = Sandbox.create(obtain_as_user(version), tmp_path_factory.mktemp("drill"), agents=agents)
            cleanup.callback(made.remove)
            return cleanup.enter_context(made)

        yield make


@pytest.fixture
def sandbox(toolchain, make_sandbox):
    return make_sandbox(toolchain.version, agents=2)


@pytest.fixture
def contain(make_sandbox):
    """Moves a sandbox into a real Podman container, which is not started. All of it is removed after the test."""
    if not (podman := shutil.which("podman", path=USER_ENVIRONMENT["PATH"])):
        pytest.skip("Podman is not installed")
    with ExitStack() as cleanup:
        yield lambda sandbox: cleanup.enter_context(in_container(sandbox, Path(podman)))


@pytest.fixture(scope="session")
def chromium():
    found = next(filter(None, map(shutil.which, BROWSERS)), None)
    return Path(found) if found else pytest.skip(NO_CHROMIUM)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture in MARKED_BY_FIXTURE.keys() & set(getattr(item, "fixturenames", ())):
            item.add_marker(MARKED_BY_FIXTURE[fixture])


def skipped(config):
    reporter = config.pluginmanager.get_plugin("terminalreporter")
    return reporter.stats.get("skipped", []) if reporter else []


def pytest_sessionfinish(session):
    if REQUIRE_ALL and skipped(session.config) and session.exitstatus == pytest.ExitCode.OK:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


def pytest_terminal_summary(terminalreporter, config):
    if left_out := [report.nodeid for report in skipped(config) if NO_CHROMIUM in str(report.longrepr)]:
        terminalreporter.line(
            f"Left out, as {NO_CHROMIUM}: {', '.join(left_out)}. To run them, install it: "
            "`sudo apt install chromium`, or on macOS `brew install --cask google-chrome`.",
            yellow=True,
        )
    if REQUIRE_ALL and (names := [report.nodeid for report in skipped(config)]):
        terminalreporter.line(f"FAILED: RUNBOOK_REQUIRE_ALL=1 allows no skips: {', '.join(names)}", red=True)
