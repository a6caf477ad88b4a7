"""What the start page shows first: the install's health from its files alone, and the incidents left unfinished."""

import os
from datetime import datetime
from typing import NamedTuple

from runbook_lib.diagnosis import diagnose
from runbook_lib.errors import RunbookError
from runbook_lib.incident.assessment import assess, is_unfinished
from runbook_lib.incident.request import parse_request
from runbook_lib.incident.store import now, readable_records
from runbook_lib.openclaw.install import locate, require_install
from runbook_lib.report import briefing
from runbook_lib.report.briefing import Line
from runbook_lib.report.controls import Seen
from runbook_lib.report.widgets import LivePanel, fold, notice
from runbook_lib.report.words import Verbatim, count
from runbook_lib.text import moment, printable


class Overview(NamedTuple):
    at: datetime
    place: str
    agents: list[str]
    faults: list[Line]
    notices: list[Line]
    unfinished: list[Seen]  # those that have acted first, then the newest
    finished: list[Seen]  # those that have acted, newest first
    failure: RunbookError | None = None

    def html(self, panel: LivePanel) -> str:
        if self.failure:
            return panel.failure_html(self.failure)
        headline = "Something is wrong" if self.faults else "The files show no fault"
        examined = panel.words(Verbatim(f"Examined on {moment(self.at)}: {self.place} ({', '.join(self.agents)})"))
        unseen = Line("They cannot show a chat that has gone off track, or an untrue note.")
        parts = [
            panel.lines_html(self.faults or [unseen]),
            fold(f"{count(len(self.notices), 'thing')} worth knowing", panel.lines_html(self.notices)),
            f'<div style="opacity:0.75;font-size:0.9em">{examined}</div>',
        ]
        return notice(headline, "".join(parts), "bad" if self.faults else "good")


def survey() -> Overview:
    profile, at = parse_request().profile, now()
    place = str(locate(os.environ, profile).state)
    incidents = [Seen(record, assess(record, at)) for record in readable_records() if record.state_folder == place]
    unfinished = [seen for seen in reversed(incidents) if is_unfinished(*seen)]
    unfinished.sort(key=lambda seen: not seen.record.execution)
    finished = [seen for seen in reversed(incidents) if seen.record.execution and not is_unfinished(*seen)]
    try:
        install = require_install(os.environ, profile)
        findings = diagnose(install).findings
    except RunbookError as failure:  # half a reset leaves no install, and its incident must still be found
        return Overview(at, place, [], [], [], unfinished, finished, failure)
    names = briefing.roles_in(install)
    faults = briefing.lines((finding for finding in findings if finding.severity == "fault"), names)
    notices = briefing.lines((finding for finding in findings if finding.severity != "fault"), names)
    agents = [agent.id for agent in install.agents]
    return Overview(at, printable(place), agents, faults, notices, unfinished, finished)
