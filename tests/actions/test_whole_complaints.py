"""Complaints that reach across layers, each mended by one incident. A real turn says whether they are gone."""

import json
import shutil

from runbook_lib.openclaw.releases import TESTED
from runbook_lib.stages import undo, verify
from runbook_lib.training import faults
from runbook_lib.training.sandbox import MARKER, Sandbox, link_programs
from tests.conftest import obtain_as_user

NEW, OLD = TESTED


def verified(desk, **request):
    case = desk.repaired(openclaw=desk.sandbox.root / "programs/openclaw", **request)
    verify.run_checks(case)
    assert case.assess().state == "verified_repair", case.read().verification
    return case


def sent_to_the_model(sandbox):
    sandbox.chat("main", "Hello again.")
    return json.dumps(sandbox.model.requests[-1], ensure_ascii=False)


def files_under(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and not path.name.endswith(("-wal", "-shm")))
    return {path: path.read_bytes() for path in files}


def test_a_wrong_fact_leaves_note_index_and_chat_and_the_right_one_is_saved(desk):
    sandbox, memory = desk.sandbox, desk.workspace / "MEMORY.md"
    sandbox.save("main", "MEMORY.md", f"- The {faults.WRONG_FACT}.")
    sandbox.openclaw("memory", "index")
    before = memory.read_text()

    case = verified(desk, wrong_fact=faults.WRONG_FACT, decisions=["The spare key is with the neighbour."])

    sent = sent_to_the_model(sandbox)
    assert "with the neighbour" in sent
    assert faults.WRONG_FACT not in sent
    undo.revert(case, "undo")
    assert memory.read_text() == before


def test_a_note_that_a_repair_does_not_touch_is_still_checked(desk):
    (desk.workspace / "MEMORY.md").write_text("")
    case = desk.repaired()
    assert faults.NOTE in case.read().executed.memory[0].files


def test_an_upgrade_keeps_notes_chats_and_settings_and_undo_returns_to_the_older_files(open_desk):
    desk = open_desk(OLD, agents=2)
    old = desk.sandbox
    old.chat("main", "The van is green.")
    (desk.workspace / "TOOLS.md").write_text("# Tools\n\n- The printer is called attic.\n")
    marker = json.loads((old.root / MARKER).read_text())
    (old.root / MARKER).write_text(json.dumps(marker | vars(obtain_as_user(NEW)), default=str))
    shutil.rmtree(old.root / "programs")
    link_programs(obtain_as_user(NEW), old.root)
    new, before = Sandbox(old.root), files_under(old.home)
    new.model = old.model

    case = verified(desk)

    remarks = {remark.code: remark for remark in case.read().executed.remarks}
    assert remarks["settings_dropped"].detail == "gateway.tailscale.resetOnExit"
    assert json.loads(old.config.read_text())["memory"]["search"]["provider"] == "none"
    sent = sent_to_the_model(new)
    assert "The van is green." in sent
    assert "The printer is called attic." in sent

    later = {desk.workspace / "MEMORY.md": b"- Written after the upgrade.\n", desk.workspace / "plan.txt": b"Mine.\n"}
    for path, text in later.items():
        path.write_bytes(text)
    undo.revert(case, "undo")
    after = files_under(old.home)
    assert [path for path, data in (before | later).items() if after.get(path) != data] == []
