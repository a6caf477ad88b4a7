"""Verification on the real OpenClaw. A script before it notes each command, so that the tests can count them."""

import hashlib
import json
import os
import shutil
import sqlite3
from contextlib import ExitStack, closing

import pytest

from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.incident.inventory import take_inventory
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.openclaw.turn import Hit, Search, Turn
from runbook_lib.stages import checks, probes, undo, verify
from runbook_lib.training import faults
from runbook_lib.training.drills import inside
from tests.actions.conftest import Desk

NEW, OLD = TESTED
IN_NOTE, IN_MEMORY = "compost delivery", "blue watering can"


class Bench(Desk):
    """The stand-in serves until the action is over, and the real OpenClaw for the checks."""

    def configure(self, **settings):
        with faults.editing_config(self.sandbox) as config:
            for key, value in settings.items():
                faults.put(config, key.replace("__", "."), value)

    def restored(self, name="MEMORY.md", **request):
        (self.workspace / name).write_text("")
        return self.repaired(**request)

    def verify(self, case):
        """The first word or two of each command that was run."""
        log, stand_in = self.sandbox.root / "commands", self.program.read_text()
        log.write_text("")
        self.program.write_text(f'#!/bin/sh\necho "$3 $4" >>{log}\nexec {self.sandbox.toolchain.openclaw} "$@"\n')
        verify.run_checks(case)
        self.program.write_text(stand_in)
        return [line.partition(" --")[0] for line in log.read_text().splitlines()]

    def traces(self):
        """Each file and table that names a chat or a canary of ours. OpenClaw's audit log is not ours to edit."""
        found = []
        for path in filter(os.path.isfile, self.sandbox.home.rglob("*")):
            if path.name in ("openclaw.sqlite", "openclaw-agent.sqlite"):
                found += [table for table, text in tables_of(path) if is_ours(text) and table != "audit_events"]
            elif ".sqlite" not in path.name and is_ours(f"{path.name} {path.read_bytes()}"):
                found.append(path.name)
        return found


def is_ours(text):
    return any(mark in text for mark in ("runbook-inc-", "runbook-canary-", "CANARY-", '"query":"compost'))


def tables_of(path):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        assert not database.execute("PRAGMA foreign_key_check").fetchall()
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            if not table.endswith(("_fts_data", "_vec")):  # deleted words, and what only OpenClaw can read
                yield table, str(database.execute(f"SELECT * FROM {table}").fetchall())


def unpassed(case):
    checks = case.read().verification.checks
    return {(check.check, check.result, check.reason.code) for check in checks if check.result != "passed"}


def remarks(case):
    return {remark.code for remark in case.read().verification.remarks}


@pytest.fixture
def open_bench(make_sandbox):
    with ExitStack() as stack:

        def make(version=NEW, agents=1):
            sandbox = make_sandbox(version, agents)
            stack.enter_context(inside(sandbox))
            return Bench(sandbox)

        yield make


def test_one_turn_verifies_the_agent_that_was_touched_and_leaves_nothing(open_bench):
    bench = open_bench(agents=2)
    (repository := bench.sandbox.home / "repository").mkdir()
    bench.configure(agents__defaults__cwd=str(repository), tools__deny=["group:fs", "group:runtime"])
    case = bench.restored(faults.NOTE, fact=IN_NOTE)

    assert bench.verify(case) == ["agent"]

    assert case.assess().state == "verified_repair"
    assert {code for *_, code in unpassed(case)} == {"agent_untouched"}
    assert any("on Thursdays" in json.dumps(request) for request in bench.sandbox.model.requests)
    assert (bench.traces(), list(repository.iterdir())) == ([], [])
    assert bench.verify(case) == []


def test_undo_removes_what_a_killed_verification_left(open_bench, monkeypatch):
    bench = open_bench(OLD)
    case = bench.restored()
    with monkeypatch.context() as killed:
        killed.setattr(verify, "clean_up", lambda *_: [])
        bench.verify(case)
    assert {"sessions.json", "memory_index_chunks"} <= set(bench.traces())
    undo.revert(case, "undo")
    assert bench.traces() == []


def test_the_turn_goes_to_this_gateway_which_then_forgets_the_chat(open_bench):
    bench = open_bench(OLD)
    (bench.sandbox.state / ".env").write_text(f"OPENCLAW_GATEWAY_URL=ws://127.0.0.1:{bench.sandbox.model.port}\n")
    case = bench.restored(fact=IN_MEMORY)
    with bench.sandbox.gateway():
        assert bench.verify(case) == ["agent", "config validate", "gateway call"]
    assert (case.assess().state, case.read().verification.through) == ("verified_repair", "gateway")
    assert not any(f'SEARCH \\"{IN_MEMORY}' in json.dumps(request) for request in bench.sandbox.model.requests)
    assert bench.traces() == []


def test_an_agent_without_prompt_files_or_search_tool_is_verified_but_does_not_get_a_fact(open_bench):
    bench = open_bench(OLD)
    bench.configure(tools__profile="messaging", agents__defaults__contextInjection="never")
    case = bench.restored(layer="workspace", fact=IN_MEMORY)
    assert bench.verify(case) == ["agent", "memory search"]
    assert {check for check, *_ in unpassed(case)} == {"outcome_verified"}
    assert ("outcome_verified", "failed", "fact_not_given") in unpassed(case)
    assert "search_tool_not_offered" in remarks(case)


