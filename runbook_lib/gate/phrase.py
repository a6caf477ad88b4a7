"""What it means for a text to hold the phrase that an operator is tracing."""

import re
import unicodedata

from runbook_lib.errors import UsageError

MAX_PHRASE = 1000


def plain(text: str) -> str:
    """Case, line breaks and Markdown emphasis do not make another phrase."""
    return " ".join(unicodedata.normalize("NFC", text).lower().replace("*", "").replace("`", "").split())


class Phrase:
    def __init__(self, text: str) -> None:
        self.text = plain(text)
        if not self.text or len(text) > MAX_PHRASE:
            raise UsageError(
                "bad_phrase", "A phrase to trace must have words, and at most 1,000 characters.", "Give a few words."
            )
        self.words = re.findall(r"\w+", self.text)
        # The words that JSON and bytes.lower() leave as they are, the rarest first.
        stable = (word for word in self.words if word.isascii() or word == word.upper())
        self._marks = [word.encode() for word in sorted(stable, key=len, reverse=True)]
        # "port 80" is not in "port 8080", nor "cat" in "category"; but "Thursday" is in "Thursdays".
        before = "(?<![a-z0-9])" if re.match("[a-z0-9]", self.text) else ""
        after = r"(?![.,]?\d)" if self.text[-1].isdigit() else "(?:e?s)?(?![a-z0-9])" * ("a" <= self.text[-1] <= "z")
        self._whole = re.compile(before + re.escape(self.text) + after)

    def is_in(self, text: str) -> bool:
        return self.text in (flat := plain(text)) and bool(self._whole.search(flat))

    def may_be_in(self, data: bytes) -> bool:
        lower = data.lower()
        return all(mark in lower for mark in self._marks)
