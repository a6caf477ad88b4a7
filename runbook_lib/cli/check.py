"""`runbook check`: the diagnosis from files alone."""

import os
import re
import shlex
import shutil
import sys
import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from runbook_lib.cli.common import (
    agent_option,
    backup_dir_option,
    chosen_install,
    emit,
    fact_option,
    json_flag,
    profile_option,
    wrong_fact_option,
)
from runbook_lib.errors import GateClosed
from runbook_lib.text import at_most, counted, printable

if TYPE_CHECKING:
    from runbook_lib.diagnosis.summary import Allowance, Copy, Summary
    from runbook_lib.diagnosis.trail import Trail
    from runbook_lib.gate.choice import Choice
    from runbook_lib.gate.reasons import Finding, FindingReceipt

Options = dict[str, Any]  # those that were given, by their names in Python

_WIDEST = 100
_PLACES_SHOWN = 3
_COLOURS = {"Fault": "red", "Suspicion": "yellow", "Notice": "cyan"}
_GUESSES = {"fact_near_match": "fact", "wrong_fact_near_match": "wrong_fact"}  # and the option that takes one
# The finding, and the one that says the same with a better next step.
_SUPERSEDED = {"fact_searchable": "fact_loaded", "fact_only_in_chat": "fact_left_chat"}
_TO_FILL_IN = re.compile(r"`runbook run [^`]*(KEY=VALUE|TEXT)`")
_NOT_SAVED_YET = ("save_tools_denied", "sandbox_cannot_save")  # lifting these brings no fact back
_UNITS = {"day": 86_400, "hour": 3600, "minute": 60}


@click.command()
@fact_option
@wrong_fact_option
@agent_option
@click.option("--session", help="The key of the chat, job or sub-agent in question. By default, the main chat.")
@backup_dir_option
@profile_option
@click.option("--removed-on-purpose", is_flag=True, help="The notes or settings that are gone were meant to go.")
@json_flag
def check(as_json: bool, **options: Any) -> None:
    """Diagnose every agent from files alone. It starts no OpenClaw and changes nothing.

    Exits with 3 if it finds a fault. --agent and --session narrow only the trace of a phrase.
    """
    findings = _check(options, as_json=as_json)
    guess = next((finding for finding in findings if finding.code in _GUESSES), None)
    if guess and not as_json and sys.stdin.isatty() and sys.stdout.isatty():
        choices = click.IntRange(0, len(guess.quotes))
        if number := click.prompt("\nTrace which line? (0 for none)", type=choices, default=0):
            click.echo()
            findings = _check(options | {_GUESSES[guess.code]: guess.quotes[number - 1]}, as_json=False)
    if any(finding.severity == "fault" for finding in findings):
        sys.exit(GateClosed.exit_code)


def _check(options: Options, *, as_json: bool) -> "list[Finding]":
    from runbook_lib.diagnosis import diagnose
    from runbook_lib.diagnosis.summary import summary_of
    from runbook_lib.gate.choice import choose, first_failing
    from runbook_lib.openclaw.mounts import shown as shown_path

    install = chosen_install(options["profile"])
    findings, right, wrong, memories = diagnose(install, **{k: v for k, v in options.items() if k != "profile"})
    choice, fault, summary = choose(findings), first_failing(findings), summary_of(memories)
    if as_json:
        answer = {"layer": choice.layer, "action": choice.action, "findings": [each.model_dump() for each in findings]}
        tables = {name: [row._asdict() for row in getattr(summary, name)] for name in ("allowances", "copies")}
        emit(answer | summary._asdict() | tables)
        return findings
    codes = {(finding.code, finding.agent) for finding in findings}
    shown = [finding for finding in findings if (_SUPERSEDED.get(finding.code), finding.agent) not in codes]
    blocks = [
        [
            printable(f"Checked {shown_path(install.state)} ({', '.join(each.id for each in install.agents)})"),
            *_summary(summary),
        ],
        *(_trail(trail, wanted=True) for trail in _telling(right)),
        *(_trail(trail, wanted=False) for trail in _telling(wrong)),
        *(_finding(finding, shown, options) for finding in shown),
        _verdict(choice, fault, shown, options),
    ]
    click.echo("\n\n".join("\n".join(block) for block in blocks))
    return findings


