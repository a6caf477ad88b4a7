"""Changes a setting in the file that OpenClaw reads it from, and leaves every other byte; and masks secrets."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any, NamedTuple

import pyjson5

from runbook_lib.files import bytes_in
from runbook_lib.openclaw.config import strings_in
from runbook_lib.openclaw.mounts import LOCAL, PathMap

Files = dict[Path, bytes]

_INCLUDE = "$include"
_PART = r"""\[["']([^"']+)["']\]|\[(\d+)\]|([^.\[\]=\s]+)"""
_SETTING = re.compile(rf"((?:(?:{_PART})\.?)++)=(?P<value>.*)", re.DOTALL)
# Damaged text is read too, so a string may end with its line and a comment with the file.
_TOKEN = re.compile(
    r"""(?P<comment>//[^\n]*|/\*.*?(?:\*/|\Z))
      | "(?:\\\r\n|\\.|[^"\\\n])*"? | '(?:\\\r\n|\\.|[^'\\\n])*'?
      | [{}\[\],:] | [^\s\ufeff{}\[\],:"'/]+ | /""",
    re.DOTALL | re.VERBOSE,
)
# Only what is known to be harmless is shown: anyone may keep a secret under any key.
_HARMLESS_KEYS = frozenset({
    "$include", "agentDir", "api", "bind", "dmPolicy", "dmScope", "fallback", "file", "id", "lastRunAt",
    "lastRunCommand", "lastRunMode", "lastRunVersion", "lastTouchedAt", "lastTouchedVersion", "mode", "model", "name",
    "primary", "profile", "provider", "workspace",
})  # fmt: skip
_HARMLESS_VALUE = re.compile(r"""true|false|null|["'](\$\{\w+\}|https?://[\w.-]+(:\d+)?(/v\d+)?/?|text|image|)["']""")
_SECRET_KEY = re.compile(r"key|token$|secret|pass|pin|auth|code|phone", re.IGNORECASE)
_SMALL_NUMBER = re.compile(r"-?\d{1,7}(\.\d+)?")
_KEY = re.compile(r"""[A-Za-z_$][\w$]{0,39}|(["'])[^"']*\1""")


class Node(NamedTuple):
    begins: int  # of its key, if it has one
    start: int
    end: int
    members: dict[str, "Node"]  # a list's by their positions


class Setting(NamedTuple):
    key: tuple[str, ...]
    value: str | None  # JSON5 text; None removes the key

    def made_in(self, data: Any) -> Any:
        """A copy of parsed settings, as this one would leave them."""
        if not self.key:
            return pyjson5.decode(self.value or "null")
        part, rest = self.key[0], self._replace(key=self.key[1:])
        removes = self.value is None and not rest.key
        if isinstance(data, list) and part.isdecimal():
            before, (present, *after) = data[: int(part)], data[int(part) :] or [None]
            stays_out = removes or (self.value is None and present is None)
            return before + after if stays_out else [*before, rest.made_in(present), *after]
        if self.value is None and not (isinstance(data, dict) and part in data):
            return data
        members = data if isinstance(data, dict) else {}
        if removes:
            return {key: value for key, value in members.items() if key != part}
        return members | {part: rest.made_in(members.get(part))}


def parse_setting(given: str) -> Setting | None:
    """As `openclaw config set` reads it: JSON5 if it is that, otherwise text. No value removes the key."""
    if not (match := _SETTING.fullmatch(given.strip())):
        return None
    key, value = tuple(map("".join, re.findall(_PART, match[1]))), match["value"].strip()
    try:
        return Setting(key, json.dumps(pyjson5.decode(value), ensure_ascii=False, allow_nan=False))
    except (pyjson5.Json5Exception, ValueError):
        return Setting(key, json.dumps(value, ensure_ascii=False) if value else None)


def digest_at(data: Any, key: Sequence[str]) -> str | None:
    """Stands for the value under a key of parsed settings, which may be a secret. None if there is no value."""
    for part in key:
        members = {str(n): item for n, item in enumerate(data)} if isinstance(data, list) else data
        if not isinstance(members, dict) or part not in members:
            return None
        data = members[part]
    return hashlib.sha256(json.dumps([key, data], sort_keys=True).encode()).hexdigest()


