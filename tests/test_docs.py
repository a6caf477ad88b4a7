"""The manual agrees with the code, its links lead somewhere, and the examples are what they claim to be."""

import re

import pytest

from tests.command import runbook
from tools.generate_docs import DOCS, current_pages

ROOT = DOCS.parent
EXAMPLES = sorted(ROOT.glob("reports/example-*"))


def test_the_generated_parts_are_current():
    stale = [path.name for path, text in current_pages().items() if path.read_text("utf-8") != text]
    assert not stale, "run `make docs`"


@pytest.mark.parametrize("page", [ROOT / "README.md", *sorted(DOCS.glob("*.md"))], ids=lambda page: page.name)
def test_every_link_leads_to_a_file(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text("utf-8")
    assert [page.name for page in DOCS.glob("*.md") if f"docs/{page.name}" not in readme] == []


def test_the_example_reports_follow_from_their_receipts():
    assert len(EXAMPLES) == 3
    for example in EXAMPLES:
        runbook("report", "--check", example, code=0)