def _wrapped(text: str, indent: str = "  ") -> list[str]:
    width = min(shutil.get_terminal_size().columns, _WIDEST)
    return textwrap.wrap(printable(text), width, initial_indent="  ", subsequent_indent=indent, break_on_hyphens=False)


def _command(verb: str, options: Options) -> str:
    words = ["runbook", verb]
    for name, value in (options | {"container": os.environ.get("RUNBOOK_CONTAINER")}).items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            words.append(flag)
        elif value and (name != "session" or options["fact"]):  # by itself, it would name a chat to start afresh
            words += (word for each in (value if isinstance(value, list) else [value]) for word in (flag, str(each)))
    return printable(shlex.join(words))


def _summary(summary: "Summary") -> Iterator[str]:
    yield from _wrapped(f"Examined: {', '.join(summary.examined)}.", "    ")
    if summary.unexamined:
        yield from _wrapped(f"Not examined: {'; '.join(summary.unexamined)}.", "    ")
    for agent in dict.fromkeys(each.agent for each in summary.allowances):
        shares = ", ".join(_share(each) for each in summary.allowances if each.agent == agent)
        yield from _wrapped(f"Prompt of {agent}: {shares}.", "    ")
    agents_by_copy: dict[str, list[str]] = {}
    for copy in summary.copies:
        agents_by_copy.setdefault(_age(copy), []).append(copy.agent)
    for words, agents in agents_by_copy.items():
        yield from _wrapped(f"Newest copy of memory ({', '.join(agents)}): {words}.", "    ")


def _age(copy: "Copy") -> str:
    if copy.seconds_old is None:
        return "no snapshot or git commit. `runbook snapshot create` makes one"
    unit = next((unit for unit, seconds in _UNITS.items() if copy.seconds_old >= seconds), "minute")
    changed = f"; {counted(copy.notes_changed, 'note')} changed since" if copy.notes_changed else ""
    return f"a {copy.kind}, {counted(copy.seconds_old // _UNITS[unit], unit)} old{changed}"


def _share(allowance: "Allowance") -> str:
    if not allowance.allowed:
        return f"no room for {allowance.file}"
    share = f"{allowance.characters / allowance.allowed:.0%} of {allowance.allowed:,}"
    return f"{allowance.file} {share}" if allowance.file else f"{share} characters"


def _finding(finding: "Finding", findings: "list[Finding]", options: Options) -> Iterator[str]:
    kind = "Notice" if finding.severity == "notice" else "Fault" if finding.certain else "Suspicion"
    agent = f", agent {finding.agent}" if finding.agent else ""
    yield f"{click.style(kind, fg=_COLOURS[kind], bold=True)} {finding.code} (layer {finding.layer}{agent})"
    yield from _wrapped(finding.text)
    option = _GUESSES.get(finding.code)
    for number, line in enumerate(printable(finding.detail).splitlines(), 1):
        yield f"    {number}. {line}" if option else f"    {line}"
    command = _next_command(finding, options)
    yield from _wrapped(f"Next: {_TO_FILL_IN.sub('the command below', finding.next) if command else finding.next}")
    # Each list is whole, so the second would take back what the first has granted.
    rival = next(each for each in findings if _key(each) == _key(finding))
    if command and finding.setting and rival.setting != finding.setting:
        yield f"    It is the same setting as for {rival.code}. Mend that first, then check again."
    elif command:
        yield f"    For the first: {command}" if option else f"    {command}"


def _next_command(finding: "Finding", options: Options) -> str | None:
    if option := _GUESSES.get(finding.code):
        return _command("check", options | {option: finding.quotes[0]})
    if finding.setting and (finding.action or "--set" in finding.next):
        return _to_set([finding], options)
    if finding.quotes and "--save" in finding.next:
        agent = options["agent"] if finding.code == "fact_with_other_agent" else finding.agent or options["agent"]
        return _command("run", options | {"agent": agent, "save": finding.quotes[0]})
    return None


