"""Reads `openclaw reset --dry-run` line by line. Its exit code says nothing: it is 0 when it refuses, too."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

_REMOVE = "[dry-run] remove "
_REFUSE = "Refusing to remove unsafe path: "
_STOP_GATEWAY = "[dry-run] stop gateway service"
_ONBOARD = re.compile(r"Next: openclaw (--profile \S+ )?onboard --install-daemon")
_ABOUT_A_TARGET = re.compile(r"\[dry-run\]|Refusing to remove")  # never chatter, whatever stands before it
_CHATTER = re.compile(
    r"\s*"
    r"|Recommended first: openclaw (--profile \S+ )?backup create"
    r"|[│◇├].*"  # boxed notices about migrations and config warnings
    r"|\[state-migrations\] .*|- (Migrated|Archived|Removed .* legacy source) .*"
    r"|Config \(.*\): best-effort read ignored .*"
    r"|\(node:\d+\) .*Warning: .*|\(Use `node --trace-.*"
)


@dataclass(frozen=True)
class Home:
    """OpenClaw shortens every occurrence of the home folder's text, even within another name."""

    path: str
    prefix: str  # `~`, or `$OPENCLAW_HOME` when that is set

    def shorten(self, path: str) -> str:
        return path.replace(self.path, self.prefix)

    def expand(self, shown: str) -> str | None:
        """The one path that would be shown like this, or None if there could be several."""
        path = self.path + shown.removeprefix(self.prefix) if shown.startswith(self.prefix + "/") else shown
        plain = os.path.isabs(path) and path == os.path.normpath(path) and path.isprintable()
        return path if plain and self.prefix not in path and self.shorten(path) == shown else None


@dataclass
class DryRun:
    removes: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)
    not_understood: list[str] = field(default_factory=list)
    stops_gateway: bool = False
    suggests_onboarding: bool = False


def read_dry_run(stdout: str, stderr: str, expected: Iterable[str], home: Home) -> DryRun:
    """Paths are printed unquoted and may span lines, so those that we expect are recognised first."""
    longest_first = sorted(set(expected), key=len, reverse=True)
    result = DryRun()
    for text in (stdout, stderr):
        text, position = text + "\n", 0
        while position < len(text):
            line = text[position : text.index("\n", position)]
            for verb, paths in ((_REMOVE, result.removes), (_REFUSE, result.refused)):
                if not line.startswith(verb):
                    continue
                start = position + len(verb)
                known = (path for path in longest_first if text.startswith(home.shorten(path) + "\n", start))
                if path := next(known, None) or home.expand(line.removeprefix(verb)):
                    paths.append(path)
                    line = verb + home.shorten(path)
                    break
            else:
                _read_remark(line, result)
            position += len(line) + 1
    return result


def _read_remark(line: str, result: DryRun) -> None:
    if line == _STOP_GATEWAY:
        result.stops_gateway = True
    elif _ONBOARD.fullmatch(line):
        result.suggests_onboarding = True
    elif _ABOUT_A_TARGET.search(line) or not _CHATTER.fullmatch(line):
        result.not_understood.append(line)
