"""The digest that an approval is bound to. Sizes, logs and sidecars are not part of it; they change all the time."""

import hashlib
import json
import os

from runbook_lib.files import is_readable, sha256_of
from runbook_lib.incident.record import Plan, Record
from runbook_lib.openclaw.install import Install


def config_digest(install: Install) -> str:
    files = [install.config.path, *install.config.includes, install.state / ".env"]
    return _digest([sha256_of(path) if is_readable(path) else None for path in files])


def plan_digest(record: Record, install: Install, plan: Plan) -> str:
    request, diagnosis = record.request, record.diagnosis
    return _digest(
        {
            "incident": record.incident,
            "install": [os.path.realpath(install.state), str(install.config.path), config_digest(install)],
            "action": diagnosis and diagnosis.action,
            "targets": [(target.path, target.effect, target.restored) for target in plan.targets],
            "keep": plan.keep,
            "choices": plan.choices,
            "verification": [request.canary, request.outcome_check, request.fact, request.wrong_fact],
        }
    )


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()
