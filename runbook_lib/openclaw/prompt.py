"""What a chat is given of the workspace's files: by OpenClaw's rules, and by its own report of the last turn."""

import math
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from runbook_lib.files import children, is_readable, last_change
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.chats import Entry, skips_prompt_files
from runbook_lib.openclaw.config import dig, text_of
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import read_text
from runbook_lib.openclaw.policy import Chat, Obstacle, Setting, chat_of, model_of, setting_of, shared
from runbook_lib.openclaw.search import OWN_PLUGIN, memory_plugin
from runbook_lib.openclaw.trust import untrusted_files

MEMORY_FILES = ("MEMORY.md", "USER.md")
KINDS = {
    "private": "a private chat",
    "group": "a group or channel",
    "job": "a scheduled job",
    "subagent": "a sub-agent",
}
_FILE_ALLOWANCE = 20_000
_TOTAL_ALLOWANCE = 60_000
_SMALLEST_ALLOWANCE = 64
_LARGEST_FILE_BYTES = 2 * 2**20
_HEAD_SHARE = 0.75
# Of an AGENTS.md that is too long, the start, the end and a digest of its rules each get a share.
_INSTRUCTIONS, _INSTRUCTION_SHARES, _LONGEST_RULE = "AGENTS.md", (0.45, 0.15, 0.35), 240
_RULES = (  # the first kind is served first
    re.compile(r"\b(agents\.md|scoped|required|must|never|do not|security|secret|credential)\b", re.I),
    re.compile(r"^(#{1,6}|[-*+]|\d+[.)]) |\b(owner|test|validation|command|commit|push|github|pr)\b", re.I),
)
_REMARKS, _DIGEST_REMARKS = 116, 68  # about as many characters say what was left out
_WIDE = "utf-16-le"  # JavaScript counts characters in these units


class Loaded(NamedTuple):
    length: int
    allowance: int
    head: str  # all of the file, if it fits
    tail: str = ""
    refused: bool = False  # for its form
    spare: int = 0  # characters of its allowance that a cut leaves to the later files

    @property
    def used(self) -> int:
        return 0 if self.refused else min(self.length, self.allowance) - self.spare

    @property
    def cut(self) -> bool:
        return self.length > self.allowance


class Report(NamedTuple):
    """OpenClaw's own record of one turn."""

    key: str
    time: float  # in seconds
    files: dict[str, tuple[int, int]]  # the characters that each had, and that the model was given

    def knows(self, path: Path) -> bool:
        return last_change(path) <= self.time


def allowance_of(install: Install, agent: Agent) -> int:
    """The characters that all files share."""
    return _limit(install, agent, "bootstrapTotalMaxChars", _TOTAL_ALLOWANCE)


def binding_limit(install: Install, agent: Agent, name: str, allowance: int) -> str:
    """What gave a file no more than this allowance."""
    if name == "USER.md" and allowance == install.dialect.user_allowance:
        return f"No setting lifts {name} above {allowance:,} characters"
    if allowance == _limit(install, agent, "bootstrapMaxChars", _FILE_ALLOWANCE):
        return f"{setting_of(install, agent, 'bootstrapMaxChars').key}: {allowance}"
    total = setting_of(install, agent, "bootstrapTotalMaxChars")
    return f"{total.key}: {allowance_of(install, agent)}, which all files of the prompt share"


def prompt_of(
    install: Install, agent: Agent, *, without: Collection[str] = (), report: Report | None = None
) -> dict[str, Loaded]:
    """By file name. The files share one allowance, and MEMORY.md comes last."""
    each, left = _limit(install, agent, "bootstrapMaxChars", _FILE_ALLOWANCE), allowance_of(install, agent)
    present = {path.name: path for path in children(agent.workspace)}
    if "MEMORY.md" in present:  # OpenClaw then takes the first run for finished
        without = {*without, "BOOTSTRAP.md"}
    prompt = {}
    for name in install.dialect.prompt_files:
        if name in without or name not in present or not is_readable(path := present[name]):
            continue
        if report and not report.knows(path):  # an edit also changes what is left for the later files
            report = None
        if (size := os.path.getsize(path)) > _LARGEST_FILE_BYTES:
            prompt[name] = Loaded(size, 0, "")
            continue
        wide = (read_text(path) or "").rstrip().encode(_WIDE)
        length = len(wide) // 2
        if _is_refused(install, path):
            prompt[name] = Loaded(length, length, "", refused=True)
            continue
        own = install.dialect.user_allowance if name == "USER.md" else None
        allowance = min(each, own or each, left) if left >= _SMALLEST_ALLOWANCE else 0
        had, given = report.files.get(name, (0, 0)) if report else (0, 0)
        if name == _INSTRUCTIONS and length > allowance > 0:
            prompt[name] = _digested(wide, allowance, given if had == length else 0)
        else:
            if had == length and 0 < given < min(length, allowance) - _SMALLEST_ALLOWANCE:
                allowance = given  # files that a hook adds take their share too
            prompt[name] = Loaded(length, allowance, *_kept(name, wide, allowance))
        left -= prompt[name].used
    return prompt


