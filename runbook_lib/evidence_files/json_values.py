"""JSON and JSON Lines. `json.loads` reads only one value, and would let a repeated key win in silence."""

import json
import math
import re
from collections.abc import Iterator
from typing import Any

from runbook_lib.evidence_files.columns import refuse, repeated

_NOT_SPACE = re.compile(r"\S")


def json_values(text: str) -> Iterator[Any]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys, parse_float=_number, parse_constant=_number)
    position = 0
    while start := _NOT_SPACE.search(text, position):
        try:
            value, position = decoder.raw_decode(text, start.start())
        except ValueError as error:
            refuse("The file is not usable JSON.", "Correct it.", str(error))
        yield value


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        twice = repeated(key for key, _ in pairs)
        refuse("A record has a key twice.", "Remove one.", f"It is {twice:.80}, in {mapping!r:.160}")
    return mapping


def _number(text: str) -> float | str:
    """Python writes NaN for a missing number. It passes through as text, so that our own output stays JSON."""
    return value if math.isfinite(value := float(text)) else text
