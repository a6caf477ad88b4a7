import os
from unittest.mock import patch

import pytest
from click.testing import CliRunner

from runbook_lib.cli import app
from runbook_lib.diagnosis import diagnose
from runbook_lib.gate.choice import choose
from runbook_lib.openclaw.install import locate


def runbook(sandbox, *words):
    """The command, in this process."""
    with patch.dict(os.environ, sandbox.env, clear=True):
        return CliRunner().invoke(app, words, catch_exceptions=False)


@pytest.fixture
def install(sandbox):
    """The sandbox's install, read afresh at each call."""
    return lambda: locate(sandbox.env, sandbox.profile)


@pytest.fixture
def workspace(sandbox):
    return sandbox.workspaces["main"]


@pytest.fixture
def verdict(install):
    """The codes of all faults, the layer and the action."""

    def judge(**options):
        findings = diagnose(install(), **options).findings
        choice = choose(findings)
        return [f.code for f in findings if f.severity == "fault"], choice.layer, choice.action

    return judge


@pytest.fixture
def finding(install):
    """The one finding with a code."""

    def find(code, **options):
        findings = diagnose(install(), **options).findings
        matching = [f for f in findings if f.code == code]
        assert len(matching) == 1, findings
        return matching[0]

    return find
