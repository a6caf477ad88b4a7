"""Every drill, by name."""

from runbook_lib.drill.repair_scenarios import REPAIR_SCENARIOS
from runbook_lib.drill.reset_scenarios import RESET_SCENARIOS

SCENARIOS = {**RESET_SCENARIOS, **REPAIR_SCENARIOS}
DEFAULT = "full_reset"