class _Root(NamedTuple):
    file: Path
    paths: PathMap


class _Place(NamedTuple):
    """One of the values that OpenClaw merges into a setting."""

    file: Path
    key: tuple[str, ...]  # within that file
    node: Node
    text: str
    paths: PathMap

    @property
    def opener(self) -> str:
        return self.text[self.node.start]


def applied(files: Files, config: Path, settings: Iterable[Setting], paths: PathMap = LOCAL) -> Files:
    """`files` with the settings made. Whatever is not in `files` is read from the disk, and must parse."""
    files, root = dict(files), _Root(config, paths)
    for key, value in settings:
        if value is None:
            _remove(files, root, key)
        else:
            _set(files, root, key, value)
    return files


def _set(files: Files, root: _Root, key: tuple[str, ...], value: str) -> None:
    places, missing = _places(files, root, key)
    if missing or len(places) == 1 or not value.startswith(("{", "[")):
        _edit(files, places[-1], missing, value)
        return
    # A new object or list would be merged with the others, so it takes the place of them all.
    while len(definitions := _definitions(files, root, key)) > 1:
        _edit(files, definitions[0], (), None)
    _edit(files, definitions[0], (), value)


def _remove(files: Files, root: _Root, key: tuple[str, ...]) -> None:
    """From every file that defines it, since an earlier definition would show through."""
    in_list = _places(files, root, key[:-1])[0][-1].opener == "["
    while definitions := _definitions(files, root, key):
        _edit(files, definitions[0], (), None)
        if in_list:  # the next element has taken its position
            return


def _definitions(files: Files, root: _Root, key: tuple[str, ...]) -> list[_Place]:
    parents, missing = _places(files, root, key[:-1])
    return [] if missing else _members(parents, key[-1])


def _places(files: Files, root: _Root, key: tuple[str, ...]) -> tuple[list[_Place], tuple[str, ...]]:
    """Where as much of `key` as exists is defined, in the order of merging; and the rest of the key."""
    places = _in_force(_expanded(files, _top_of(files, *root)))
    for depth, part in enumerate(key):
        below = [place for member in _members(places, part) for place in _expanded(files, member)]
        if not below:
            return places, key[depth:]
        places = _in_force(below)
    return places, ()


def _members(places: list[_Place], part: str) -> list[_Place]:
    """Objects merge, so each may have the member. Lists are joined, so a position counts through them all."""
    members = [
        place._replace(key=(*place.key, name), node=node)
        for place in places
        for name, node in place.node.members.items()
        if place.opener == "[" or name == part
    ]
    if places[-1].opener == "[":
        return members[int(part) :][:1] if part.isdecimal() else []
    return members


def _expanded(files: Files, place: _Place) -> list[_Place]:
    """What an `$include` stands for: its files in their order, then the keys beside it."""
    include = place.node.members.get(_INCLUDE)
    names = list(strings_in(pyjson5.decode(place.text[include.start : include.end]))) if include else []
    tops = (_top_of(files, place.paths.named_in(place.file, name), place.paths) for name in names)
    included = [inner for top in tops for inner in _expanded(files, top)]
    return included if included and len(place.node.members) == 1 else [*included, place]


def _in_force(places: list[_Place]) -> list[_Place]:
    """A plain value, or one of another type, replaces everything before it."""
    if places[-1].opener not in "{[":
        return places[-1:]
    return list(takewhile(lambda place: place.opener == places[-1].opener, reversed(places)))[::-1]


def _top_of(files: Files, path: Path, paths: PathMap) -> _Place:
    text = (files[path] if path in files else bytes_in(path)).decode(errors="surrogateescape")
    return _Place(path, (), parse(text), text, paths)


def _edit(files: Files, place: _Place, below: tuple[str, ...], value: str | None) -> None:
    key = (*place.key, *below)
    if below and place.opener == "[":  # a new element, whose position in this list is not that in the joined one
        key = (*place.key, str(len(place.node.members)), *below[1:])
    files[place.file] = with_value(place.text, key, value).encode(errors="surrogateescape")


