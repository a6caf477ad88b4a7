"""A config reads the same in every form that OpenClaw accepts, and damage is reported, not raised."""

import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runbook_lib.diagnosis import diagnose
from runbook_lib.openclaw.config import MAX_CONFIG_BYTES, copies_of, read_config
from runbook_lib.openclaw.install import locate

DATA = {"agents": {"defaults": {"workspace": "/notes/café"}}, "gateway": {"port": 18789}}
CLEAN = json.dumps(DATA, indent=2, ensure_ascii=False)
FORMS = {
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "escapes": json.dumps(DATA),
    "JSON5": "// mine\n{agents: {defaults: {workspace: '/notes/\\\ncafé',},}, /* hex */ gateway: {port: +0x4965},}",
    "comment without a line end": CLEAN + " // the end",
    "repeated key": '{"gateway": 1,' + CLEAN[1:],
    "variable": CLEAN.replace("/notes", "${NOTES}"),
    "include": '{"$include": "./part.json5", gateway: {port: 18789}}',
}
DAMAGE = {
    "": "unparsable",
    CLEAN[:-3]: "unparsable",
    CLEAN + "}": "unparsable",
    "[]": "unparsable",
    "[" * 5000: "unparsable",
    '{"$include": "absent.json"}': "bad_include",
    '{"$include": "openclaw.json"}': "bad_include",
}


def read(folder, text):
    (folder / "openclaw.json").write_bytes(text.encode())
    return read_config(folder / "openclaw.json", {"NOTES": "/notes"})


@pytest.mark.parametrize("form", FORMS)
def test_every_accepted_form_reads_as_the_clean_one(tmp_path, form):
    (tmp_path / "part.json5").write_text(json.dumps(DATA | {"gateway": {"port": 1}}))
    config = read(tmp_path, FORMS[form])
    assert (config.problem, config.data) == (None, DATA)


@pytest.mark.parametrize("text", DAMAGE, ids=range(len(DAMAGE)))
def test_damage_is_named(tmp_path, text):
    assert read(tmp_path, text).problem == DAMAGE[text]


def test_a_config_past_the_limit_is_not_read(tmp_path):
    (path := tmp_path / "openclaw.json").touch()
    os.truncate(path, MAX_CONFIG_BYTES + 1)
    assert read_config(path, {}).problem == "too_large"


def test_rotated_copies_keep_their_order_whatever_their_times(tmp_path):
    for second, suffix in enumerate((".clobbered.1", ".bak", ".bak.1", ".bak.2", ".last-good")):
        (copy := tmp_path / f"c{suffix}").touch()
        os.utime(copy, (second, second))
    order = ["c.last-good", "c.bak", "c.bak.1", "c.bak.2", "c.clobbered.1"]
    assert [copy.name for copy in copies_of(tmp_path / "c")] == order


KEYS = [
    *("meta.lastTouchedVersion", "env", "env.vars", "gateway.mode", "session.store", "plugins.slots.memory"),
    *("agents.list", "agents.entries", "agents.entries.main.agentDir", "agents.entries.main.workspace"),
    *(f"agents.defaults.{key}" for key in ("workspace", "bootstrapMaxChars", "bootstrapTotalMaxChars")),
    *(f"memory.search.{key}" for key in ("provider", "model", "fallback", "extraPaths", "remote.apiKey")),
]
ODD_TEXT = st.sampled_from(["", "~", "a\0b", "\ud800", "x" * 5000, "${UNSET}", "openai", "2026.9.6", "2026.7.1-2"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | ODD_TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["id", "path", "source"]), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=4))
def test_no_value_of_any_setting_breaks_the_diagnosis(tmp_path, settings):
    config = {}
    for key in sorted(settings, reverse=True):
        *sections, last = key.split(".")
        section = config
        for name in sections:
            section = section.setdefault(name, {})
        section[last] = settings[key]
    (tmp_path / ".openclaw/workspace").mkdir(parents=True, exist_ok=True)
    (tmp_path / ".openclaw/workspace/MEMORY.md").write_text("- A note.\n")
    (tmp_path / ".openclaw/openclaw.json").write_text(json.dumps(config))
    findings = diagnose(locate({"HOME": str(tmp_path)}), fact="never said").findings
    assert {"fact_never_saved", "fact_untraceable"} & {finding.code for finding in findings}
