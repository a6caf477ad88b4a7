"""A phrase that must go: how to find it in bytes, in any case and however JSON has escaped it, and how to blot it out.

A `Phrase` asks whether a text says something. This asks whether any byte of it is left, so it matches more widely.
"""

import re
import unicodedata
from collections.abc import Iterator

from runbook_lib.errors import UsageError
from runbook_lib.gate.phrase import MAX_PHRASE

FORGOTTEN = b"[forgotten]"

_FEWEST_LETTERS = 3
_DISTINCTIVE = 10  # characters; a shorter phrase turns up by chance inside words, hashes and binary data
_SHARED_START = 3
_CONTEXT = 300
_GAP = rb"(?:[\s*`]|\\+[nrt]|\xc2\xa0)+"
_EMPHASIS = rb"[*`]{0,3}"
_WORD_START = rb"(?:(?<![a-z0-9\\])|(?<=\\[nrt])|(?<=\\\\)|(?<=\\)(?![nrtu]))"
_KEY = re.compile(r"(?=[\w+/=.-]*\d)(?=[\w+/=.-]*[a-z])[\w+/=.-]{20,}|\b(sk|pk|gh[pousr]|xox[a-z]|glpat)[-_]\w", re.I)
_SECRET_WORD = re.compile(r"\b(pass(word|phrase|code)?|pin|token|secret|api.?key)\b", re.I)
_BEFORE_NUMBER = re.compile(rb'(":\s?|[\[,]\s*)-?(\d+\.)?\Z')
_AFTER_NUMBER = re.compile(rb"(\.\d+)?(e-?\d+)?\s*[,\]}]")
_IN_UUID = re.compile(rb"[0-9a-f]{8}(-[0-9a-f]{4}){0,3}-\Z")
_NAMING = rb"type|role|id|parentId|session(Id|Key|File)|workspaceDir|cwd|api|provider|model|stopReason|timestamp"
_IN_NAMING_VALUE = re.compile(rb'[{,]\s*"(%s)":\s?"[^"]*\Z' % _NAMING)
_IN_KEY, _KEY_END = re.compile(rb'[{,]\s*"[^"\s]*\Z'), re.compile(rb'[^"\s\\]*":')


