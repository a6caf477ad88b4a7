"""Each stage's evidence as a pandas table."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from runbook_lib.incident.receipts import Receipts
from runbook_lib.report import rows
from runbook_lib.report.words import View, inline


@dataclass(frozen=True, repr=False)
class Table(View):
    """Shown in full and aligned left, where a bare DataFrame would cut long sentences short."""

    frame: pd.DataFrame


def table(records: list[rows.Row], if_empty: str = "Nothing to show.") -> Table:
    frame = pd.DataFrame(records)
    if frame.empty:
        return Table(f"<p>{inline(if_empty)}</p>", if_empty, frame)
    cells = pd.DataFrame([{name: inline(text) for name, text in record.items()} for record in records])
    markup = cells.to_html(index=False, border=0, escape=False, na_rep="")
    for cell in ("td", "th"):
        markup = markup.replace(f"<{cell}>", f'<{cell} style="text-align:left;vertical-align:top">')
    return Table(markup, frame.to_string(index=False), frame)


def _of(source: Callable[[Receipts], list[rows.Row]], if_empty: str) -> Callable[[Receipts], Table]:
    return lambda receipts: table(source(receipts), if_empty)


findings = _of(rows.findings, "The files show nothing wrong.")
targets = _of(rows.targets, "The plan has no targets.")
consequences = _of(rows.consequences, "There is no plan yet.")
official_preview = _of(rows.official_preview, "OpenClaw's backup is previewed only for a reset that has targets.")
checklist = _of(rows.checklist, "")
coverage = _of(rows.coverage, "No files are covered.")
decision = _of(rows.decision, "Nobody has decided yet.")
journal = _of(rows.journal, "No step has run.")
removals = _of(rows.removals, "Only a reset removes files.")
checks = _of(rows.checks, "No check has run.")
