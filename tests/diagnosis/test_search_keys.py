"""Keys that are there but do not serve search."""

import json

import pytest

from runbook_lib.diagnosis import diagnose
from runbook_lib.openclaw.config import put
from runbook_lib.openclaw.install import locate
from runbook_lib.openclaw.releases import TESTED, dialect_of
from runbook_lib.openclaw.search import has_only_login, lacks_key, search_of
from runbook_lib.training import faults

NEW, OLD = TESTED
HERE, THERE = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"
LOGIN = {"type": "oauth", "provider": "openai", "access": "placeholder", "refresh": "placeholder"}
KEYS = {"OPENAI_API_KEY": "placeholder", "GEMINI_API_KEY": "placeholder", "VOYAGE_API_KEY": "placeholder"}


def configured(home, version, search, own="", environ=None, stored=()):
    config = {"models": {"providers": {name: {"baseUrl": own} for name in ("openai", "google")}}}
    put(config, dialect_of(version).search_key, search)
    (folder := home / ".openclaw/agents/main/agent").mkdir(parents=True)
    (folder / "auth-profiles.json").write_text(json.dumps({"profiles": dict(enumerate(stored))}))
    (home / ".openclaw/openclaw.json").write_text(json.dumps(config))
    install = locate({"HOME": str(home), **(environ or {})}, version=version)
    return install, install.agents[0], search_of(install, install.agents[0])


@pytest.mark.parametrize("version", TESTED)
@pytest.mark.parametrize(
    ("search", "own", "withheld"),
    [
        ({"remote": {"baseUrl": THERE}}, "", True),
        ({"remote": {"baseUrl": THERE}}, HERE, True),
        ({"remote": {"baseUrl": f"{HERE}/more"}}, HERE, True),
        ({"remote": {"baseUrl": THERE}, "fallback": "openai"}, HERE, True),
        ({"remote": {"baseUrl": THERE}, "provider": "gemini"}, HERE, True),
        ({"remote": {"baseUrl": "http://LOCALHOST:80/v1/"}}, "http://localhost/v1", False),
        ({"remote": {"baseUrl": f"{HERE}/openai"}, "provider": "gemini"}, HERE, False),
        ({"remote": {"baseUrl": THERE, "apiKey": "placeholder"}}, HERE, False),
        ({"remote": {"baseUrl": THERE, "headers": {"Authorization": "placeholder"}}}, HERE, False),
        ({"remote": {"baseUrl": THERE}, "fallback": "gemini"}, HERE, False),
        ({"remote": {"baseUrl": THERE}, "provider": "voyage"}, HERE, False),
        ({"remote": {"baseUrl": THERE}}, "http://${UNSET}/v1", False),
        ({"remote": {"baseUrl": "http://[broken"}}, HERE, False),
    ],
)
def test_only_the_newer_release_keeps_a_key_from_another_address(tmp_path, version, search, own, withheld):
    assert lacks_key(*configured(tmp_path, version, search, own, KEYS)) == (withheld and version == NEW)


@pytest.mark.parametrize("version", TESTED)
@pytest.mark.parametrize(
    ("search", "own", "stored", "useless"),
    [
        ({}, "", [LOGIN], True),
        ({}, "", [], False),
        ({}, "", [LOGIN, {"type": "api_key", "provider": "openai"}], False),
        ({}, HERE, [LOGIN], False),
        ({"remote": {"baseUrl": HERE}}, "", [LOGIN], False),
        ({"fallback": "local"}, "", [LOGIN], False),
        ({"provider": "gemini"}, "", [LOGIN | {"provider": "google"}], False),
    ],
)
def test_a_login_is_useless_only_if_it_is_all_that_openai_gets(tmp_path, version, search, own, stored, useless):
    assert has_only_login(*configured(tmp_path, version, search, own, stored=stored)) == useless


def test_a_login_leaves_not_even_keyword_search_unless_it_may_have_built_the_index(sandbox, install):
    faults.set_search(sandbox)
    store = json.dumps({"profiles": {"openai:default": LOGIN}})
    faults.change_index(sandbox, "INSERT INTO auth_profile_store VALUES ('primary', ?, 0)", store)
    (finding,) = (each for each in diagnose(install()).findings if each.agent == "main")
    assert finding.code == "search_key_missing"
    assert "OAuth" in finding.detail
    faults.change_index(sandbox, """UPDATE memory_index_meta SET value = replace(value, '"none"', '"openai"')""")
    assert not [each for each in diagnose(install()).findings if each.agent == "main"]


def test_check_and_openclaw_agree_on_a_key_for_another_address(sandbox, verdict):
    faults.remove_search_key(sandbox)
    with faults.editing_config(sandbox) as config:
        config["models"]["providers"]["openai"] = {"baseUrl": HERE, "apiKey": "placeholder", "models": []}
    missing = "search_key_missing" in verdict()[0]
    answer = sandbox.openclaw("memory", "status", "--deep", "--agent", "main", "--json")
    assert missing == ("credentials are not configured" in answer.stdout) == (not sandbox.model.requests)


@pytest.mark.parametrize(("remote", "found"), [({"baseUrl": HERE, "apiKey": "placeholder"}, True), ({}, False)])
def test_an_index_of_keywords_is_outdated_once_the_default_provider_has_a_key(sandbox, verdict, remote, found):
    faults.set_search(sandbox, remote=remote)
    assert ("index_model_changed" in verdict()[0]) == found
