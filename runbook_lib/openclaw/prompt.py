"""What a new chat is given of the workspace's files, within OpenClaw's allowances."""

import math
import os
from pathlib import Path
from typing import NamedTuple

from runbook_lib.files import children, is_readable
from runbook_lib.openclaw.agents import Agent
from runbook_lib.openclaw.config import dig
from runbook_lib.openclaw.install import Install
from runbook_lib.openclaw.memory import read_text

_FILE_ALLOWANCE = 20_000
_TOTAL_ALLOWANCE = 60_000
_SMALLEST_ALLOWANCE = 64
_LARGEST_FILE_BYTES = 2 * 2**20
_HEAD_SHARE = 0.75
_WIDE = "utf-16-le"  # JavaScript counts characters in these units


class Loaded(NamedTuple):
    length: int
    allowance: int
    head: str  # all of the file, if it fits
    tail: str = ""
    refused: bool = False  # for its form

    @property
    def cut(self) -> bool:
        return self.length > self.allowance


def prompt_of(install: Install, agent: Agent) -> dict[str, Loaded]:
    """By file name. The files share one allowance, and MEMORY.md comes last."""

    def setting(key: str) -> object:
        return dig(agent.settings, key) or install.config.get(f"agents.defaults.{key}")

    def limit(key: str, default: int) -> int:
        value = setting(key)
        return int(value) if isinstance(value, int | float) and 1 <= value < math.inf else default

    if setting("contextInjection") == "never":
        return {}
    each, left = limit("bootstrapMaxChars", _FILE_ALLOWANCE), limit("bootstrapTotalMaxChars", _TOTAL_ALLOWANCE)
    present = {path.name: path for path in children(agent.workspace)}
    prompt = {}
    for name in install.dialect.prompt_files:
        if name not in present or not is_readable(present[name]):
            continue
        if (size := os.path.getsize(present[name])) > _LARGEST_FILE_BYTES:
            prompt[name] = Loaded(size, 0, "")
            continue
        text = read_text(present[name]) or ""
        wide = text.rstrip().encode(_WIDE)
        length = len(wide) // 2
        if _is_refused(install, present[name]):
            prompt[name] = Loaded(length, length, "", refused=True)
            continue
        own = install.dialect.user_allowance if name == "USER.md" else None
        allowance = min(each, own or each, left) if left >= _SMALLEST_ALLOWANCE else 0
        prompt[name] = Loaded(length, allowance, *_kept(name, wide, allowance))
        left -= min(length, allowance)
    return prompt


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
