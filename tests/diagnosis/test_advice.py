"""What `check` prints: its commands fit the install, and it knows the age of the newest copy."""

import json
import os
import shlex
import subprocess

import pytest

from runbook_lib.cli.run import run
from runbook_lib.incident.request import parse_request
from runbook_lib.openclaw.releases import TESTED
from runbook_lib.stages.diagnose import choice_for, findings_for
from runbook_lib.training import faults
from runbook_lib.training.faults import MEMORY_FACT, NEW_FACT, NOTE_FACT
from tests.diagnosis.conftest import runbook
from tests.diagnosis.test_reach import configure


def requests_in(output):
    """Each `runbook run` command that ends a line, as `run` itself reads it."""
    lines = (line.strip().rpartition("To start it: ")[2] for line in output.splitlines())
    commands = (shlex.split(line)[2:] for line in lines if line.startswith("runbook run "))
    options = (run.make_context("run", words).params for words in commands)
    return [parse_request(**{k: v for k, v in one.items() if k not in ("preview", "as_json")}) for one in options]


def test_the_last_command_lifts_every_cause_for_the_session_that_was_asked_about(sandbox, install, verdict):
    configure(sandbox, {"tools.deny": ["group:memory"], "tools.profile": "messaging"})
    job = {"fact": MEMORY_FACT, "session": "agent:main:cron:digest"}
    request = requests_in(runbook(sandbox, "check", "--fact", job["fact"], "--session", job["session"]).output)[-1]
    assert (request.fact, request.session) == (job["fact"], job["session"])
    assert choice_for(request, findings_for(request, install())) == ("config", "repair_config", "observed", ())
    configure(sandbox, {key: json.loads(value) for key, _, value in (one.partition("=") for one in request.settings)})
    assert verdict(**job)[0] == []


def test_no_command_takes_back_another_or_is_verified_by_a_fact_that_was_never_saved(sandbox):
    configure(sandbox, {"tools.profile": "messaging"})  # one list grants both searching and saving
    requests = requests_in(runbook(sandbox, "check", "--fact", NEW_FACT, "--agent", "main").output)
    assert {(request.fact, request.settings) for request in requests} == {
        (None, ('tools.alsoAllow=["write", "edit"]',))
    }


@pytest.mark.parametrize("name", ["DREAMS.md", "../sandboxes/one/memory/today.md"])
def test_a_line_that_no_chat_sees_comes_with_the_command_that_saves_it(sandbox, workspace, install, name):
    (workspace / name).parent.mkdir(parents=True, exist_ok=True)
    (workspace / name).write_text(f"- Sam's {NEW_FACT}; $(date)\n")
    [request] = requests_in(runbook(sandbox, "check", "--fact", NEW_FACT, "--agent", "main").output)
    assert request.decisions == (f"Sam's {NEW_FACT}; $(date)",)
    assert choice_for(request, findings_for(request, install())).action == "save_fact"


def test_a_chat_that_is_not_given_the_memory_file_is_not_sent_there(finding):
    assert "MEMORY.md" in finding("fact_searchable", fact=NOTE_FACT).next
    assert "MEMORY.md" not in finding("fact_searchable", fact=NOTE_FACT, session="cron:digest").next


@pytest.mark.parametrize("key", ["bootstrapMaxChars", "bootstrapTotalMaxChars"])
def test_a_file_that_is_cut_names_the_limit_that_cuts_it(sandbox, workspace, finding, key):
    for name in ("AGENTS.md", "SOUL.md", "TOOLS.md", "IDENTITY.md"):
        (workspace / name).write_text("Be brief.\n")
    with (workspace / "MEMORY.md").open("a") as memory:
        memory.write(f"- The {NEW_FACT}.\n".join(["- A row of the seed list.\n" * 150] * 2))
    configure(sandbox, {f"agents.defaults.{key}": 3000})
    assert f"agents.defaults.{key}: 3000" in finding("fact_cut_off", fact=NEW_FACT).detail


def test_a_strict_ranking_is_named(sandbox, finding):
    faults.set_search(sandbox, provider="none", query={"minScore": 0.9, "maxResults": 6})
    detail = finding("fact_searchable", fact=NOTE_FACT).detail
    assert "query.minScore: 0.9" in detail and "maxResults" not in detail


@pytest.mark.parametrize("toolchain", TESTED[:1], indirect=True)
def test_the_newest_copy_is_each_agents_own(sandbox, workspace):
    def copies():
        return {one["agent"]: one for one in json.loads(runbook(sandbox, "check", "--json").stdout)["copies"]}

    assert "no snapshot or git commit" in runbook(sandbox, "check").output
    assert not os.path.exists(sandbox.env["RUNBOOK_HOME"])
    identity = ["-c", "user.name=operator", "-c", "user.email=operator@example.invalid"]
    long_ago = os.environ | {"GIT_COMMITTER_DATE": "2020-01-01T00:00:00Z"}
    for command in (["init"], ["add", "memory"], [*identity, "commit", "-m", "Notes"]):
        subprocess.run(["git", *command], cwd=workspace, env=long_ago, check=True, capture_output=True)
    main, research = copies().values()
    assert (main["kind"], main["notes_changed"] >= 3, research["kind"]) == ("git commit", True, None)
    assert f"a git commit, {main['seconds_old'] // 86_400:,} days old" in runbook(sandbox, "check").output
    assert runbook(sandbox, "snapshot", "create", "--memory").exit_code == 0
    assert {(one["kind"], one["notes_changed"]) for one in copies().values()} == {("snapshot", 0)}
