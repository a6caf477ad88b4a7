"""Rewrites the parts of the manual that come from the code: `make docs`. A test keeps them current."""

import inspect
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from runbook_lib.cli import app
from runbook_lib.gate.findings import CAUSES, FINDINGS, as_cause
from runbook_lib.gate.reasons import Finding
from runbook_lib.gate.rules import RULES
from runbook_lib.gate.vocabulary import ACTIONS, LAYER_MEANINGS, SYMPTOMS, permitted_actions
from runbook_lib.incident.publish import receipts_schema

DOCS = Path(__file__).parents[1] / "docs"
_SHARED_FROM = 3
_BLOCK = re.compile(r"(<!-- generated: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "".join("| " + " | ".join(str(cell).replace("|", "\\|") for cell in line) + " |\n" for line in lines)


def _code(*names: object) -> str:
    return ", ".join(f"`{name}`" for name in names if name)


def _rules() -> str:
    rows = ((r.rule, r.when, _code(r.state, r.state_for_repair), _code(r.reason), r.next) for r in RULES)
    return _table(["#", "When", "State", "Reason code", "Next step"], rows)


def _layers() -> str:
    rows = (
        (_code(layer), words, _code(*permitted_actions(layer)) or "none") for layer, words in LAYER_MEANINGS.items()
    )
    return _table(["Layer", "Looks like", "Actions that it permits, narrowest first"], rows)


def _actions() -> str:
    rows = (
        (_code(name), "reset" if one.is_reset else "repair", one.summary, "stopped" if one.stops_gateway else "runs on")
        for name, one in ACTIONS.items()
    )
    return _table(["Action", "Kind", "Does", "Gateway"], rows)


def _symptoms() -> str:
    rows = ((_code(name), one.words, _code(*one.layers)) for name, one in SYMPTOMS.items())
    return _table(["Symptom", "In words", "Layers that can cause it"], rows)


def _findings() -> str:
    rows = (
        (_code(f.code), _code(f.layer), _kind(f), _code(f.action), f.text) for f in map(as_cause, FINDINGS.values())
    )
    return _table(["Code", "Layer", "Kind", "Action", "Meaning"], rows)


def _kind(finding: Finding) -> str:
    kind = finding.severity if finding.certain else "suspicion"
    return f"limit, or {kind}" if finding.code in CAUSES else kind


def _commands() -> str:
    """An option that several commands have in the same words is explained once."""
    commands = dict(_leaves(app, "runbook"))
    uses = Counter(option for command in commands.values() for option in _options(command))
    shared = [option for option, count in uses.items() if count >= _SHARED_FROM]
    pages = (_describe(name, command, shared) for name, command in commands.items())
    return "\n".join([_table(["Shared option", "Meaning"], shared), *pages])


def _leaves(command: Any, name: str) -> Iterator[tuple[str, Any]]:
    for word, member in getattr(command, "commands", {}).items():
        yield from _leaves(member, f"{name} {word}")
    if not hasattr(command, "commands"):
        yield name, command


def _options(command: Any) -> list[tuple[str, str]]:
    return [
        (
            _code(" ".join(filter(None, (p.opts[0], p.metavar)))),
            p.help + (f" Default: {p.default}." if p.show_default else ""),
        )
        for p in command.params
        if p.param_type_name == "option" and p.opts != ["--json"]
    ]


def _describe(name: str, command: Any, shared: Sequence[tuple[str, str]]) -> str:
    arguments = [p.metavar or p.name.upper() for p in command.params if p.param_type_name == "argument"]
    own = [option for option in _options(command) if option not in shared]
    also = ", ".join(option[0] for option in _options(command) if option in shared)
    parts = [f"### `{' '.join([name, *arguments])}`\n", f"{inspect.cleandoc(command.help)}\n"]
    parts += [_table(["Option", "Meaning"], own)] if own else []
    return "\n".join([*parts, f"Shared: {also}.\n"] if also else parts)


_PARTS: dict[str, Callable[[], str]] = {
    "rules": _rules,
    "layers": _layers,
    "actions": _actions,
    "symptoms": _symptoms,
    "findings": _findings,
    "commands": _commands,
}


def current_pages() -> dict[Path, str]:
    """What each file under docs/ should hold."""
    pages = {
        page: _BLOCK.sub(lambda block: block[1] + _PARTS[block[2]]() + block[3], page.read_text("utf-8"))
        for page in DOCS.glob("*.md")
    }
    return pages | {DOCS / "receipts.schema.json": receipts_schema()}


if __name__ == "__main__":
    for path, text in current_pages().items():
        if path.read_text("utf-8") != text:
            path.write_text(text, "utf-8")
