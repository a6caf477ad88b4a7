"""Moves chosen parts of an overlong MEMORY.md or USER.md into a note of their own, which search finds."""

import os
import re
from itertools import count
from pathlib import Path

from runbook_lib.actions.merging import Section, cut_out, sections_of
from runbook_lib.actions.proposal import NOT_TEXT, TRUST_FIRST, Proposal, Situation, blocked, cannot_search, last_copies
from runbook_lib.diagnosis.evidence import Memory
from runbook_lib.diffs import lines_of
from runbook_lib.files import bytes_in
from runbook_lib.gate.reasons import Option, reason
from runbook_lib.gate.vocabulary import Layer
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.memory import NOTES_FOLDER
from runbook_lib.openclaw.prompt import Loaded, prompt_of
from runbook_lib.openclaw.trust import untrusted_files
from runbook_lib.text import utf8_text

NOTHING_OVERLONG = reason(
    "nothing_overlong", "Every memory file fits into the prompt.", "`runbook check` says what else is wrong."
)
WHICH_SECTIONS = reason(
    "no_section_chosen",
    "Only you can say what the agent may look up instead of always knowing it. This much has to move.",
    "Run again with --section and a heading or a range of lines. Repeat it for several.",
    unit="characters",
)
NO_SUCH_SECTION = reason(
    "no_such_section",
    "What --section names is no range of this file's lines, and not exactly one of its headings.",
    "Run again with one of those listed.",
)
MOVED = reason(
    "lines_moved",
    "These lines move to a new note under the same headings. The agent no longer has them at hand, and must search.",
    unit="lines",
)
_RANGE = re.compile(r"(\d{1,9})-(\d{1,9})")


def propose(situation: Situation) -> Proposal:
    """One file at a time, since a heading or a line number means nothing in another."""
    install, request = situation.install, situation.request
    overlong = [
        (agent, name, loaded)
        for agent in install.agents
        for name, loaded in prompt_of(install, agent).items()
        if request.agent in (None, agent.id) and name in (request.files or ("MEMORY.md", "USER.md")) and loaded.cut
    ]
    if not overlong:
        return blocked(NOTHING_OVERLONG)
    agent, name, loaded = overlong[0]
    path, role = agent.workspace / name, agent.workspace_role
    if (text := utf8_text(bytes_in(path))) is None:
        return blocked(NOT_TEXT.about(role, path))
    if path in untrusted_files(install):  # the new note would be trusted
        return blocked(TRUST_FIRST.about(role, path))
    if unfindable := cannot_search(Memory(install, agent)):
        return blocked(*unfindable)

    sections, lines = sections_of(text), lines_of(text)
    chosen = [_lines_named(asked, sections, len(lines)) for asked in request.sections]
    offers = _offers(sections, lines, loaded)
    if not all(chosen):
        return blocked(NO_SUCH_SECTION.about(role, path).offering(offers))
    going = {number for numbers in chosen for number in numbers}
    staying, moved = cut_out(text, going)
    if (excess := _length(staying) - loaded.allowance) > 0:
        return blocked(WHICH_SECTIONS.about(role, path, amount=excess).offering(offers))

    note = _free_name(agent, name)
    plan = Proposal(losses=last_copies(install, request), remarks=[MOVED.about(role, note, amount=len(going))])
    # The new note comes first, so that no kill can leave the lines nowhere.
    plan.write(note, moved.encode(), "<new note>", Layer.WORKSPACE)
    plan.write_note(path, staying.encode(), "<note 1>", f"what goes moves to {note}")
    return plan


def _lines_named(asked: str, sections: list[Section], length: int) -> range:
    """Counted from 0; empty if `asked` does not name exactly one part."""
    named = [one for one in sections if asked.lstrip("# ").strip().casefold() == one.title.casefold()]
    if named:
        return named[0].lines if len(named) == 1 else range(0)
    first, last = map(int, match.groups()) if (match := _RANGE.fullmatch(asked.strip())) else (0, 0)
    return range(first - 1, last) if 0 < first <= last <= length else range(0)


def _offers(sections: list[Section], lines: list[str], loaded: Loaded) -> list[Option]:
    """Each section, and the lines that the agent does not get as it is."""
    unseen = range(loaded.head.count("\n"), len(lines) - loaded.tail.count("\n"))
    offers = []
    for title, numbers in [("what is left out now", unseen), *((one.title, one.lines) for one in sections)]:
        span, size = f"{numbers.start + 1}-{numbers.stop}", _length("".join(lines[numbers.start : numbers.stop]))
        offers.append(Option(label=f"--section {span}  ({title}, {size:,} characters)", request={"sections": span}))
    return offers


def _length(text: str) -> int:
    """As OpenClaw counts."""
    return len(text.rstrip().encode("utf-16-le")) // 2


def _free_name(agent: Agent, name: str) -> Path:
    """Without a date, since search ranks a dated note lower month by month."""
    names = (agent.workspace / NOTES_FOLDER / f"from-{Path(name).stem.lower()}-{number}.md" for number in count(1))
    return next(path for path in names if not os.path.lexists(path))
