"""Imports point one way, toward the rules."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import runbook_lib
from runbook_lib.gate.vocabulary import ACTIONS

PACKAGE = Path(runbook_lib.__file__).parent
# A part may import only from the rows above its own.
LAYERS = (
    ("errors", "files", "git", "paths", "progress", "text", "waiting"),
    ("dates", "diffs", "gate", "places", "snapshot"),
    ("openclaw",),
    ("diagnosis",),
    ("incident",),
    ("actions", "report"),
    ("stages", "notebook"),
    ("runner",),
    ("front", "training"),
    ("cli",),
    ("__main__",),
)
RANK = {part: rank for rank, parts in enumerate(LAYERS) for part in parts}
MODULES = sorted(path.relative_to(PACKAGE) for path in PACKAGE.rglob("*.py") if path != PACKAGE / "__init__.py")


def imports_of(module):
    for node in ast.walk(ast.parse((PACKAGE / module).read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def parts_used_by(module):
    return {name.split(".")[1] for name in imports_of(module) if name.startswith("runbook_lib.")}


def test_no_part_imports_its_own_row_or_a_later_one():
    wrong = [
        f"{module} imports {used}"
        for module in MODULES
        for used in parts_used_by(module)
        if used != (part := module.parts[0].removesuffix(".py")) and RANK[used] >= RANK[part]
    ]
    assert not wrong


def test_the_rules_import_nothing_that_does_io():
    pure = {"collections", "enum", "pydantic", "re", "typing", "unicodedata", "runbook_lib"}
    used = {
        name.split(".")[0]
        for module in MODULES
        if module.parts[0] == "gate"
        for name in imports_of(module)
        if module.stem != "evidence_files"
    }
    assert used <= pure


def test_only_the_openclaw_part_and_the_drill_spell_out_an_openclaw_command():
    command = re.compile(r'\.run\(\s*"(agent|backup|config|doctor|gateway|memory|reset)"')
    parts = {module.parts[0] for module in MODULES if command.search((PACKAGE / module).read_text())}
    assert parts - {"training"} == {"openclaw"}


def test_only_the_openclaw_part_and_the_drill_know_how_its_releases_differ():
    knowing = re.compile(r"\bdialect\b|\bDIALECTS\b|dialect_of")
    parts = {module.parts[0] for module in MODULES if knowing.search((PACKAGE / module).read_text())}
    assert parts - {"training"} == {"openclaw"}


def test_the_work_takes_the_environment_from_the_install_that_it_is_given():
    inner = [module for module in MODULES if module.parts[0] in ("openclaw", "diagnosis", "actions", "stages")]
    assert [module for module in inner if "os.environ" in (PACKAGE / module).read_text()] == []


@pytest.mark.parametrize("action", ACTIONS)
def test_every_action_has_its_module(action):
    assert list(PACKAGE.glob(f"actions/{ACTIONS[action].module}*"))


def test_the_command_starts_without_the_heavy_libraries():
    heavy = "{'pandas', 'pydantic', 'papermill', 'IPython', 'jinja2', 'psutil'}"
    probe = f"import sys, runbook_lib.cli; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", probe], text=True).strip() == ""
