"""What the operator has to run when an action leaves no config."""

from dataclasses import replace

from runbook_lib.gate.reasons import Reason, reason
from runbook_lib.openclaw.agents import guess_config
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.reset import onboarding_commands

ONBOARDING = reason(
    "onboarding_needed",
    "No config will be left. Onboarding makes a new one, but forgets other agents and the search provider.",
    "Run the commands that `runbook status {id}` shows, then `runbook resume {id}`.",
)


def onboarding(install: Install) -> Reason:
    """Its detail is the commands. If the config is unusable, the copy that names the agents names the provider too."""
    config = guess_config(install.config, install.environ) if install.config.problem else install.config
    return ONBOARDING.about(detail=onboarding_commands(replace(install, config=config)))