def withheld_from(install: Install, agent: Agent, chat: Chat, report: Report | None = None) -> dict[str, Obstacle]:
    """The files that the chat is not given, with the first reason for each. A report outweighs the rules."""
    withheld: dict[str, Obstacle] = {}
    for names, obstacle in _rules(install, agent, chat):
        withheld = {name: obstacle for name in names if os.path.lexists(agent.workspace / name)} | withheld
    if not report:
        return withheld
    if any(name in report.files for name in MEMORY_FILES):  # the plugin lets them through, whatever they hold
        withheld = {name: obstacle for name, obstacle in withheld.items() if obstacle.code != "memory_plugin"}
    absent = [name for name, obstacle in withheld.items() if obstacle.certain and name not in report.files]
    expected = prompt_of(install, agent, without=absent)
    for name in MEMORY_FILES:
        if name not in expected or not expected[name].head or not report.knows(agent.workspace / name):
            continue
        had, given = report.files.get(name, (0, 0))
        if had and not given and not all(report.knows(agent.workspace / other) for other in expected):
            continue  # it found no room beside files that have changed since
        if seen := _observed(report, name, expected[name], withheld.pop(name, None)):
            withheld[name] = seen
    return withheld


def last_report(install: Install, agent: Agent, chat: Chat, entries: list[Entry]) -> Report | None:
    """That of this chat, or else of the latest one like it. One that is older than the config proves nothing."""
    since = config_changed(install)
    # Such turns load no file, and leave their report in the chat all the same.
    has_light_turns = setting_of(install, agent, "heartbeat.lightContext").value or _injection(install, agent).value
    for entry in sorted(entries, key=lambda entry: entry.key != chat.key):
        stored, other = dig(entry.data, "systemPromptReport"), chat_of(install, agent, entry.key)
        time, files = dig(stored, "generatedAt"), dig(stored, "injectedWorkspaceFiles")
        is_alike = (other.kind, other.sandbox) == (chat.kind, chat.sandbox) and chat.kind != "job"
        if not (isinstance(time, int | float) and isinstance(files, list)) or time / 1000 < since:
            continue
        if (other.key == chat.key or is_alike) and (files or not has_light_turns):
            return Report(entry.key, time / 1000, dict(_sizes(files)))
    return None


def guards_trust(install: Install) -> bool:
    """Whether an untrusted file is withheld. With no memory plugin, nothing is."""
    return install.dialect.checks_provenance and memory_plugin(install) == OWN_PLUGIN


def config_changed(install: Install) -> float:
    return max(map(last_change, (install.config.path, *install.config.includes)))


def _sizes(files: list[Mapping[str, object]]) -> Iterator[tuple[str, tuple[int, int]]]:
    for file in reversed(files):  # the workspace's own come before those of the same name that are added
        had, given = dig(file, "rawChars"), dig(file, "injectedChars")
        if isinstance(had, int) and isinstance(given, int) and not dig(file, "missing"):
            yield text_of(dig(file, "name")), (had, given)


def _observed(report: Report, name: str, expected: Loaded, suspected: Obstacle | None) -> Obstacle | None:
    had, given = report.files.get(name, (0, 0))
    if given and had == expected.length:
        return None
    if given:
        evidence = f"The last turn of {report.key} got a {name} of {had:,} characters; ours has {expected.length:,}"
        return Obstacle("prompt_unexplained", evidence, certain=False)
    evidence = f"The last turn of {report.key} got no {name}"
    if not suspected:
        return Obstacle("prompt_unexplained", evidence)
    code = "memory_plugin_withholds" if suspected.code == "memory_plugin" else suspected.code
    return Obstacle(code, f"{suspected.evidence}\n{evidence}", suspected.setting)


