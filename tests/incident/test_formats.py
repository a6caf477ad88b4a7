"""What a released version wrote must open, whole, in every later one. Never regenerate these samples."""

import json
import shutil
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from runbook_lib import snapshot
from runbook_lib.actions import operations_of
from runbook_lib.errors import GateClosed
from runbook_lib.incident.store import Store, now
from runbook_lib.openclaw.chats import sessions_of
from runbook_lib.openclaw.databases import is_damaged
from runbook_lib.places import private_folder
from runbook_lib.report.postmortem import write_postmortem
from runbook_lib.stages import execute, undo
from runbook_lib.training.drills import approve_in_sandbox
from runbook_lib.training.sandbox import NOTES
from tests.command import contents, runbook
from tests.incident.released import NAMES, released
from tests.incidents import unmet

FIXTURES = Path(__file__).parents[1] / "fixtures"
real = pytest.mark.real


def holds(loaded, stored):
    """A later release may add fields, but drops and changes none."""
    if isinstance(stored, dict):
        return all(holds(loaded[key], value) for key, value in stored.items())
    if isinstance(stored, list):
        return len(loaded) == len(stored) and all(map(holds, loaded, stored))
    return (loaded.isoformat() if isinstance(loaded, datetime) else loaded) == stored


def assert_opens_whole(store):
    stored, record = json.loads((store.folder / "record.json").read_bytes()), store.read()
    stored["side_effects"] = stored.pop("traces")
    (stored["execution"] or {}).pop("planted", None)  # the names of our own canaries
    choices, kept = stored["plan"].pop("choices"), stored["plan"].pop("restore")
    assert holds(record.model_dump(), stored)

    operations = operations_of(record.plan)
    words = " ".join(str(operation.model_dump()) for operation in operations).replace("\\n", " ")
    said = [word for pair in choices.items() for text in pair for word in text.split()]
    assert [word for word in said if word not in words and word not in ("chat", "save", "absent")] == []
    assert record.plan.kept == kept


def what_the_owner_has(sandbox):
    """Notes, config and credentials by their bytes; chats and databases by what they hold."""
    files = contents(sandbox.workspaces["main"], sandbox.state / "credentials")
    notes = {path: digest for path, digest in files.items() if "/.git/" not in path and "/.dreams/" not in path}
    config = sandbox.config.read_bytes() if sandbox.config.exists() else None
    return notes, config, is_damaged(sandbox.agent_database("main"))


def messages(case):
    install = case.resolve()
    return {
        chat.key: chat.messages
        for chat in sessions_of(install, install.agents[0]) or ()
        if chat.messages and ":runbook-" not in chat.key
    }


def test_a_record_of_format_1_opens_whole():
    sample = FIXTURES / "record-v1/record.json"
    incident = json.loads(sample.read_bytes())["incident"]
    shutil.copy(sample, private_folder("incidents", incident))
    assert_opens_whole(Store(incident))
    assert Store(incident).assess().reasons[0] == "undone"


def test_receipts_of_format_1_still_replay():
    runbook("report", "--check", FIXTURES / "receipts-v1", code=0)


@real
@pytest.mark.parametrize("name", NAMES)
def test_an_incident_that_the_first_release_finished_opens_whole_and_is_undone(name):
    with released(name, "awaiting") as (sandbox, case):
        assert_opens_whole(case)
        before, chats = what_the_owner_has(sandbox), messages(case)
    with released(name, "finished") as (sandbox, case):
        assert_opens_whole(case)
        stated = json.loads((case.reports / "incident.json").read_bytes())["state"]
        assert case.assess().state == stated
        runbook("report", "--check", case.reports, code=0)
        for archive in case.read().archives:
            snapshot.verify(Path(archive))
        after = what_the_owner_has(sandbox)

        undo.revert(case, "undo")
        assert (what_the_owner_has(sandbox), messages(case)) == (before, chats)
        assert write_postmortem(case).exists()
        undo.revert(case, "redo")
        assert what_the_owner_has(sandbox) == after


@real
@pytest.mark.parametrize("name", NAMES)
def test_an_incident_that_the_first_release_left_waiting_asks_for_a_new_approval_and_then_acts(name):
    with released(name, "finished") as (sandbox, case):
        (notes, config, damaged) = what_the_owner_has(sandbox)
    with released(name, "awaiting") as (sandbox, case):
        approve_in_sandbox(sandbox, case)
        with pytest.raises(GateClosed, match="approval_required"):
            execute.act(case)
        approve_in_sandbox(sandbox, case)
        execute.act(case)
        assert (case.read().executed.deviations, unmet(case)) == ((), [])
        found = what_the_owner_has(sandbox)
        memory = sandbox.workspaces["main"] / "MEMORY.md"
        if name == "repair_memory":  # the first release moved the newer line under a heading that was not its own
            assert memory.read_text() == "- Buy twine.\n\n" + NOTES["main"]["MEMORY.md"]
            notes[str(memory)] = found[0][str(memory)]
        assert found[0].items() <= notes.items()  # the checks have seeded templates there
        assert str(memory) in found[0]
        assert found[1:] == (config, damaged)


@real
@pytest.mark.parametrize("goes_on", [True, False])
def test_a_reset_that_the_first_release_left_with_the_memory_deleted_goes_on_or_back(goes_on):
    with released("full", "awaiting") as (sandbox, _):
        notes, config, _ = what_the_owner_has(sandbox)
    with released("full", "interrupted") as (sandbox, case):
        assert not (sandbox.workspaces["main"] / "MEMORY.md").exists()
        if goes_on:
            execute.act(case)
            assert (case.read().executed.deviations, bool(case.read().executed.finished_at)) == ((), True)
        else:
            undo.revert(case, "undo")
        assert what_the_owner_has(sandbox) == (notes, config, not goes_on)


@real
def test_a_repair_that_the_first_release_left_before_its_first_change_asks_for_a_new_approval():
    with released("repair_memory", "finished") as (sandbox, _):
        repaired = set((sandbox.workspaces["main"] / "MEMORY.md").read_text().splitlines())
    with released("repair_memory", "interrupted") as (sandbox, case):
        case.write(approval=case.read().approval.but(expires_at=now() + timedelta(hours=1)))
        with pytest.raises(GateClosed, match="approval_required"):
            execute.act(case)
        approve_in_sandbox(sandbox, case)
        execute.act(case)
        assert set((sandbox.workspaces["main"] / "MEMORY.md").read_text().splitlines()) - {""} == repaired - {""}
