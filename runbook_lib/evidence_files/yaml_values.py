"""YAML as JSON's kinds of value, built from PyYAML's events.

`yaml.safe_load` would let a repeated key win in silence and turn `007`, `1.10` or `no` into other values.
Even in C it is four times slower, and needs over a gigabyte for 100,000 records.
"""

import re
from collections.abc import Iterator
from typing import Any, NoReturn

import yaml

from runbook_lib.evidence_files.columns import refuse

_WORDS = {
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    **dict.fromkeys(("null", "Null", "NULL", "~", ""), None),
}
_NUMBER = re.compile(r"-?\d{1,18}(\.\d+)?")


def yaml_values(text: str, max_expansion: int) -> Iterator[Any]:
    """Each document that is not empty. Aliases may stand for at most `max_expansion` characters in all."""
    builder = _Builder(text, max_expansion)
    try:
        while event := builder.next_event():
            if isinstance(event, yaml.NodeEvent) and (value := builder.value(event)) is not None:
                yield value
    except yaml.YAMLError as error:
        refuse("The file is not usable YAML.", "Correct it.", str(error))


def _plain(text: str) -> Any:
    """An unquoted scalar is a number only if that number is written the same way."""
    if text in _WORDS:
        return _WORDS[text]
    if match := _NUMBER.fullmatch(text):
        number = float(text) if match[1] else int(text)
        return number if str(number) == text else text
    return text


def _refuse_at(event: Any, problem: str) -> NoReturn:
    refuse(f"Line {event.start_mark.line + 1} is not usable YAML.", "Correct it.", problem)


class _Builder:
    def __init__(self, text: str, max_expansion: int) -> None:
        self.next_event: Any = yaml.CBaseLoader(text).get_event
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._room = max_expansion

    def value(self, event: Any) -> Any:
        if type(event) is yaml.AliasEvent:
            return self._alias(event)
        if event.tag:
            _refuse_at(event, "Tags are not supported.")
        room, last = self._room, event
        if type(event) is yaml.ScalarEvent:
            result = event.value if event.style else _plain(event.value)
        elif type(event) is yaml.MappingStartEvent:
            result, last = self._mapping()
        else:
            result = []
            while type(last := self.next_event()) is not yaml.SequenceEndEvent:
                result.append(self.value(last))
        if event.anchor:
            size = last.end_mark.index - event.start_mark.index + room - self._room
            self._anchors[event.anchor] = result, size
        return result

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            _refuse_at(event, "An alias names no earlier anchor.")
        result, size = self._anchors[event.anchor]
        self._room -= size
        if self._room < 0:
            _refuse_at(event, "Aliases expand beyond the size limit.")
        return result

    def _mapping(self) -> tuple[dict[str, Any], Any]:
        result: dict[str, Any] = {}
        while type(key := self.next_event()) is not yaml.MappingEndEvent:
            if type(key) is not yaml.ScalarEvent:
                _refuse_at(key, "A key is not plain text.")
            if key.value in result:
                _refuse_at(key, f"The key {key.value!r:.80} appears twice.")
            result[key.value] = self.value(self.next_event())
        if "<<" in result:
            merged = result.pop("<<")
            for inherited in merged if isinstance(merged, list) else [merged]:
                if not isinstance(inherited, dict):
                    _refuse_at(key, "Only mappings can be merged.")
                result = inherited | result
        return result, key
