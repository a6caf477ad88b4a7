import pytest

from runbook_lib.gate.choice import choose
from runbook_lib.gate.findings import FINDINGS
from runbook_lib.gate.vocabulary import Layer

CASES = [
    ([], {}, ("none", None, "observed")),
    (["index_lagging", "search_without_key"], {}, ("none", None, "observed")),
    (["config_invalid", "shared_database_damaged"], {}, ("state", "repair_database", "observed")),
    (["index_stale", "note_overwritten"], {}, ("workspace", "repair_memory", "observed")),
    (["index_model_changed", "search_key_missing"], {}, ("config", "repair_config", "observed")),
    (["index_stale", "memory_over_allowance"], {}, ("index", "reindex", "observed")),
    (["memory_over_allowance"], {}, ("workspace", "split_memory", "observed")),
    (["database_unknown"], {}, (None, None, "observed")),
    (["database_unknown"], {"symptom": "search_miss"}, (None, None, "observed")),
    (["fact_never_saved"], {"symptom": "search_miss"}, ("none", None, "observed")),
    (["wrong_fact_absent"], {"symptom": "search_miss"}, ("index", "reindex", "asserted")),
    (["note_gone"], {"symptom": "search_miss"}, ("workspace", "repair_memory", "observed")),
    (["index_stale"], {"symptom": "drifted"}, ("session", "new_session", "asserted")),
    ([], {"symptom": "wont_start"}, (None, None, "asserted")),
    ([], {"layer": Layer.STATE, "action": "full"}, ("state", "full", "asserted")),
    ([], {"symptom": "drifted", "layer": Layer.STATE, "action": "full"}, (None, "full", "asserted")),
]


@pytest.mark.parametrize(("codes", "given", "expected"), CASES)
def test_the_choice_is_the_same_in_any_order_of_findings(codes, given, expected):
    findings = [FINDINGS[code] for code in codes]
    assert choose(findings, **given)[:3] == choose(findings[::-1], **given)[:3] == expected


@pytest.mark.parametrize("code", ["database_unknown", "memory_file_skipped"])
def test_a_fault_without_a_remedy_passes_on_its_own_next_step(code):
    assert [doubt.next for doubt in choose([FINDINGS[code]]).doubts] == [FINDINGS[code].next]
