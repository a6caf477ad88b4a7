"""`runbook check`: the diagnosis from files alone."""

import os
import shutil
import sys
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from runbook_lib.cli.common import agent_option, emit, fact_option, json_flag, profile_option, wrong_fact_option
from runbook_lib.errors import GateClosed
from runbook_lib.text import at_most, printable

if TYPE_CHECKING:
    from runbook_lib.diagnosis.trail import Trail
    from runbook_lib.gate.choice import Choice
    from runbook_lib.gate.reasons import Finding, FindingReceipt

_WIDEST = 100
_PLACES_SHOWN = 3
_COLOURS = {"Fault": "red", "Suspicion": "yellow", "Notice": "cyan"}


@click.command()
@fact_option
@wrong_fact_option
@agent_option
@profile_option
@click.option("--removed-on-purpose", is_flag=True, help="The notes or settings that are gone were meant to go.")
@json_flag
def check(
    fact: str | None,
    wrong_fact: str | None,
    agent: str | None,
    profile: str | None,
    removed_on_purpose: bool,
    as_json: bool,
) -> None:
    """Diagnose every agent from files alone. It starts no OpenClaw and changes nothing.

    Exits with 3 if it finds a fault. --agent narrows only the trace of a phrase.
    """
    from runbook_lib.diagnosis import diagnose
    from runbook_lib.gate.choice import choose, first_failing
    from runbook_lib.openclaw.install import require_install

    install = require_install(os.environ, profile)
    findings, right, wrong = diagnose(
        install, agent=agent, fact=fact, wrong_fact=wrong_fact, removed_on_purpose=removed_on_purpose
    )
    choice, fault = choose(findings), first_failing(findings)
    if as_json:
        emit({"layer": choice.layer, "action": choice.action, "findings": [dict(finding) for finding in findings]})
    else:
        agents = ", ".join(each.id for each in install.agents)
        blocks = [
            [printable(f"Checked {install.state} ({agents})")],
            *(_trail(trail, wanted=True) for trail in _telling(right)),
            *(_trail(trail, wanted=False) for trail in _telling(wrong)),
            *map(_finding, findings),
            _verdict(choice, fault, has_options=bool(fact or wrong_fact or profile or removed_on_purpose)),
        ]
        click.echo("\n\n".join("\n".join(block) for block in blocks))
    if fault:
        sys.exit(GateClosed.exit_code)


def _wrapped(text: str) -> list[str]:
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    return textwrap.wrap(text, width, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)


def _finding(finding: "Finding") -> Iterator[str]:
    kind = "Notice" if finding.severity == "notice" else "Fault" if finding.certain else "Suspicion"
    about = [f"layer {finding.layer}", *([f"agent {finding.agent}"] if finding.agent else [])]
    yield f"{click.style(kind, fg=_COLOURS[kind], bold=True)} {finding.code} ({', '.join(about)})"
    yield from _wrapped(finding.text)
    yield from (f"    {line}" for line in printable(finding.detail).splitlines())
    yield from _wrapped(f"Next: {finding.next}")


def _telling(trails: "list[Trail]") -> "list[Trail]":
    """The agents that have the phrase anywhere; if none has, all of them."""
    return [trail for trail in trails if trail.saved or trail.indexed or any(trail.chats or ())] or trails


def _trail(trail: "Trail", *, wanted: bool) -> Iterator[str]:
    memory, chats = trail.memory, trail.chats
    no_index = "cannot be read" if memory.stored_index is None else "" if memory.search.enabled else "search is off"
    no_prompt = "in the part that does not fit" if trail.cut_off else "not in a file that is loaded"
    said = [f"{key} (current)" for key in chats.current] or [f"{n} (earlier)" for n in chats.earlier] if chats else []
    is_due = memory.search.enabled and any(name in memory.indexable for name in trail.saved)
    steps = [
        ("Markdown", trail.saved, "", True),
        ("Index", trail.indexed, no_index, is_due and bool(memory.index.sources or not trail.loaded)),
        ("Prompt", trail.loaded, no_prompt if trail.saved else "", bool(trail.cut_off) or not trail.searchable),
        ("Chats", said, "" if chats else "cannot be read", False),
    ]
    broken = next((step for step, places, _, needed in steps if wanted and needed and not places), None)
    yield click.style(f"The trail of the {'fact' if wanted else 'wrong fact'} (agent {memory.agent.id})", bold=True)
    for step, places, why, _ in steps:
        where = printable(", ".join(at_most(_PLACES_SHOWN, places))) or why
        mark = click.style("  <- the trail breaks here", fg="red") if step == broken else ""
        yield f"  {step:<9} {'yes' if places else '?' if why == 'cannot be read' else 'no':<4}{where}".rstrip() + mark


def _verdict(choice: "Choice", fault: "FindingReceipt | None", *, has_options: bool) -> Iterator[str]:
    if not fault:
        yield click.style("No fault found.", fg="green", bold=True) + " Layer: none."
        if not has_options:
            yield 'If it forgot something, trace a few words of it: runbook check --fact "..."'
            yield "If one chat has drifted, files cannot show that: runbook run --symptom drifted"
    elif not choice.layer:
        yield click.style("Uncertain: the evidence fits no layer.", fg="yellow", bold=True)
        yield f"To settle it: {fault.next}"
    else:
        yield click.style(f"First failing layer: {choice.layer}.", fg="red", bold=True)
        if choice.action:
            command = "runbook run, with the same options" if has_options else "runbook run"
            yield f"The narrowest action is {choice.action}. To start it: {command}"
        else:
            yield f"Nothing is lost, and no repair is needed: follow the next step of {fault.code}."
