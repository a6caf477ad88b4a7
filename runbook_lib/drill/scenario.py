"""What a drill is made of: some damage, what the operator asks for, and where the gate should end."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any

from runbook_lib.drill.sandbox import Sandbox
from runbook_lib.rules.vocabulary import State


@dataclass(frozen=True)
class Scenario:
    story: str
    expected: State
    # It may return further parts of the request, such as the path of a file that it has made.
    damage: Callable[[Sandbox], Mapping[str, Any] | None] = lambda sandbox: None
    request: Mapping[str, Any] = field(default_factory=dict)
    last_stage: str = "06_verify"
    approves: bool = True
    jumps_to_execute: bool = False  # an impatient operator opens 05_execute, whatever the gate says
    # What runs from before the damage to the end, such as a gateway.
    surroundings: Callable[[Sandbox], AbstractContextManager[object]] = nullcontext