def test_with_a_sandbox_and_no_search_a_repair_is_verified_and_says_what_was_not_seen(open_bench):
    bench = open_bench(OLD)
    faults.set_search(bench.sandbox, enabled=False)
    bench.configure(agents__defaults__sandbox={"mode": "non-main"})
    (own := bench.sandbox.root / "own.md").write_text("- The shed is green.\n")
    case = bench.restored(layer="workspace", files=["MEMORY.md"], source=own, fact="shed is green")
    assert bench.verify(case) == ["config validate"]
    assert case.assess().state == "verified_repair"
    assert {result for _, result, _ in unpassed(case)} == {"not_applicable"}
    assert {"turn_not_taken", "search_not_checked"} <= remarks(case)


def test_a_failing_default_provider_is_not_hidden_by_an_index_of_keywords(open_bench):
    bench = open_bench()
    faults.set_search(bench.sandbox, remote={"baseUrl": bench.sandbox.model.url, "apiKey": "placeholder"})
    case = bench.restored(layer="workspace", outcome_check="true")
    shutil.rmtree(bench.sandbox.agent_database("main").parent)  # as after a full reset
    bench.sandbox.model.behaviour = "unauthorised"
    bench.verify(case)
    assert ("index_ready", "failed", "index_not_ready") in unpassed(case)

    bench.sandbox.model.behaviour = "honest"
    bench.verify(case)
    assert case.assess().state == "verified_repair"
    assert bench.traces() == []


@pytest.mark.parametrize("version", TESTED)
def test_a_turn_is_no_proof_of_a_config_that_openclaw_refuses(open_bench, version):
    bench = open_bench(version)
    case = bench.restored()
    bench.configure(gateway__nonsense=1)
    assert bench.verify(case) == ["agent", "config validate"]
    assert ("config_valid", "failed", "config_invalid") in unpassed(case)


def distrust(bench, name):
    """The row that OpenClaw writes when the agent saves a file after an outside edit."""
    workspace, file = (hashlib.sha256(str(text).encode()).hexdigest() for text in (bench.workspace, name))
    value = {"version": 1, "workspaceKey": workspace, "relativePath": name, "originClass": "untrusted"}
    with closing(sqlite3.connect(bench.sandbox.state_database)) as database, database:
        database.execute(
            "INSERT INTO plugin_state_entries (plugin_id, namespace, entry_key, value_json, created_at)"
            " VALUES ('core:memory-artifact-provenance', 'workspace-files', ?, ?, 1)",
            (f"{workspace}:{file}", json.dumps(value | {"fileHash": "0" * 64, "observedAt": 1, "reservationId": "1"})),
        )


@pytest.mark.parametrize(
    ("beforehand", "mended", "fact", "fails"),
    [
        (True, faults.NOTE, None, False),
        (True, faults.NOTE, IN_MEMORY, True),
        (True, "MEMORY.md", None, True),
        (False, faults.NOTE, None, True),
    ],
)
def test_a_withheld_file_fails_if_it_is_new_or_the_complaint(open_bench, beforehand, mended, fact, fails):
    bench = open_bench()
    if beforehand:
        distrust(bench, "MEMORY.md")
    case = bench.restored(mended, layer="workspace", files=[mended], fact=fact)
    if not beforehand:
        distrust(bench, "MEMORY.md")
    failures, remarks = checks.what_remains(case.resolve(), case.read(), ["main"])
    assert ("file_withheld" in [why.code for why in failures], bool(failures)) == (fails, fails)
    assert ("file_still_withheld" in [why.code for why in remarks]) is not fails


def test_the_fact_must_be_with_the_agent_that_the_incident_is_about(open_bench):
    bench = open_bench(agents=2)
    case = bench.restored(layer="workspace", fact="green binder")
    failures, _ = checks.what_remains(case.resolve(), case.read(), case.read().planned.agents)
    assert [why.code for why in failures] == ["fact_with_other_agent"]


def test_what_openclaw_reports_outweighs_what_the_files_predict(open_bench):
    bench = open_bench()
    install = bench.restored().resolve()
    whole = {path.name: len(path.read_text().rstrip()) for path in bench.workspace.glob("*.md")}

    def judged(fact, prompt=whole, hits=()):
        probe = probes.prepare(Memory(install, install.agent("main")), None, fact)
        probe.turn = Turn("", prompt, [Search(list(hits))])
        why = checks.agent_recovered(probe, "").reason
        return why and why.code

    assert judged(IN_MEMORY) is None
    assert judged(IN_MEMORY, whole | {"MEMORY.md": 20}) == "fact_not_given"
    assert judged(None, whole | {"USER.md": 0}) == "file_not_in_prompt"
    assert judged(IN_NOTE, hits=[Hit(faults.NOTE, "# 2026", 1, 4)]) is None
    assert judged(IN_NOTE, hits=[Hit(faults.NOTE, "# 2026", 1, 2)]) == "fact_not_given"
    assert judged(IN_NOTE, hits=[Hit("sessions/main/ours.jsonl", IN_NOTE, 1, 4)]) == "fact_not_given"


@pytest.mark.parametrize("replace", [lambda path: path.touch(), lambda path: path.symlink_to("/not/mounted")])
def test_what_stands_in_the_place_of_the_memory_folder_is_not_ours(open_bench, replace):
    bench = open_bench()
    (memory,) = take_inventory(bench.restored().resolve().agents)
    shutil.rmtree(folder := bench.workspace / "memory")
    canaries = [probes.choose_canary(memory, None)]
    probes.plant(canaries)
    shutil.rmtree(folder)
    replace(folder)
    probes.uproot(canaries)
    assert os.path.lexists(folder)
    assert probes.choose_canary(memory, None) is None
