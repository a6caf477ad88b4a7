"""The oracle is a CommonMark parser, which the product's own reading of a note does not use."""

import random
from collections import Counter

import pytest
from markdown_it import MarkdownIt

from runbook_lib.actions.merging import lost_lines, merged, rebased, without
from runbook_lib.gate.phrase import Phrase
from runbook_lib.text import utf8_text
from tests.effort import lines_run

HEADINGS = ["# Memory", "## Alice", "## Bob", "### Food", "## Notes", "#### Deep", "\nTitle\n=====", "\nPart\n----"]
LINES = [
    "- Allergic to nuts", "- Downloads", "- Likes tea", "    - only green", "A plain sentence.", "", "",
    "Never delete:", "**Carol**", "\n---", "| a | b |\n|---|---|\n| x | y |", "\n```sh\n# no heading\n\nls\n```",
    "\n~~~\n```\n## nor this\n~~~", "- The wrong thing", "\n```sh\n# no heading\nthe wrong thing\n```",
]  # fmt: skip
WRONG = Phrase("wrong thing")


def a_note(chance):
    parts = [chance.choice(HEADINGS if chance.random() < 0.3 else LINES) for _ in range(chance.randrange(14))]
    return parts + ["\n```\nnever closed"] * (chance.random() < 0.1)


def saved(chance, parts):
    text = "\n".join(parts) + chance.choice(["\n", "\n", ""])
    return chance.choice(["", "", "\ufeff"]) + text.replace("\n", chance.choice(["\n", "\n", "\r\n", "\r"]))


def two_versions(seed):
    chance = random.Random(seed)
    old = a_note(chance)
    new = [part for part in old if chance.random() < seed % 3 / 2.5]
    for part in a_note(chance)[:5]:
        new.insert(chance.randrange(len(new) + 1), part)
    return saved(chance, old), saved(chance, new)


