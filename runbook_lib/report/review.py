"""Trends over report folders from any number of machines."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import chdir
from datetime import datetime
from pathlib import Path

import pandas as pd

from runbook_lib.files import write_atomically
from runbook_lib.gate.vocabulary import Layer, State
from runbook_lib.incident.case import reports_root
from runbook_lib.incident.store import now, readable_records
from runbook_lib.openclaw.install import locate
from runbook_lib.places import notebook_folder
from runbook_lib.report import document as doc
from runbook_lib.report.document import Block, Cell, Document, Figure, Paragraph, Section
from runbook_lib.report.postmortem import STALE_REHEARSAL
from runbook_lib.report.trends import UNKNOWN, LeftOut, Trends, gather, table_of, trends_of
from runbook_lib.report.words import (
    LAYERS,
    STATES,
    Mark,
    Tone,
    Verbatim,
    View,
    count,
    duration,
    stack,
    state_in_words,
    upper_first,
)
from runbook_lib.text import moment

PAGE = "review.html"
CSV = "review.csv"
_FORMULA = r"(^|[;\t\r\n])([\s\"]*[=+\-@])"  # what a spreadsheet would run, also where it splits at semicolons


def usual_folder() -> Path:
    """Where this environment's incidents put their reports. Jupyter runs the shipped notebook one folder further in."""
    here = Path.cwd()
    with chdir(here.parent if here == notebook_folder().resolve() else here):
        return reports_root(locate(os.environ, os.environ.get("RUNBOOK_PROFILE"), None))


def _this_machines_folders() -> list[Path]:
    """An incident puts its report under the folder in which it was opened, which need not be this one."""
    usual, recorded = usual_folder(), (Path(record.reports_folder) for record in readable_records())
    return [folder for folder in (usual, *(one for one in recorded if one.parent != usual)) if folder.is_dir()]


class Review:
    """`incidents` is a DataFrame with one row each; `real` and `drills` are what it says about either kind."""

    def __init__(self, folders: Iterable[str | Path] | str | Path = ()) -> None:
        named = [folders] if isinstance(folders, str | Path) else folders
        roots = [Path(folder).expanduser() for folder in named if folder]
        rows, self.left_out = gather(roots or _this_machines_folders())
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
        return stack([doc.first_screen(self.document), self.section("Incidents")])

    def section(self, title: str) -> View:
        """One section of the page, for a notebook."""
        blocks = next((section.blocks for section in self.document.sections if section.title == title), None)
        return doc.as_view(blocks or [Paragraph("None.")])

    def write(self, folder: str | Path = "") -> tuple[Path, Path]:
        """The page and the CSV file."""
        target = Path(folder).expanduser().absolute() if folder else usual_folder()
        target.mkdir(parents=True, exist_ok=True)
        # The byte-order mark tells Excel that this is UTF-8.
        for name, data in (
            (PAGE, doc.as_html(self.document).encode()),
            (CSV, _csv(self.incidents).encode("utf-8-sig")),
        ):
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


MOST_ROWS = 15
MOST_BARS = 12


