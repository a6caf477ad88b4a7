import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runbook_lib.errors import UsageError
from runbook_lib.gate.needle import Needle


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("blue heron", "a BLUE\n  Heron."),
        ("blue heron", "**blue** `heron`"),
        ("code: 4821", "**code**: 4821"),
        ("Anna", json.dumps("Hello\nAnna")),
        ("Żółć gęślą", json.dumps(json.dumps("żÓŁĆ\ngęślą"))),
        ("café noir", unicodedata.normalize("NFD", "CAFÉ noir")),
        ("山田", json.dumps("私は山田です")),
        ('say "hi" \\ now', json.dumps(json.dumps('say "hi" \\ now'))),
        ("p@ss.w*rd(1", "is p@ss.w*rd(1)"),
        ("4821", '{"text":"my pin is 4821, or so"}'),
        ("quokkazephyr", "myquokkazephyr2"),
    ],
)
def test_a_phrase_is_found_however_it_is_stored(phrase, text):
    assert Needle(phrase).is_in(text.encode())


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("Anna", "Hannah and Annabel"),
        ("Nate", json.dumps("we\nate")),
        ("4821", '{"time":1748210000,"tokens":4821,"vector":[0.4821,-0.4821]}'),
        ("4821", '{"id":"733535ed-38ae-4821-afcc-5eed8e1c6bfb"}'),
        ("a.c.e", "abcde"),
    ],
)
def test_chance_is_no_match(phrase, text):
    assert not Needle(phrase).is_in(text.encode())


@given(
    st.text('aZ9é山😀 "\\/.-', max_size=12),
    st.text('xy \n"\\é', max_size=8),
    st.integers(1, 3),
    st.booleans(),
)
def test_blotted_json_keeps_its_length_and_its_shape_at_any_depth(middle, around, depth, escaped):
    phrase = f"quokka{middle}zephyr"
    text = f"{around} {phrase} {around}"
    for _ in range(depth):
        text = json.dumps({"text": text}, ensure_ascii=escaped)
    blotted = Needle(phrase).blotted(text.encode())
    assert len(blotted) == len(text.encode())
    for _ in range(depth):
        blotted = json.loads(blotted)["text"]
    assert blotted.replace("#", "") == f"{around}  {around}"


def test_the_start_of_a_key_takes_all_of_it():
    needle = Needle("sk-live-4f9a")
    assert needle.looks_secret
    assert needle.cut_from_note(b"Use sk-live-4f9aQ7x_81 here.\n") == b"Use [forgotten] here.\n"
    assert not Needle("my sister is ill").looks_secret


def test_a_line_goes_only_if_it_said_nothing_else():
    note = b"# Notes\r\n- **Blue heron.**\r\n- A blue heron nests here.\r\n-\r\n1. blue heron"
    assert Needle("blue heron").cut_from_note(note) == b"# Notes\r\n- A [forgotten] nests here.\r\n-\r\n"


@pytest.mark.parametrize("phrase", ["", "  ", "ab", "###", "x" * 1001, "abc\0def", "abc\udcff", "Forgotten"])
def test_a_phrase_that_cannot_be_forgotten_is_refused(phrase):
    with pytest.raises(UsageError):
        Needle(phrase)
