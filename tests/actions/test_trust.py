"""Our writes leave OpenClaw's trust in a file as it was. Its own prompt report says what it trusts."""

import json
import shutil

from runbook_lib.openclaw.config import put
from runbook_lib.openclaw.trust import untrusted_files
from runbook_lib.stages import undo
from runbook_lib.training import faults
from runbook_lib.training.drills import take_snapshot
from tests.stages.test_verify import distrust


def loaded(turn):
    """The files in the prompt of that turn, which shows what the turn before it has brought about."""
    report = json.loads(turn.stdout)["meta"]["systemPromptReport"]
    return {file["name"] for file in report["injectedWorkspaceFiles"] if not file["missing"]}


def test_a_saved_decision_and_its_undo_cost_no_trust_and_no_hook_takes_a_turn(desk):
    sandbox, memory = desk.sandbox, desk.workspace / "MEMORY.md"
    sandbox.save("main", "MEMORY.md", "- Bins go out on Tuesday.")
    (desk.workspace / "BOOT.md").write_text("Say hello.\n")
    with faults.editing_config(sandbox) as config:
        put(config, "hooks.internal.entries.boot-md.enabled", True)
    asked = len(sandbox.model.requests)

    case = desk.repaired(openclaw=sandbox.toolchain.openclaw, symptom="drifted", decisions=["Sow in March."])

    assert len(sandbox.model.requests) == asked
    sandbox.save("main", "MEMORY.md", "- The gate sticks.")
    undo.revert(case, "undo")
    assert memory.read_text().endswith("- Bins go out on Tuesday.\n- The gate sticks.\n")
    sandbox.save("main", "MEMORY.md", "- Oil the gate.")
    # Trust that is lost never returns, so this speaks for every step above.
    assert "MEMORY.md" in loaded(sandbox.chat("main", "Hello."))


def test_an_untrusted_file_stays_so_unless_the_plan_says_otherwise(desk):
    sandbox, memory = desk.sandbox, desk.workspace / "MEMORY.md"
    sandbox.save("main", "MEMORY.md", "- Bins go out on Tuesday.")
    take_snapshot(sandbox)
    trusting = shutil.copy(sandbox.state_database, sandbox.root / "trusting.sqlite")
    memory.write_text(memory.read_text() + f"- The {faults.WRONG_FACT}.\n")
    sandbox.save("main", "MEMORY.md", "- The gate sticks.")

    case = desk.repaired(layer="workspace", wrong_fact=faults.WRONG_FACT)
    assert "stays_untrusted" in [remark.code for remark in case.read().planned.remarks]
    undo.revert(case, "undo")
    assert "MEMORY.md" not in loaded(sandbox.chat("main", "Hello."))

    def losses(**request):
        return {loss.code: loss.detail for loss in desk.planned(**request).read().planned.losses}

    assert losses(layer="state", action="full")["untrusted_files_trusted_again"] == str(memory)
    trusted = desk.repaired()
    assert [line for line in memory.read_text().splitlines() if f"+{line}\n" not in trusted.read().planned.diff] == []
    assert "MEMORY.md" in loaded(sandbox.chat("main", "Hello."))
    undo.revert(trusted, "undo")
    assert untrusted_files(trusted.resolve()) == [memory]
    distrusting = shutil.copy(sandbox.state_database, sandbox.root / "distrusting.sqlite")
    faults.damage_shared_database(sandbox)
    assert str(memory) in losses(layer="state", set_aside=True)["distrust_forgotten"]

    # An undo that brings back an older database does not bring back its trust.
    shutil.copy(trusting, sandbox.state_database)
    case = desk.repaired(openclaw=sandbox.toolchain.openclaw, layer="state", action="full")
    sandbox.state_database.parent.mkdir()
    shutil.copy(distrusting, sandbox.state_database)
    undo.revert(case, "undo")
    assert untrusted_files(case.resolve()) == [memory]


def test_an_undo_that_brings_distrusted_lines_back_brings_the_distrust_back(desk):
    memory = desk.workspace / "MEMORY.md"
    memory.write_text(memory.read_text() + f"- The {faults.WRONG_FACT}.\n")
    distrust(desk, "MEMORY.md")
    cleaned = desk.repaired(layer="workspace", wrong_fact=faults.WRONG_FACT)
    desk.repaired(action="trust_file")
    assert untrusted_files(cleaned.resolve()) == []
    undo.revert(cleaned, "undo")
    assert faults.WRONG_FACT in memory.read_text()
    assert untrusted_files(cleaned.resolve()) == [memory]