def review_document(shown: Trends, drills: Trends, left_out: Sequence[LeftOut], now: datetime) -> doc.Document:
    """`shown` is either the real incidents, or `drills` itself."""
    real = shown is not drills
    noun = "real incident" if real else "drill"
    cautions = []
    if not real:
        cautions.append("All of these are drills: throwaway installs whose model was scripted.")
    if left_out:
        cautions.append(f"{count(len(left_out), 'folder')} could not be counted. The page lists each at its end.")
    sections = list(_sections(shown, rehearsals=real)) if shown.incidents else []
    if real and drills.incidents:
        about = Paragraph("Drills run on throwaway installs with a scripted model. No figure above includes them.")
        sections.append(Section("Drills", [about, _figures(drills), doc.Charts(_breakdowns(drills)[::2])]))
    if left_out:
        rows = [(Verbatim(item.folder), Mark(item.problem.replace("_", " "), "warn"), item.why) for item in left_out]
        sections.append(Section("Folders left out", [doc.Table(("Folder", "Problem", "Why"), rows)]))
    months = list(shown.by_month)
    period = [" to ".join(dict.fromkeys((months[0], months[-1])))] if months else []
    apart = [f"{count(drills.incidents, 'drill')} shown apart"] if real and drills.incidents else []
    return doc.Document(
        kind="Review",
        title=f"{count(shown.incidents, noun)} on {count(shown.installs, 'install')}" if months else "No incidents",
        state=None,
        byline=" · ".join([*period, *apart]),
        cautions=cautions,
        opening=[_answers(shown, rehearsals=real), _figures(shown)] if months else [],
        sections=sections,
        footer=f"Written on {moment(now)}, from receipts that were each tested against their stated result. "
        "`review.csv` has a row for every incident. Installs appear as ids that say nothing of where they are.",
    )


def _answers(trends: Trends, *, rehearsals: bool) -> doc.Answers:
    unverified = len(trends.left_unverified)
    repeats = len(trends.repeat_offenders)
    stale = sum(map(_is_stale, trends.rehearsals))
    layer, times = next(iter(trends.by_layer.items()))
    answers = [
        doc.Answer("Commonest layer", Mark(_layer_in_words(layer), "plain"), f"{times:,} of {trends.incidents:,}."),
        doc.Answer(
            "Left unverified",
            _alarm(unverified, "bad"),
            "An action ran, and recovery is not proven." if unverified else "",
        ),
        doc.Answer(
            "Repeat offenders", _alarm(repeats, "warn"), "A layer failed again after it was mended." if repeats else ""
        ),
    ]
    if rehearsals:
        words = f"Installs with no restore rehearsal on record in the last {STALE_REHEARSAL.days} days."
        answers.append(doc.Answer("Not rehearsed", _alarm(stale, "warn"), words if stale else ""))
    return doc.Answers(answers)


def _alarm(amount: int, tone: Tone) -> Mark:
    return Mark(f"{amount:,}", tone) if amount else Mark("None", "good")


def _figures(trends: Trends) -> doc.Figures:
    median = trends.median_seconds_to_verified
    return doc.Figures(
        [
            Figure(f"{trends.verified:,} of {trends.incidents:,}", "ended verified"),
            *([] if median is None else [Figure(duration(median), "median time to verified")]),
            Figure(f"{trends.resets_avoided:,}", "resets avoided: a repair was enough, or nothing was broken"),
            Figure(f"{trends.resets_refused:,}", "resets refused as too wide, or blocked"),
            Figure(f"{trends.resets_run:,}", "resets run"),
            *([Figure(f"{trends.undone:,}", "undone afterwards")] if trends.undone else []),
        ]
    )