def _rules(install: Install, agent: Agent, chat: Chat) -> Iterator[tuple[Collection[str], Obstacle]]:
    dialect, injection = install.dialect, _injection(install, agent)
    if injection.value == "never" or (injection.value and skips_prompt_files(install, agent, chat.key)):
        yield dialect.prompt_files, Obstacle("prompt_switched_off", str(injection), injection.to("always"))

    given = {"job": dialect.job_files, "subagent": dialect.subagent_files}.get(chat.kind, dialect.prompt_files)
    unseen = {name for name in dialect.prompt_files if name not in given}
    if chat.kind == "group" and not dialect.groups_get_memory:
        unseen.add("MEMORY.md")
    yield unseen, Obstacle("session_gets_no_file", f"{chat.key} is {KINDS[chat.kind]}")

    if guards_trust(install):
        untrusted = set(untrusted_files(install))
        for name in MEMORY_FILES:
            if agent.workspace / name in untrusted:
                yield [name], Obstacle("memory_untrusted", str(agent.workspace / name))
    elif dialect.checks_provenance and memory_plugin(install):
        slot = shared(install, "plugins.slots.memory")
        yield MEMORY_FILES, Obstacle("memory_plugin", str(slot), slot.to(OWN_PLUGIN), certain=False)

    model = model_of(install, agent)
    if model.startswith(("openai/", "codex/")) and not install.config.get("models.providers.openai.baseUrl"):
        yield ["MEMORY.md"], Obstacle("prompt_left_to_runtime", f"The model is {model}", certain=False)


def _injection(install: Install, agent: Agent) -> Setting:
    """Its value is None if the files are always loaded."""
    setting = setting_of(install, agent, "contextInjection")
    return Setting(setting.key, None) if setting.value == "always" else setting


def _limit(install: Install, agent: Agent, key: str, default: int) -> int:
    value = setting_of(install, agent, key).value
    return int(value) if isinstance(value, int | float) and 1 <= value < math.inf else default


def _is_refused(install: Install, path: Path) -> bool:
    stays_inside = Path(os.path.realpath(path)).is_relative_to(os.path.realpath(path.parent))
    return path.stat().st_nlink > 1 or (path.is_symlink() and not (stays_inside and install.dialect.loads_inner_links))


def _kept(name: str, wide: bytes, allowance: int) -> tuple[str, str]:
    """The start and the end of a file that is too long: OpenClaw drops the middle and says so in its place."""
    length = len(wide) // 2
    if length <= allowance:
        return wide.decode(_WIDE), ""
    head = tail = 0
    for _ in range(3):
        remark = f"[...truncated, read {name} for full content...]…(truncated {name}: kept {head}+{tail} chars of )…"
        room = max(0, allowance - len(f"{remark}{length}") - 5)
        head, tail = int(room * _HEAD_SHARE), int(room * (1 - _HEAD_SHARE))
    return wide[: 2 * head].decode(_WIDE, "ignore"), wide[2 * (length - tail) :].decode(_WIDE, "ignore")


def _digested(wide: bytes, allowance: int, given: int) -> Loaded:
    """The digest counts as part of the tail. `given` is what a report says that it all came to, if there is one."""
    head, tail, room = (int(allowance * share) for share in _INSTRUCTION_SHARES)
    lines = [" ".join(line.split())[:_LONGEST_RULE] for line in wide.decode(_WIDE).split("\n")]
    chosen: dict[int, str] = {}
    for rule in _RULES:
        for number, line in enumerate(lines):
            if number not in chosen and len(line) <= room and rule.search(line):
                chosen[number], room = line, room - len(line) - 1
    digest = "".join(f"{chosen[number]}\n" for number in sorted(chosen))
    used = given or head + tail + len(digest) + _REMARKS + _DIGEST_REMARKS * bool(digest)
    start, end = wide[: 2 * head].decode(_WIDE, "ignore"), wide[len(wide) - 2 * tail :].decode(_WIDE, "ignore")
    return Loaded(len(wide) // 2, allowance, start, digest + end, spare=max(0, allowance - used))