def parse(text: str) -> Node:
    """`text` must be valid JSON5."""
    tokens = _tokens(text)

    def value(first: re.Match[str], begins: int) -> Node:
        last, members = first, dict[str, Node]()
        while first[0] in "{[" and (last := next(tokens))[0] not in "}]":
            if last[0] == ",":
                continue
            if first[0] == "[":
                members[str(len(members))] = value(last, last.start())
            else:
                (key,), _colon = pyjson5.decode(f"{{{last[0]}:0}}"), next(tokens)
                members[key] = value(next(tokens), last.start())
        return Node(begins, first.start(), last.end(), members)

    return value(next(tokens), 0)


def descend(text: str, key: Sequence[str]) -> list[Node]:
    """The root, then the node of each part of `key` for as long as the text has one."""
    nodes = [parse(text)]
    for part in key:
        if part not in nodes[-1].members:
            break
        nodes.append(nodes[-1].members[part])
    return nodes


def with_value(text: str, key: Sequence[str], value: str | None) -> str:
    """`value` is JSON5 text; None removes the key. A position past a list's end adds to the list."""
    nodes = descend(text, key)
    node, missing = nodes[-1], key[len(nodes) - 1 :]
    if value is None:
        return text if missing else _without(text, nodes[-2], node)
    for part in reversed(missing[1:]):
        value = f"{{{json.dumps(part)}: {value}}}"
    opener = text[node.start]
    if missing and opener == "[" and missing[0].isdecimal():
        at = max((member.end for member in node.members.values()), default=node.start + 1)
        return text[:at] + (", " if node.members else "") + value + text[at:]
    if missing and opener == "{":
        at = min((member.begins for member in node.members.values()), default=node.start + 1)
        indent = re.search(r"\r?\n[ \t]*\Z", text[:at])
        gap = "," + (indent[0] if indent else " ") if node.members else ""
        return f"{text[:at]}{json.dumps(missing[0])}: {value}{gap}{text[at:]}"
    return text[: node.start] + (f"{{{json.dumps(missing[0])}: {value}}}" if missing else value) + text[node.end :]


def _without(text: str, parent: Node, node: Node) -> str:
    """One comma goes with it, so that strict JSON stays strict."""
    head, tail = text[: node.begins], text[node.end :]
    after = next(_tokens(tail))
    if after[0] == ",":
        tail = tail[: after.start()] + tail[after.end() :]
    elif len(parent.members) > 1:
        *_, before = _tokens(head)
        head = head[: before.start()] + head[before.end() :]
    own_line = re.match(r"[ \t]*\r?\n", tail)
    return (re.sub(r"\r?\n[ \t]*\Z", "", head) if own_line else head) + tail


def masked(text: str, seen: dict[str, int]) -> str:
    """Each hidden value becomes a number from `seen`, so that a diff still shows which ones differ."""
    tokens = list(_TOKEN.finditer(text))
    words = [token for token in tokens if not token["comment"]]
    shown = set()
    for n, token in enumerate(words):
        before = [word[0] for word in words[max(n - 2, 0) : n]]
        key = before[0].strip("\"'") if before[1:] == [":"] else ""
        is_key = before[-1:] != [":"] and [word[0] for word in words[n + 1 : n + 2]] == [":"]
        if (
            token[0] in "{}[],:"
            or (is_key and _KEY.fullmatch(token[0]))
            or _HARMLESS_VALUE.fullmatch(token[0])
            or (key in _HARMLESS_KEYS and re.fullmatch(r"""(["'])[^"'@]*\1""", token[0]))
            or (key and not _SECRET_KEY.search(key) and _SMALL_NUMBER.fullmatch(token[0]))
        ):
            shown.add(token.start())

    def hide(token: re.Match[str]) -> str:
        if token.start() in shown:
            return token[0]
        return f"<{'comment' if token['comment'] else 'masked'} {seen.setdefault(token[0], len(seen) + 1)}>"

    return _TOKEN.sub(hide, text)


def _tokens(text: str) -> Iterator[re.Match[str]]:
    return (token for token in _TOKEN.finditer(text) if not token["comment"])
