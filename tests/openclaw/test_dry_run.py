import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from runbook_lib.openclaw.reset import Home, read_dry_run

REMOVE, REFUSE = "[dry-run] remove ", "Refusing to remove unsafe path: "
HOME = Home("/home/op", "~")
STATE = "/home/op/.openclaw"

PIECES = (
    *(REMOVE, REFUSE, "[dry-run] ", "[dry-run] stop gateway service", "Next: openclaw onboard --install-daemon"),
    *("│ ", "- Migrated ", "[state-migrations] ", "\n", "\n", "\r", "\x1b[0m", " ", "/", "~", "..", "~/.openclaw"),
    *("/home/op", "/srv/notes", "$OPENCLAW_HOME"),
)
texts = st.lists(st.sampled_from(PIECES) | st.text(max_size=4), max_size=12).map("".join)
names = st.text(st.sampled_from("ab é\n\r\\-*[$"), min_size=1, max_size=6)
paths = st.builds(
    lambda top, parts: top + "/".join(parts),
    st.sampled_from(["/", "/home/op/", "/home/op-data/", "/mnt/home/op/"]),
    st.lists(names, min_size=1, max_size=3),
)
homes = st.sampled_from([HOME, Home("/home/op", "$OPENCLAW_HOME")])


@given(texts, texts, homes)
@example(f"│ {REMOVE}/srv/notes", "", HOME)
@example("", f"- Migrated x\r{REFUSE}/srv/notes", HOME)
def test_any_text_blocks_or_has_every_target_accounted_for(stdout, stderr, home):
    read, text = read_dry_run(stdout, stderr, [STATE], home), f"{stdout}\n{stderr}"
    if not read.not_understood:
        for verb, found in ((REMOVE, read.removes), (REFUSE, read.refused)):
            assert len(found) == sum(verb in line for line in text.split("\n"))
    for verb, found in ((REMOVE, read.removes), (REFUSE, read.refused)):
        for path in found:
            assert os.path.isabs(path) and path == os.path.normpath(path)
            assert verb + path.replace(home.path, home.prefix) in text.split("\n")


@given(st.lists(paths, min_size=1, max_size=4), homes)
def test_expected_targets_are_read_whatever_their_names(targets, home):
    printed = "".join(f"{REMOVE}{path.replace(home.path, home.prefix)}\n" for path in targets)
    read = read_dry_run(printed, "", targets, home)
    assert (read.removes, read.not_understood) == (targets, [])


@pytest.mark.parametrize("shown", ["~-data/ws", "/mnt~/ws", "notes", "~/a/../b", "~/two\nlines", "~", ""])
def test_an_unexpected_path_that_could_mean_several_blocks(shown):
    assert read_dry_run(f"{REMOVE}{shown}\n", "", [STATE], HOME).not_understood


def test_a_refusal_on_stderr_is_seen_among_ordinary_lines():
    stdout = (
        "│\n◇  Doctor changes ──╮\n[state-migrations] Auto-migrated legacy state:\n"
        "Recommended first: openclaw --profile work backup create\n[dry-run] stop gateway service\n"
        f"{REMOVE}~/.openclaw\nNext: openclaw --profile work onboard --install-daemon\n"
    )
    read = read_dry_run(stdout, f"{REFUSE}~\n", [STATE, HOME.path], HOME)
    assert (read.removes, read.refused, read.not_understood) == ([STATE], [HOME.path], [])
    assert read.stops_gateway and read.suggests_onboarding
