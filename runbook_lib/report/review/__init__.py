"""Trends over report folders from any number of machines."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from runbook_lib.files import write_atomically
from runbook_lib.incident.case import reports_root
from runbook_lib.incident.store import now
from runbook_lib.openclaw.install import locate
from runbook_lib.report.markup import View
from runbook_lib.report.postmortem.document import Document
from runbook_lib.report.postmortem.render import as_html, as_view
from runbook_lib.report.review.gather import gather
from runbook_lib.report.review.page import review_document
from runbook_lib.report.review.trends import Trends, table_of, trends_of
from runbook_lib.report.words import count, duration

PAGE = "review.html"
CSV = "review.csv"
_FORMULA = r"(^|[;\t\r\n])([\s\"]*[=+\-@])"  # what a spreadsheet would run, also where it splits at semicolons


def usual_folder() -> Path:
    """Where this environment's incidents put their reports."""
    return reports_root(locate(os.environ, os.environ.get("RUNBOOK_PROFILE"), None))


class Review:
    """`incidents` is a DataFrame with one row each; `real` and `drills` are what it says about either kind."""

    def __init__(self, folders: Iterable[str | Path] | str | Path = ()) -> None:
        named = [folders] if isinstance(folders, str | Path) else folders
        roots = [Path(folder).expanduser() for folder in named if folder]
        if not roots and usual_folder().is_dir():
            roots = [usual_folder()]
        rows, self.left_out = gather(roots)
        self.at = now()
        self.incidents = table_of(rows)
        self.real = trends_of(self.incidents[~self.incidents.drill], self.at)
        self.drills = trends_of(self.incidents[self.incidents.drill], self.at)

    @property
    def trends(self) -> Trends:
        """Those of real incidents, or of the drills if there is nothing else."""
        return self.drills if self.drills.incidents and not self.real.incidents else self.real

    @property
    def document(self) -> Document:
        return review_document(self.trends, self.drills, self.left_out, self.at)

    def glance(self) -> View:
        """The page's first screen and its charts, for a notebook."""
        document = self.document
        charts = [block for section in document.sections[:1] for block in section.blocks]
        return as_view(document._replace(opening=[*document.opening, *charts]))

    def write(self, folder: str | Path = "") -> tuple[Path, Path]:
        """The page and the CSV file."""
        target = Path(folder).expanduser().absolute() if folder else usual_folder()
        target.mkdir(parents=True, exist_ok=True)
        # The byte-order mark tells Excel that this is UTF-8.
        for name, data in ((PAGE, as_html(self.document).encode()), (CSV, _csv(self.incidents).encode("utf-8-sig"))):
            write_atomically(target / name, data, mode=0o644, durable=False)
        return target / PAGE, target / CSV

    def as_data(self) -> dict[str, object]:
        left_out = [item._asdict() for item in self.left_out]
        return {"real": self.real._asdict(), "drills": self.drills._asdict(), "left_out": left_out}

    def __str__(self) -> str:
        lines = [*_summary(self.real, "real incident"), *_summary(self.drills, "drill")] or ["No incidents were found."]
        return "\n".join(lines + [f"Left out ({item.problem}): {item.folder}: {item.why}" for item in self.left_out])


def _summary(trends: Trends, noun: str) -> Iterator[str]:
    if not trends.incidents:
        return
    median = trends.median_seconds_to_verified
    yield f"{count(trends.incidents, noun)} on {count(trends.installs, 'install')}"
    yield f"  Verified  {trends.verified:,}" + ("" if median is None else f", in a median of {duration(median)}")
    yield f"  Resets    {trends.resets_avoided:,} avoided, {trends.resets_refused:,} refused, {trends.resets_run:,} run"
    for name, counts in (("Layers", trends.by_layer), ("States", trends.by_state)):
        yield f"  {name}    " + ", ".join(f"{key} {amount:,}" for key, amount in counts.items())
    repeats = count(len(trends.repeat_offenders), "repeat offender")
    yield f"  Concerns  {len(trends.left_unverified):,} left unverified, {trends.undone:,} undone, {repeats}"


def _csv(table: pd.DataFrame) -> str:
    # A spreadsheet would take an id such as 12e45678 for a number, and lose its digits.
    table = table.assign(install="install-" + table.install)
    text = table.select_dtypes(exclude=["number", "bool", "datetimetz"])
    safe = table.assign(**{name: text[name].str.replace(_FORMULA, r"\1'\2", regex=True) for name in text.columns})
    return safe.to_csv(index=False, date_format="%Y-%m-%d %H:%M:%S", float_format="%.1f", lineterminator="\r\n")
