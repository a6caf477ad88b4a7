import random
import subprocess

import pytest

from runbook_lib.diffs import unified
from tests.effort import lines_run


@pytest.mark.parametrize(("seed", "size"), [*((seed, 30) for seed in range(20)), (0, 20_000)])
def test_git_applies_the_diff_and_gets_the_new_text(tmp_path, seed, size):
    chance = random.Random(seed)
    old = [chance.choice(["a", "b", "", "- c", f"line {n}"]) + "\n" for n in range(size)]
    new = [line if chance.random() < 0.8 else chance.choice(["", "a\n", line + "new\n"]) for line in old]
    (tmp_path / "note").write_text("".join(old))
    patch = "\n".join(["--- a/note", "+++ b/note", *unified("".join(old), "".join(new)), ""])
    subprocess.run(["git", "apply"], input=patch, text=True, cwd=tmp_path, check=True)
    assert (tmp_path / "note").read_text() == "".join(new)


def test_a_long_repetitive_text_is_compared_quickly_and_only_its_changes_show():
    old = (["- water\n", "- feed\n"] * 500 + ["- wrong\n"]) * 120
    new = [line for line in old if "wrong" not in line]
    diff = []
    assert lines_run(lambda: diff.extend(unified("".join(old), "".join(new)))) < 100 * len(old)
    assert [line[0] for line in diff if line[0] in "+-"] == ["-"] * 120
