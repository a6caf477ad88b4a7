"""How an incident went and where its time went, as the post-mortem and the review both read it."""

from datetime import UTC, datetime
from typing import NamedTuple

from runbook_lib.gate.vocabulary import STAGES, VERIFIED, State
from runbook_lib.incident.assessment import Assessment
from runbook_lib.incident.receipts import Receipts, TargetReceipt
from runbook_lib.report.document import Bar, Chart
from runbook_lib.report.words import Tone, duration

SHORTEST_WAIT = 2.0  # seconds; a shorter gap is only the next notebook loading
_AFTERWARDS = "Afterwards"  # a gap in which nobody was waiting: the checks had passed, or an undo comes next
_LONGEST_START = 30.0  # seconds before the first stage that are put down to starting a kernel
_WAIT_SHARE = 0.08  # the most that one wait is drawn as, against all the work


class Span(NamedTuple):
    label: str
    start: datetime
    seconds: float
    tone: Tone
    ended: bool = True


def spans_of(receipts: Receipts) -> list[Span]:
    """Stage runs and undos in order, with the waits between them. Writing the report is not part of the incident."""
    runs = [(s.started_at, s.finished_at, s.name, s.error) for s in receipts.timeline if s.name != STAGES[-1]]
    runs += [(undo.started_at, undo.finished_at, undo.direction, None) for undo in receipts.undos]
    approval, verification = receipts.approval, receipts.verification
    passed = verification and all(check.holds for check in verification.checks)
    spans: list[Span] = []
    clock, known = receipts.opened_at, True
    for start, end, name, error in sorted(runs, key=lambda run: run[0]):
        gap = (start - clock).total_seconds()
        if not spans and SHORTEST_WAIT <= gap <= _LONGEST_START:
            spans.append(Span("Starting", clock, gap, "plain"))
        elif gap >= SHORTEST_WAIT and (name not in STAGES or (verification and passed and verification.at <= clock)):
            spans.append(Span(_AFTERWARDS, clock, gap, "wait"))
        elif gap >= SHORTEST_WAIT:
            deciding = approval and clock <= approval.at <= start
            label = "Waiting for approval" if deciding else "Waiting" if known else "Interrupted, then waiting"
            spans.append(Span(label, clock, gap, "wait"))
        start = max(start, clock)
        clock, known = max(end or start, start), end is not None
        label = f"{name}, stopped: `{error}`" if error else name
        tone: Tone = "warn" if error in set(State) else "bad" if error or not end else "plain"
        spans.append(Span(label, start, (clock - start).total_seconds(), tone, known))
    return spans


def seconds_waiting(spans: list[Span]) -> float:
    return sum(span.seconds for span in spans if span.tone == "wait" and span.label != _AFTERWARDS)


def seconds_working(spans: list[Span]) -> float:
    return sum(span.seconds for span in spans if span.tone != "wait")


def chart_of(spans: list[Span]) -> Chart:
    """Work is drawn to scale. Waits are cut short, or a night's sleep would flatten everything else."""
    longest = _WAIT_SHARE * seconds_working(spans) or 1
    lengths = [min(span.seconds, longest) if span.tone == "wait" else span.seconds for span in spans]
    whole, start, bars = sum(lengths) or 1, 0.0, []
    clock = "%H:%M:%S" if len({span.start.astimezone(UTC).date() for span in spans}) == 1 else "%m-%d %H:%M"
    for span, length in zip(spans, lengths, strict=True):
        value = duration(span.seconds) if span.ended else "no end recorded"
        hint = span.start.astimezone(UTC).strftime(clock)
        bars.append(Bar(span.label, value, max(length / whole, 0.002), span.tone, min(start / whole, 0.998), hint))
        start += length
    return Chart("Stage by stage (UTC)", bars)


def fully_undone(receipts: Receipts) -> bool:
    return receipts.undone and receipts.undos[-1].finished_at is not None


def seconds_to_verified(receipts: Receipts, found: Assessment) -> float | None:
    verification = receipts.verification if found.state in VERIFIED else None
    return (verification.at - receipts.opened_at).total_seconds() if verification else None


def _is_removal(target: TargetReceipt) -> bool:
    return target.exists and not target.restored and target.effect in ("delete", "unlink")


def files_removed(receipts: Receipts) -> int | None:
    """None where nobody counted: only a reset does, and only once it has got that far."""
    if not (receipts.execution and receipts.plan):
        return 0
    counted = receipts.execution.removed_files
    gone = [target.role for target in receipts.plan.targets if _is_removal(target)]
    return sum(counted.get(role, 0) for role in gone) if counted or not gone else None
