"""Repairs on an install that the real OpenClaw built. Unless a test asks for it, no Node starts."""

from contextlib import ExitStack

import pytest

from runbook_lib.incident.case import Case
from runbook_lib.incident.request import parse_request
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.stages import backup, diagnose, execute, plan
from runbook_lib.training.drills import approve_in_sandbox, inside

# It refuses a config with the key `nonsense` in the real one's words, accepts any other on trial, and says no more.
STAND_IN = r"""#!/bin/sh
case "$*" in
  --version*|*--version) echo 'OpenClaw VERSION' ;;
  *'config validate'*)
    if grep -qs nonsense "$OPENCLAW_CONFIG_PATH"; then
      printf '%s\n' '{"valid": false, "issues": [{"path": "gateway", "message": "Unrecognized key: \"nonsense\""}]}'
    elif [ "${OPENCLAW_STATE_DIR##*/}" = trial-state ]; then echo '{"valid": true}'; fi ;;
  *) exit 1 ;;
esac
"""


class Desk:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self.workspace = sandbox.workspaces["main"]
        self.program = sandbox.root / "stand-in"
        self.program.write_text(STAND_IN.replace("VERSION", sandbox.toolchain.version))
        self.program.chmod(0o755)

    def planned(self, **request):
        case = Case.open(parse_request(**{"openclaw": self.program, "profile": self.sandbox.profile, **request}))
        diagnose.name_the_layer(case, diagnose.copy_first(case))
        plan.make_plan(case)
        return case

    def blockers(self, **request):
        return {blocker.code: blocker.detail for blocker in self.planned(**request).read().planned.blockers}

    def approved(self, **request):
        case = self.planned(**request)
        assert not case.read().planned.blockers
        backup.back_up(case)
        approve_in_sandbox(self.sandbox, case)
        return case

    def repaired(self, **request):
        execute.act(case := self.approved(**request))
        assert case.read().executed.finished_at
        assert not case.read().executed.deviations
        return case


@pytest.fixture
def open_desk(make_sandbox):
    with ExitStack() as stack:

        def make(version=TESTED[0], agents=1):
            sandbox = make_sandbox(version, agents)
            stack.enter_context(inside(sandbox))
            return Desk(sandbox)

        yield make


@pytest.fixture
def desk(open_desk):
    return open_desk()


@pytest.fixture(params=TESTED)
def each_desk(open_desk, request):
    return open_desk(request.param)