def _to_set(causes: "list[Finding]", options: Options) -> str:
    """The incident is verified by its phrases, so it is given them only if the change can bring that about."""
    if causes[0].severity == "notice" or causes[0].code in _NOT_SAVED_YET:
        options = options | {"fact": None, "wrong_fact": None}
    settings = {_key(cause): cause.setting for cause in reversed(causes) if cause.setting}
    return _command("run", options | {"layer": "config", "set": sorted(settings.values())})


def _key(finding: "Finding") -> str:
    return finding.setting.partition("=")[0]


def _telling(trails: "list[Trail]") -> "list[Trail]":
    """The agents that have the phrase anywhere."""
    return [trail for trail in trails if trail.saved or trail.indexed or (trail.chats and trail.chats.earlier)]


def _trail(trail: "Trail", *, wanted: bool) -> Iterator[str]:
    memory, chats = trail.memory, trail.chats
    no_index = "cannot be read" if memory.stored_index is None else "" if memory.search.enabled else "not in use"
    obstacle = next((memory.withheld[name] for name in trail.saved if name in memory.withheld), None)
    no_prompt = "in the part that does not fit" if trail.cut_off else "not in a file that is loaded"
    no_search = "not until it is indexed" if trail.due else "not in a file that is searched"
    stopper = min(trail.stoppers, key=lambda each: each.layer == "none", default=None) if trail.due else None
    said = [f"{key} (current)" for key in chats.current] or [f"{n} (earlier)" for n in chats.earlier] if chats else []
    # Each step: where the phrase is, else why not, and whether that is known.
    steps = {
        "Markdown": (trail.saved, "", True),
        "Index": (
            trail.indexed + [line.place for line in trail.indexed_chats],
            no_index,
            memory.stored_index is not None,
        ),
        "Search": (trail.searchable, stopper.code if stopper else no_search, not stopper or stopper.layer != "none"),
        "Prompt": (trail.loaded, obstacle.code if obstacle else no_prompt, not obstacle or obstacle.certain),
        "Chats": (said, "" if chats else "cannot be read", chats is not None),
    }
    broken = _broken_step(trail) if wanted else None
    yield click.style(
        f"The trail of the {'fact' if wanted else 'wrong fact'} ({printable(memory.chat.key)})", bold=True
    )
    for step, (places, why, is_known) in steps.items():
        if trail.saved or step not in ("Search", "Prompt"):
            where = printable(", ".join(at_most(_PLACES_SHOWN, places))) or why
            mark = click.style("  <- the trail breaks here", fg="red") if step == broken and is_known else ""
            yield f"  {step:<9} {'yes' if places else 'no' if is_known else '?':<4}{where}".rstrip() + mark


def _broken_step(trail: "Trail") -> str | None:
    if not trail.saved:
        return "Markdown"
    if not trail.loaded and (trail.cut_off or not trail.due or (trail.searchable and not trail.reaches)):
        return "Prompt"
    if trail.reaches:
        return None
    return "Search" if trail.stoppers else "Index"


def _verdict(
    choice: "Choice", fault: "FindingReceipt | None", findings: "list[Finding]", options: Options
) -> Iterator[str]:
    if not fault:
        yield click.style("No fault found.", fg="green", bold=True) + " Layer: none."
        traced = (finding for finding in findings if finding.code.startswith(("fact_", "wrong_fact_")))
        if answer := next(traced, None):
            yield from (line.strip() for line in _wrapped(answer.text))
        else:
            yield 'If it forgot something, trace a few words of it: runbook check --fact "..."'
            yield "If one chat has drifted, files cannot show that: runbook run --symptom drifted"
    elif not choice.layer:
        yield click.style("Uncertain: files cannot settle it.", fg="yellow", bold=True)
        yield f"To settle it: {fault.next}"
    else:
        yield click.style(f"First failing layer: {choice.layer}.", fg="red", bold=True)
        first = next(finding for finding in findings if finding is fault)
        if choice.action:
            causes = [first, *(each for each in findings if each.severity == "fault" and each.action == first.action)]
            command = _to_set(causes, options) if first.setting else _command("run", options)
            yield f"The narrowest action is {choice.action}. To start it: {command}"
        else:
            yield f"No reset is needed: follow the next step of {fault.code}."
