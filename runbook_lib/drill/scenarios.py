"""Every drill, by name."""

from runbook_lib.drill.reset_scenarios import RESET_SCENARIOS

SCENARIOS = {**RESET_SCENARIOS}
DEFAULT = "full_reset"
