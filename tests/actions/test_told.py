"""What the post-mortem says of an erasure that really ran. Only the checks' results are made up."""

from runbook_lib.incident.record import Verification
from runbook_lib.report.postmortem import write_postmortem
from runbook_lib.training.faults import SECRET
from tests.command import ask
from tests.receipts import receipts_in


def test_the_page_of_a_forget_stops_offering_the_undo_and_the_copies_once_they_are_purged(desk):
    with (desk.workspace / "MEMORY.md").open("a") as memory:
        memory.write(f"- The shed opens with {SECRET}.\n")
    case = desk.repaired(phrase=SECRET)
    case.write(verification=Verification(**receipts_in("verified_repair", agents=1).verification.model_dump()))
    twin = write_postmortem(case).with_suffix(".md")
    before = twin.read_text()
    assert "A request: remove one phrase" in before and SECRET not in before
    ask(desk.sandbox, "purge", case.id, "--yes", code=0)
    for words in (f"runbook undo {case.id}", f"runbook purge {case.id}", "so that an undo works"):
        assert words in before and words not in twin.read_text()
