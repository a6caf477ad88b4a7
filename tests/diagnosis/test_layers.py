from datetime import UTC, datetime

import pytest

from runbook_lib.gate.choice import choose
from runbook_lib.gate.findings import FINDINGS
from runbook_lib.incident.receipts import DiagnosisReceipt, SnapshotReceipt
from runbook_lib.report.card import layer_picture


def picture(codes, symptom=None):
    findings = tuple(FINDINGS[code] for code in codes)
    diagnosis = DiagnosisReceipt(
        version="2026.9.6",
        version_tested=True,
        agents=1,
        gateway_running=False,
        config_accepted=True,
        opening_snapshot=SnapshotReceipt(taken_at=datetime.now(UTC), files=1, bytes=1),
        findings=findings,
        symptom=symptom,
        **choose(findings, symptom=symptom)._asdict(),
    )
    return layer_picture(diagnosis)


@pytest.mark.parametrize(
    ("codes", "symptom", "marked"),
    [
        (["index_stale", "note_gone"], None, [["workspace", "here"]]),
        ([], "drifted", [["session", "word"]]),
        ([], None, []),
        (["database_unknown"], None, []),
    ],
)
def test_only_the_first_failing_layer_is_marked(codes, symptom, marked):
    shown = picture(codes, symptom)
    lines = [line.split() for line in repr(shown).splitlines() if line.startswith(">")]
    assert [[words[1], words[-1]] for words in lines] == marked
    assert shown._repr_html_().count("&#9664;") == len(marked)


def test_a_layer_that_could_not_be_examined_is_not_shown_as_sound():
    assert "index       not settled" in repr(picture(["config_missing"]))