def _sections(trends: Trends, *, rehearsals: bool) -> Iterator[Section]:
    months = dict(list(trends.by_month.items())[-MOST_BARS:])
    title = "By month" if len(months) == len(trends.by_month) else f"By month, the last {MOST_BARS}"
    over_time = [doc.Charts([_chart(title, months)])] if len(months) > 1 else []
    charts = _breakdowns(trends)
    yield Section("Incidents", [doc.Charts(charts[:2]), doc.Charts(charts[2:]), *over_time])

    unverified = [
        (
            Verbatim(r["incident"]),
            Verbatim(r["install"]),
            f"`{r['action']}`",
            _why(State.MEMORY_UNVERIFIED, r["reason"]),
        )
        for r in trends.left_unverified
    ]
    about = "An action began, and was neither verified nor undone. `runbook status ID` gives the next step."
    yield Section("Left unverified", _listing(about, ("Incident", "Install", "Action", "Why"), unverified))

    gates = [
        (_why(State(r["state"]), r["reason"]), f"`{r['state']}`", f"{r['incidents']:,}") for r in trends.gates_closed
    ]
    about = "Incidents in which no action has run, by what holds them up."
    yield Section("Stopped before the action", _listing(about, ("Why", "State", "Incidents"), gates, (2,)))

    columns = ("median_seconds", "median_seconds_without_waits", "longest_seconds")
    times = [
        (f"`{r['action']}`", f"{r['incidents']:,}", *(duration(r[c]) for c in columns)) for r in trends.time_to_verified
    ]
    header = ("Action", "Verified", "Median", "Median without waits", "Longest")
    about = "From the opening of the incident to its last check."
    yield Section("Time to verified", _listing(about, header, times, (1, 2, 3, 4)))

    repeats = [
        (
            Verbatim(r["install"]),
            _layer_in_words(r["layer"]),
            f"{r['last_opened_at']:%Y-%m-%d}",
            f"{r['failures']:,}",
            f"{r['incidents']:,}",
        )
        for r in trends.repeat_offenders
    ]
    about = "The same layer of the same install failed again after it was mended. Tries at one fault count once."
    yield Section(
        "Repeat offenders", _listing(about, ("Install", "Layer", "Latest", "Failures", "Incidents"), repeats, (3, 4))
    )

    if rehearsals:
        ages = [(Verbatim(r["install"]), _age(r), f"{r['as_of']:%Y-%m-%d}") for r in trends.rehearsals]
        about = "As each install's latest incident recorded it. A rehearsal since then is not known here."
        yield Section("Restore rehearsals", _listing(about, ("Install", "Last rehearsal", "Known as of"), ages))


def _why(state: State, reason: str) -> str:
    return f"{state_in_words(state, reason).word} (`{reason}`)"


def _layer_in_words(layer: str) -> str:
    return upper_first(layer if layer == UNKNOWN else LAYERS.get(Layer(layer), "nothing broken"))


def _is_stale(rehearsal: Mapping[str, int | None]) -> bool:
    return rehearsal["age_days"] is None or rehearsal["age_days"] > STALE_REHEARSAL.days


def _age(rehearsal: Mapping[str, int | None]) -> Mark:
    days = rehearsal["age_days"]
    words = "none on record" if days is None else f"{count(days, 'day')} ago"
    return Mark(words, "warn" if _is_stale(rehearsal) else "good")


def _breakdowns(trends: Trends) -> list[doc.Chart]:
    marks = {STATES[State(state)]: amount for state, amount in trends.by_state.items()}
    states = _chart("By state", {mark.word: amount for mark, amount in marks.items()})
    tones: list[Tone] = ["plain" if mark.tone == "wait" else mark.tone for mark in marks]  # a bar that waits is hatched
    versions = list(trends.by_version.items())
    rest = {"others": sum(amount for _, amount in versions[MOST_BARS:])} if versions[MOST_BARS:] else {}
    return [
        _chart("By layer", {_layer_in_words(layer): amount for layer, amount in trends.by_layer.items()}),
        _chart("By action, run or proposed", trends.by_action),
        states._replace(bars=[bar._replace(tone=tone) for bar, tone in zip(states.bars, tones, strict=True)]),
        _chart("By OpenClaw version", dict(versions[:MOST_BARS]) | rest),
    ]


def _chart(title: str, counts: Mapping[str, int]) -> doc.Chart:
    most = max(counts.values())
    return doc.Chart(title, [doc.Bar(label, f"{amount:,}", amount / most) for label, amount in counts.items()])


def _listing(
    about: str, header: Sequence[str], rows: Sequence[Sequence[Cell]], numeric: Sequence[int] = ()
) -> list[Block]:
    if not rows:
        return [Paragraph("None.", quiet=True)]
    more = len(rows) - MOST_ROWS
    rest = [Paragraph(f"And {more:,} more: `runbook review --json` lists them all.", quiet=True)] if more > 0 else []
    return [Paragraph(about, quiet=True), doc.Table(header, rows[:MOST_ROWS], numeric), *rest]
