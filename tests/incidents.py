"""Incidents for tests of what does not depend on OpenClaw: records, approvals, messages.

The program here only repeats the real one's answers to read-only questions. It cannot reset.
"""

import os
from pathlib import Path

from runbook_lib.actions import operations_of
from runbook_lib.actions.operations import Job
from runbook_lib.incident.case import Case
from runbook_lib.incident.request import parse_request
from runbook_lib.stages import backup, diagnose, plan

READ_ONLY_OPENCLAW = """#!/bin/sh
case "$*" in
  --version) echo 'OpenClaw 2026.9.6 (eb377ac)' ;;
  'config validate'*) echo '{"valid": true}' ;;
  'reset --dry-run --scope full'*) printf '[dry-run] remove ~/.openclaw\\n[dry-run] remove ~/.openclaw/workspace\\n' ;;
  *) exit 1 ;;
esac
"""


def bare_install():
    state = Path(os.environ["HOME"], ".openclaw")
    (state / "workspace/memory").mkdir(parents=True)
    (state / "openclaw.json").write_text('{"gateway": {"mode": "local"}, "memory": {"search": {"provider": "none"}}}')
    (state / "workspace/MEMORY.md").write_text("- The shed is locked at dusk.\n")
    return state


def program(script=READ_ONLY_OPENCLAW):
    path = Path(os.environ["HOME"]).with_name("stand-in-openclaw")
    path.write_text(script)
    path.chmod(0o755)
    return path


def diagnosed(**request):
    openclaw = request.get("openclaw") or program()
    case = Case.open(parse_request(**{"layer": "state", "action": "full", **request, "openclaw": openclaw}))
    diagnose.name_the_layer(case, diagnose.copy_first(case))
    return case


def at_approval(**request):
    case = diagnosed(**request)
    plan.make_plan(case)
    backup.back_up(case)
    assert case.assess().state == "approval_required"
    return case


def job_of(case):
    return Job(case, case.read(), case.resolve())


def unmet(case):
    """The codes of the planned effects that the disk does not show."""
    return [why.code for operation in operations_of(case.read().plan) for why in operation.unmet(job_of(case))]
