import csv
import io
import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from runbook_lib.errors import UsageError
from runbook_lib.gate import evidence_files
from runbook_lib.gate.evidence_files import evidence_of, read_records
from runbook_lib.gate.rules import judge

CASES = Path(__file__).parents[1] / "cases"
CLEAN = "case,layer,action,dry_run_completed,approved\nété,state,full,true,false\n"
RECORD = {"case": "été", "layer": "state", "action": "full", "dry_run_completed": True, "approved": False}


def read(content, suffix=""):
    return read_records(io.BytesIO(content if isinstance(content, bytes) else content.encode()), suffix)


def as_csv(records):
    text = io.StringIO()
    writer = csv.DictWriter(text, list(records[0]))
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue()


def classify(*args, stdin=""):
    command = [sys.executable, "-c", "from runbook_lib.cli import main; main()", "classify", *map(str, args)]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8")


@pytest.mark.parametrize("write", [json.dumps, yaml.safe_dump, as_csv])
@pytest.mark.parametrize("name", ["canonical.json", "further.json"])
def test_the_cases_reach_their_states_in_each_format(name, write):
    cases = json.loads((CASES / name).read_bytes())
    assert [judge(evidence_of(r)).state for r in read(write(cases))] == [case["expected"] for case in cases]


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("true,false", "TRUE,"),
        CLEAN.replace("true,false", " Yes ,0"),
        CLEAN.replace("state,full", "State,FULL "),
        CLEAN.replace("layer,action,dry_run_completed", "LAYER, Action ,Dry Run Completed"),
        "Incidents, by layer\n\n" + CLEAN,
        "Action\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        json.dumps(RECORD),
        json.dumps([RECORD | {"dry_run_completed": 1, "approved": "false"}]).encode("utf-8-sig"),
        "# A note\ncase: été\nLayer: state\naction: full\ndry-run-completed: yes\napproved:\n---\n",
        "- <<: {layer: state, action: full, approved: true}\n  case: été\n  approved: no\n  dryRunCompleted: 1",
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(saved):
    assert read(saved) == [RECORD]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("layer,approved\nstate,true\n\nstate,maybe", ["Row 4", "approved", "'maybe'"]),
        ('[{"approved": true}, {"approved": 2}]', ["Record 2", "approved"]),
        ('{"approved": [true]}', ["Record 1", "neither"]),
        ("Title\nlayer,aproved\nstate,true", ["Row 2", "almost approved", "aproved"]),
        ("layer,approved,approved.1\nstate,true,false", ["Row 1", "almost approved"]),
        ("layer,!approved\nstate,true", ["almost approved"]),
        ("lyaer,action\nstate,full", ["almost layer"]),
        ("layer,approved,Approved\nstate,false,true", ["Row 1", "twice"]),
        ("layer,note,note\nstate,a,b", ["Row 1", "twice"]),
        ('[{"layer": "{"},\n{"approved": false, "approved": true}]', ["twice", "'approved'"]),
        ("approved: false\napproved: true", ["Line 2", "twice"]),
        ("layer,approved\nstate", ["Row 2", "1 cells"]),
        ("note,approved,executed\na,1,false,", ["Row 2", "4 cells"]),
        ('layer,note\nstate,"open\nindex,x', ["Row 2", "CSV"]),
        ("state,full\nlayer,action\nindex,reindex", ["Row 1", "above the header"]),
        ("name,colour\na,b", ["no evidence columns"]),
        ('{"evidence": {"layer": "state"}}', ["no evidence columns"]),
        ('[{"layer": "state"}, 3]', ["Record 2"]),
        ('{"layer": "state",\n', ["line 2", "JSON"]),
        ('{"approved": NaN}', ["Record 1", "neither", "NaN"]),
        ("layer: state\naction: [", ["YAML", "line"]),
        ("layer: state\nnote: \x07", ["#x0007", "YAML"]),
        ("layer: !!python/name:os.system", ["Tags"]),
        ("layer: &a [*a]", ["alias"]),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)), ["size limit"]),
        ("[" * 500_000, ["nested too deeply"]),
        (CLEAN.encode("cp1252"), ["0xe9", "UTF-8"]),
        (" \n", ["empty"]),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_what_is_ambiguous_is_refused_with_its_place_and_cause(content, words):
    with pytest.raises(UsageError) as raised:
        read(content)
    assert [word for word in words if word not in f"{raised.value.message} {raised.value.detail}"] == []


@pytest.mark.parametrize("layer", ["disk", "None", 3, ["state"], "", None])
def test_an_unknown_layer_is_uncertain(layer):
    assert judge(evidence_of(read(json.dumps({"layer": layer}))[0])).state == "uncertain"


def test_other_yaml_values_keep_their_spelling():
    own = read("layer: none\nid: 007\nversion: 1.10\ncountry: no\nday: 2026-03-02\nn: 12\napproved_by: x")[0]
    assert list(own.values()) == ["none", "007", "1.10", "no", "2026-03-02", 12, "x"]


def test_numbers_that_json_cannot_hold_pass_through_as_text():
    assert read('{"layer": "none", "a": NaN, "b": 1e999, "c": 0.5}') == [
        {"layer": "none", "a": "NaN", "b": "1e999", "c": 0.5}
    ]


@given(st.text())
def test_any_text_in_another_column_passes_through(note):
    for write in (json.dumps, yaml.safe_dump, as_csv):
        assert read(write([{"layer": "index", "note": note}])) == [{"layer": "index", "note": note}]


@given(st.text(' \n\r,;"[]{}:-&*<!#?1a'), st.sampled_from([".json", ".yaml", ".csv"]))
def test_a_mangled_file_is_refused_or_read_but_never_approved(noise, suffix):
    start = {".json": '{"layer": ', ".yaml": "layer: ", ".csv": "layer,note\n"}[suffix]
    try:
        assert not any(evidence_of(record).approved for record in read(start + noise, suffix))
    except UsageError as error:
        assert error.code == "bad_evidence"


@pytest.mark.parametrize(("limit", "words"), [("MAX_BYTES", "larger than"), ("MAX_RECORDS", "more than")])
def test_input_past_a_limit_is_refused(monkeypatch, limit, words):
    monkeypatch.setattr(evidence_files, limit, 20)
    with pytest.raises(UsageError, match=words):
        read("layer\n" + "index\n" * 21)


def test_the_command_adds_a_verdict_loses_no_column_and_accepts_its_own_output():
    first = classify("-", "--json", stdin="layer,state\nnone,Ohio\n")
    (record,) = json.loads(first.stdout)
    assert (first.returncode, record["state"], record["input_state"]) == (0, "no_incident", "Ohio")
    assert record["reasons"] == ["nothing_is_broken"]
    assert json.loads(classify("-", "--json", stdin=first.stdout).stdout) == [record]


def test_the_table_has_one_line_for_each_record_and_no_terminal_escapes():
    done = classify("-", stdin=json.dumps([{"note": "a\n\x1b[2J", "layer": "index", "action": "full"}]))
    header, line = done.stdout.splitlines()
    assert line.index("over_scoped") == header.index("state")
    assert "\x1b" not in line


def test_bad_input_exits_with_2(tmp_path):
    missing = classify(tmp_path / "absent.csv", "--json")
    assert (missing.returncode, json.loads(missing.stdout)["error"]["code"]) == (2, "unreadable_file")