class Needle:
    def __init__(self, typed: str) -> None:
        text = unicodedata.normalize("NFC", " ".join(typed.split()).strip('"\\ '))
        if sum(map(str.isalnum, text)) < (_FEWEST_LETTERS if text.isascii() else 2) or len(text) > MAX_PHRASE:
            message = "A phrase to forget needs at least three letters or digits, and at most 1,000 characters."
            raise UsageError("bad_phrase", message, "Give the words, or the whole key.")
        if re.search("[\0-\x1f\ud800-\udfff]", text):
            raise UsageError("bad_phrase", "The phrase is not UTF-8 text.", "Type or paste it again.")
        if re.search(_pattern(text), FORGOTTEN, re.I):
            raise UsageError("bad_phrase", "That is the mark that stands for what was forgotten.", "Give other words.")
        self.is_distinctive = len(text) >= _DISTINCTIVE
        self.looks_secret = bool(_KEY.search(text) or _SECRET_WORD.search(text))
        self._is_number = text.replace(".", "").isdecimal()
        # Whatever holds the phrase holds each of these, once it is in lower case. The longest comes first.
        self._marks = sorted(dict.fromkeys(re.findall(rb"[a-z0-9]+", text.encode().lower())), key=len, reverse=True)
        body, is_key = _pattern(text), bool(_KEY.search(text.split()[-1]))
        # A full-text index stores each word by itself, less the start that it shares with the word before.
        is_one_word = len(self._marks) == 1 and len(self._marks[0]) >= _DISTINCTIVE + _SHARED_START
        self._word_end = self._marks[0][_SHARED_START:] if is_one_word and text.isalnum() else None
        if not (self.is_distinctive or is_key):
            body = _WORD_START * _is_plain(text[0]) + body + rb"(?![a-z0-9])" * _is_plain(text[-1])
        # The start of a key stands for all of it.
        self._pattern = re.compile(body + rb"[\w-]*" * is_key, re.I)

    def may_be_in(self, data: bytes) -> bool:
        return all(map(data.lower().__contains__, self._marks))

    def is_in(self, data: bytes) -> bool:
        return self.may_be_in(data) and any(self.matches(data))

    def resembles(self, data: bytes) -> bool:
        """For the raw bytes of a database."""
        return self._word_end in data.lower() if self._word_end else self.is_in(data)

    def matches(self, data: bytes) -> Iterator[re.Match[bytes]]:
        """Digits that are a JSON number or part of a UUID were never said by anyone."""
        for match in self._pattern.finditer(data):
            before = _before(match) if self._is_number else b""
            is_value = _BEFORE_NUMBER.search(before) and _AFTER_NUMBER.match(data, match.end())
            if not (is_value or _IN_UUID.search(before)):
                yield match

    def names_something(self, data: bytes) -> bool:
        """Whether JSON has it in a key, or in a value by which OpenClaw tells its records apart."""
        return data.startswith((b"{", b"[")) and any(
            _IN_NAMING_VALUE.search(before := _before(match))
            or (_IN_KEY.search(before) and _KEY_END.match(data, match.end()))
            for match in self.matches(data)
        )

    def inside_words(self, data: bytes) -> bool:
        return any(_before(one)[-1:].isalpha() or data[one.end() :][:1].isalpha() for one in self.matches(data))

    def blotted(self, data: bytes) -> bytes:
        """Byte for byte, so that every length and offset that OpenClaw has recorded stays true."""
        result = bytearray(data)
        for match in self.matches(data):
            result[match.start() : match.end()] = re.sub(rb"[^\r\n]", b"#", match[0])
        return bytes(result)

    def replaced(self, data: bytes, mark: bytes) -> bytes:
        parts, position = [], 0
        for match in self.matches(data):
            parts += [data[position : match.start()], mark]
            position = match.end()
        return b"".join([*parts, data[position:]])

    def cut_from_note(self, note: bytes) -> bytes:
        """The rest of each line stays. A line that said nothing else goes."""
        emptied = rb"(?m)^[ \t>*+#`\"'-]*(?:\d+\. )?\xff[ \t*`\"'.!]*(?:\r?\n|\Z)"
        if b"\xff" in note:  # not UTF-8, so this byte is no safe stand-in
            return self.replaced(note, FORGOTTEN)
        return re.sub(emptied, b"", self.replaced(note, b"\xff")).replace(b"\xff", FORGOTTEN)


def _before(match: re.Match[bytes]) -> bytes:
    return match.string[max(0, match.start() - _CONTEXT) : match.start()]


def _is_plain(character: str) -> bool:
    return character.isascii() and character.isalnum()


def _pattern(text: str) -> bytes:
    words = (_EMPHASIS.join(map(_spellings, re.findall(r"\w+|\W", word))) for word in text.split())
    return _GAP.join(words)


def _spellings(part: str) -> bytes:
    return b"".join(character.encode() if _is_plain(character) else _any_form(character) for character in part)


def _any_form(character: str) -> bytes:
    """In either case, composed or not, as UTF-8 or in JSON's escapes, which nested JSON escapes again."""
    if character in '"\\/':
        return rb"\\+" if character == "\\" else rb"\\*" + character.encode()
    cases = (character, character.lower(), character.upper())
    forms = sorted({unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD")})
    spelt = (b"".join(b"(?:%s|%s)" % (re.escape(one.encode()), _escaped(one)) for one in form) for form in forms)
    return b"(?:%s)" % b"|".join(spelt)


def _escaped(character: str) -> bytes:
    return b"".join(rb"\\+u" + unit.encode() for unit in character.encode("utf-16-be").hex(" ", 2).split())
