import pytest

from runbook_lib.gate.phrase import Phrase


@pytest.mark.parametrize(
    ("phrase", "text", "held"),
    [
        ("port 80", "Grafana is on port 8080", False),
        ("port 80", "The site is on port 80.", True),
        ("dose is 15", "the dose is 15.5 mg", False),
        ("dose is 15", "the dose is 15mg", True),
        ("cat", "one category", False),
        ("on Thursday", "It comes **on\nThursdays**", True),
        ("東京", "来週は東京都へ", True),
    ],
)
def test_a_phrase_is_found_as_whole_words(phrase, text, held):
    assert Phrase(phrase).is_in(text) is held
