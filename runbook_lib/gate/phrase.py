"""What it means for a text to hold the phrase that an operator is tracing."""

import re
import unicodedata
from typing import NamedTuple

from runbook_lib.errors import UsageError

MAX_PHRASE = 1000
# Chinese, Japanese, Korean and Thai, in which a space does not end every word.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"

_EXCERPT = 160
_TOKEN = re.compile(r"[a-z0-9_-]*")
_SHORTEST_KEY, _SHORTEST_START = 16, 6


class Line(NamedTuple):
    """Private: it quotes a note or a chat."""

    place: str
    number: int  # from 1; 0 if it is not known
    text: str

    def __str__(self) -> str:
        return f"{self.place}:{self.number}: {self.text}" if self.number else f"{self.place}: {self.text}"


def plain(text: str) -> str:
    """Case, line breaks and Markdown emphasis do not make another phrase."""
    return " ".join(_unstyled(text).split())


def _unstyled(text: str) -> str:
    return unicodedata.normalize("NFC", text).lower().replace("*", "").replace("`", "")


def excerpt(line: str, around: str) -> str:
    """A line without its bullet, or the part of a long one that surrounds a word."""
    line = re.sub(r"^[-*+>#]+\s+", "", line.strip("\ufeff \t\r"))
    start = max(0, min(line.lower().find(around) - _EXCERPT // 3, len(line) - _EXCERPT))
    part = line[start : start + _EXCERPT]
    if start:  # whole words only, so that the excerpt can itself be traced
        part = re.sub(r"^\S{0,30}\s", "", part)
    return (re.sub(r"\s\S{0,30}$", "", part) if start + _EXCERPT < len(line) else part).strip()


class Phrase:
    def __init__(self, text: str) -> None:
        self.text = plain(text)
        if not self.text or len(text) > MAX_PHRASE:
            raise UsageError(
                "bad_phrase", "A phrase to trace must have words, and at most 1,000 characters.", "Give a few words."
            )
        self.words: list[str] = re.findall(r"\w+", self.text)
        # The words that JSON and bytes.lower() leave as they are, the rarest first.
        stable = (word for word in self.words if word.isascii() or word == word.upper())
        self._marks = [word.encode() for word in sorted(stable, key=len, reverse=True)]
        # "port 80" is not in "port 8080", nor "cat" in "category"; but "Thursday" is in "Thursdays".
        before = "(?<![a-z0-9])" if re.match("[a-z0-9]", self.text) else ""
        after = r"(?![.,]?\d)" if self.text[-1].isdigit() else "(?:e?s)?(?![a-z0-9])" * ("a" <= self.text[-1] <= "z")
        self._whole = re.compile(before + re.escape(self.text) + after)
        self._start = re.compile(f"{before}{re.escape(self.text)}(?=({_TOKEN.pattern}))")
        self._longest = max(self.text.split(" "), key=len)
        self._last_token = _TOKEN.findall(self.text[::-1])[0][::-1]

    def is_in(self, text: str) -> bool:
        if self._longest not in _unstyled(text):  # most texts end here, at a fifth of the cost
            return False
        return self.text in (flat := plain(text)) and bool(self._whole.search(flat) or self._starts_a_key(flat))

    def may_be_in(self, data: bytes, *, is_lower: bool = False) -> bool:
        lower = data if is_lower else data.lower()
        return all(map(lower.__contains__, self._marks))

    def lines_in(self, place: str, text: str) -> list[Line]:
        """Of a text that holds it. Where it runs over several lines, the first with its longest word."""
        lines, longest = list(enumerate(text.split("\n"), 1)), max(self.words or [self.text], key=len)
        held = [(number, line) for number, line in lines if self.is_in(line)]
        held = held or [(number, line) for number, line in lines if longest in plain(line)][:1]
        return [
            Line(place, number, excerpt(line, self.text if self.text in line.lower() else longest))
            for number, line in held
        ]

    def _starts_a_key(self, flat: str) -> bool:
        """Nobody types the whole of a key or a token."""
        tokens = (self._last_token + match[1] for match in self._start.finditer(flat))
        is_telling = len(self._last_token) >= _SHORTEST_START
        return is_telling and any(len(token) >= _SHORTEST_KEY and re.search(r"\d", token) for token in tokens)
