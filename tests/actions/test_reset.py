"""Whole incidents through the command, on each tested release: the three scopes, and what may be shared."""

import json
import shlex

import pytest

from runbook_lib.gate.rules import CHECKS
from runbook_lib.gate.vocabulary import STAGES
from runbook_lib.openclaw.releases import dialect_of
from runbook_lib.training.faults import ruin_agent_databases
from runbook_lib.training.sandbox import Sandbox
from tests.command import ask, assert_shares_nothing, contents, runbook

MARKER = "zqxmarker"


def memory_of(sandbox):
    return {path: digest for path, digest in contents(*sandbox.workspaces.values()).items() if path.endswith(".md")}


def approved(sandbox, action, *options):
    opened = ask(sandbox, "run", "--action", action, *options, code=3)
    assert opened["state"] == "approval_required", opened
    ready = ask(sandbox, "approve", opened["incident"], "--by", "operator", "--confirm", action, code=0)
    assert ready["state"] == "ready_to_reset"
    return opened["incident"]


def receipt(sandbox, incident, stage):
    return json.loads((sandbox.root / "reports" / incident / f"{stage}.json").read_bytes())


@pytest.fixture
def marked(toolchain, tmp_path):
    """Two agents, with a marker in the home's path, in memory text, in a file name and in a secret."""
    with Sandbox.create(toolchain, tmp_path / f"{MARKER}-root") as sandbox:
        (sandbox.workspaces["main"] / f"memory/{MARKER}-name.md").write_text(f"- The gate code is {MARKER}text.\n")
        (sandbox.state / "credentials/extra.json").write_text(json.dumps({"token": f"{MARKER}-secret"}))
        yield sandbox
    sandbox.remove()


def test_a_full_reset_keeps_the_memory_of_every_agent_and_shares_nothing_private(marked):
    ruin_agent_databases(marked)
    memory, credentials = memory_of(marked), contents(marked.state / "credentials")
    incident = approved(marked, "full", "--fact", f"{MARKER}text")
    assert marked.agent_database("main").read_bytes().startswith(b"\xa5"), "an approval alone changes nothing"

    done = ask(marked, "resume", incident, code=0)

    assert done.keys() == {"incident", "state", "layer", "action", "reasons", "next"}
    assert (done["state"], done["layer"], done["action"]) == ("verified_reset", "state", "full")
    assert memory_of(marked) == memory
    assert contents(marked.state / "credentials") == credentials
    assert not list(marked.home.rglob("runbook-canary-*"))
    checks = receipt(marked, incident, "06_verify")["verification"]["checks"]
    assert {(check["check"], check["subject"]) for check in checks} == {
        ("config_valid", "<install>"),
        ("outcome_verified", "<install>"),
        *((name, f"<agent {number}>") for name in CHECKS[1:] for number in (1, 2)),
    }
    prompts = [m for request in marked.model.requests for m in request.get("messages", ()) if m["role"] != "tool"]
    assert not any("CANARY-" in str(message.get("content")) for message in prompts if message["role"] != "assistant")
    reports = marked.root / "reports"
    assert {path.stem for path in (reports / incident).glob("*.ipynb")} == set(STAGES)
    assert_shares_nothing(reports, MARKER, marked.profile, marked.gateway_token, "research", *memory.values())
    runbook("report", "--check", reports / incident, env=marked.env, code=0)

    again = ask(marked, "approve", incident, "--by", "operator", "--confirm", "full", code=2)
    assert again["error"]["code"] == "cannot_approve"


def test_the_middle_scope_clears_credentials_and_says_truly_what_becomes_of_chats(toolchain, make_sandbox):
    sandbox = make_sandbox(toolchain.version)
    sandbox.chat("main", "Remember this chat.")
    config, memory = sandbox.config.read_bytes(), memory_of(sandbox)
    check = f"test ! -e {shlex.quote(str(sandbox.state / 'credentials'))}"
    options = ("--layer", "credentials", "--canary", "Thursdays", "--outcome-check", check)
    incident = approved(sandbox, "config+creds+sessions", *options)

    assert ask(sandbox, "resume", incident, code=0)["state"] == "verified_reset"

    assert (sandbox.config.read_bytes(), memory_of(sandbox)) == (config, memory)
    plan = receipt(sandbox, incident, "02_plan")["plan"]
    said = {note["code"] for note in (*plan["losses"], *plan["survivors"])} & {"chats_lost", "chats_survive"}
    listed = json.loads(sandbox.openclaw("sessions", "--all-agents", "--json").stdout)["sessions"]
    assert said == ({"chats_survive"} if listed else {"chats_lost"})
    assert bool(listed) == dialect_of(toolchain.version).chats_in_database


def test_a_config_reset_is_unverified_until_the_commands_that_it_gives_have_been_run(toolchain, make_sandbox):
    sandbox = make_sandbox(toolchain.version)
    incident = approved(sandbox, "config", "--layer", "config", "--outcome-check", "true")

    stopped = ask(sandbox, "resume", incident, code=3)

    assert (stopped["state"], stopped["reasons"][0]) == ("memory_unverified", "config_missing")
    assert not sandbox.config.exists()
    onboard, *rest = (shlex.split(line)[3:] for line in stopped["next"].splitlines() if line.startswith("openclaw "))
    answers = ("--non-interactive", "--accept-risk", "--skip-health", "--no-install-daemon", "--auth-choice", "skip")
    for command in ([*onboard, *answers], *rest):
        sandbox.openclaw(*command).check_returncode()
    assert ask(sandbox, "resume", incident, code=0)["state"] == "verified_reset"
    assert [step["name"] for step in receipt(sandbox, incident, "05_execute")["execution"]["journal"]].count(
        "reset"
    ) == 1


def test_openclaws_own_archive_counts_only_for_what_it_holds(toolchain, make_sandbox):
    sandbox = make_sandbox(toolchain.version)
    (sandbox.workspaces["main"] / "draft.tmp").write_text("Real work with a temporary-looking name.\n")

    stopped = ask(sandbox, "run", "--layer", "state", "--action", "full", "--openclaw-backup", "create", code=3)

    incident = stopped["incident"]
    assert (stopped["state"], stopped["reasons"][0]) == ("backup_unverified", "official_archive_incomplete")
    assert "draft.tmp" in stopped["next"]
    preview = {
        (note["code"], note["subject"]) for note in receipt(sandbox, incident, "02_plan")["plan"]["official_preview"]
    }
    assert {("official_backup_holds", "<workspace 1>"), ("official_backup_skips", "")} <= preview
    assert ask(sandbox, "resume", incident, "--accept-skips", code=3)["state"] == "approval_required"
    [workspace] = (
        row for row in receipt(sandbox, incident, "03_backup")["backup"]["coverage"] if row["layer"] == "workspace"
    )
    assert workspace["in_official_archive"] == workspace["in_snapshot"] - 1
    [archive] = (sandbox.root / "runbook/snapshots/openclaw").iterdir()
    assert archive.stat().st_mode & 0o777 == 0o600