def placed(text):
    """How often each line with a word stands under each path of headings, and whether it is code."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    tokens = MarkdownIt().enable("table").parse(text)
    headings = {token.map[1] - 1: (token.tag, tokens[n + 1].content.split("\n")[-1])
                for n, token in enumerate(tokens) if token.type == "heading_open" and not token.level}  # fmt: skip
    code = {n for token in tokens if token.type == "fence" for n in range(*token.map)}
    found, path = Counter(), ()
    for number, line in enumerate(text.split("\n")):
        if number in headings:
            path = (*(above for above in path if above[0] < headings[number][0]), headings[number])
            found[path, "", False] += 1
        elif any(map(str.isalpha, line)) and line not in ("Title", "Part"):
            found[path, line.strip(), number in code] += 1
    return found


def test_a_restore_keeps_every_line_of_both_versions_under_its_headings():
    for seed in range(600):
        old, new = two_versions(seed)
        result = merged(old, new)
        assert not placed(new) - placed(result.text), (seed, old, new)
        assert not lost_lines(new, result.text), (seed, old, new)
        assert not placed(old) - placed(result.text), (seed, old, new)
        assert not placed(result.text) - (placed(old) + placed(new)), (seed, old, new)


def test_whatever_a_replacement_loses_or_moves_is_listed():
    for seed in range(500):
        old, new = two_versions(seed)
        listed = "\n".join(lost.line for lost in lost_lines(new, old))
        lost = Counter((path, line) for path, line, _ in placed(new).elements())
        lost -= Counter((path, line) for path, line, _ in placed(old).elements())
        assert all(listed.count(line) >= count for (_, line), count in lost.items()), (seed, old, new)


def test_an_undo_takes_back_a_restore_and_keeps_a_later_line_under_its_headings():
    for seed in range(300):
        old, damaged = two_versions(seed)
        restored = merged(old, damaged).text
        edited = f"{restored}\n\n- Written later\n"
        result = rebased(restored.encode(), edited.encode(), damaged.encode())
        undone = placed(result.decode())
        assert placed(rebased(restored.encode(), result, damaged.encode()).decode()) == undone, seed
        assert not placed(damaged) - undone, seed
        (later,) = (place for place in placed(edited) if place[1] == "- Written later")
        assert later in undone, seed
        assert (undone - placed(damaged)).total() <= 2 + len(later[0]), seed  # itself, its headings and a label


def test_a_wrong_line_goes_and_every_other_byte_stays():
    for seed in range(500):
        text = two_versions(seed)[0].removeprefix("\ufeff")
        others = [line for line in text.splitlines(keepends=True) if "wrong" not in line]
        result, gone = without(text, WRONG)
        assert "".join(line for line in result.splitlines(keepends=True) if "…" not in line) == "".join(others), seed
        assert len(gone) == text.count("wrong")


def test_a_note_that_was_cut_short_at_a_line_comes_back_byte_for_byte():
    for seed in range(300):
        chance = random.Random(seed)
        parts = list(dict.fromkeys(a_note(chance)))
        whole, cut = "\n".join(parts) + "\n", "".join(f"{part}\n" for part in parts[: chance.randrange(14)])
        assert merged(whole, cut).text.rstrip("\n") == whole.rstrip("\n"), seed


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("## Alice\n- Nuts\n", "## Bob\n- Nuts\n", "## Alice\n- Nuts\n\n## Bob\n- Nuts\n"),
        ("- Alice\n  - Nuts\n", "- Bob\n  - Nuts\n", "- Alice\n  - Nuts\n- Bob\n  - Nuts\n"),
        ("Safe:\n- tmp\nNever:\n- tax\n", "Safe:\n- Downloads\n", "Safe:\n- tmp\n- Downloads\nNever:\n- tax\n"),
        ("## Mon\n- Water\n- Sow\n", "## Mon\n- Water\n- Water\n", "## Mon\n- Water\n- Sow\n- Water\n"),
        ("# Memory\n- Old\n", "\ufeff- New\r\n- Last", "\ufeff- New\r\n- Last\r\n\r\n# Memory\r\n- Old\r\n"),
        ("---\ntags: a\n---\n- Old\n", "- New\n", "---\ntags: a\n---\n- Old\n- New\n"),
        (
            "## Alice\n## Food\n- Nuts\n## Bob\n## Food\n- Fish\n",
            "## Bob\n## Food\n- Eggs\n",
            "## Alice\n## Food\n- Nuts\n\n## Bob\n## Food\n- Fish\n- Eggs\n",
        ),
    ],
)
def test_lines_return_to_their_places(old, new, expected):
    assert merged(old, new).text == expected


@pytest.mark.parametrize(("old", "new"), [("Pay into 111-OLD now", "Pay into 222-NEW now"), ("Bank: Old", "Bank: New")])
def test_a_corrected_line_stays_out_and_is_named(old, new):
    result = merged(f"## Rent\n- {old}\n- Due on Fridays\n", f"## Rent\n- {new}\n")
    assert result == (f"## Rent\n- Due on Fridays\n- {new}\n", [f"- {old}"])


def test_a_fact_comes_back_with_its_headings_and_nothing_else():
    old = "# M\n- Removed on purpose\n## Shed\n- Rake\n- Key\n  - is under\n    the pot\n```\nold\n```\n"
    result = merged(old, "# M\n- New\n", only=Phrase("under the pot"))
    assert result.text == "# M\n- New\n\n## Shed\n- Key\n  - is under\n    the pot\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("\ufeffThe wrong\r\nthing.\r\nRight", "\ufeffRight"),
        ("## Keep\n- a\n## Wrong thing\n- b\n", "## Keep\n- a\n## …\n- b\n"),
        ("- Alice\n- Wrong thing\n  - Nuts\n", "- Alice\n- …\n  - Nuts\n"),
        ("Wrong thing\n===\n- a\n", "- a\n"),
        ("``` wrong thing\n# code\n```\n", "```\n# code\n```\n"),
    ],
)
def test_what_stood_under_a_wrong_line_falls_under_no_other(text, expected):
    assert without(text, WRONG)[0] == expected


@pytest.mark.parametrize("data", ["é".encode("latin-1"), "a".encode("utf-16"), "a".encode("utf-16-le"), b"a\n\0\0"])
def test_only_utf8_is_text(data):
    assert utf8_text(data) is None


@pytest.mark.parametrize("unit", ["- water\n- feed\n", "## Day\n- water\n", "```\nls\n```\n"])
def test_the_work_grows_in_proportion_on_repetitive_text(unit):
    def work(repeats):
        text = (unit * 20 + "- The wrong thing\n") * repeats
        return lines_run(lambda: lost_lines(text, merged(text + "- More\n", without(text, WRONG)[0]).text))

    assert work(200) < 6 * work(50)
