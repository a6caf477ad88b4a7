"""The one question that files cannot answer: whether the embedding provider takes its key. For incidents only."""

import re

from runbook_lib.diagnosis.evidence import found
from runbook_lib.gate.reasons import Finding
from runbook_lib.openclaw.indexing import embedding_errors
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.search import lacks_key, search_of

_REFUSAL = re.compile(r"(?<![\w.:])40[13]\b|unauthori[sz]ed|api[ _]?key", re.IGNORECASE)


def provider_findings(install: Install) -> list[Finding]:
    """Have OpenClaw embed one word for each agent that has a provider and a key; for no other is it started.

    It may write to the databases, so the opening snapshot comes first.
    """
    findings = []
    for agent in install.agents:
        search = search_of(install, agent)
        if not search.enabled or search.provider == "none" or lacks_key(install, agent, search):
            continue
        for error in embedding_errors(install, agent.id):
            code = "search_key_rejected" if _REFUSAL.search(error) else "search_provider_silent"
            findings.append(found(code, agent.role, [error], agent=agent, paths=[install.config.path]))
    return findings
