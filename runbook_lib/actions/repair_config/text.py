"""Changes one value in JSON5 text and leaves every other byte, comments included; and masks secrets. No I/O."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyjson5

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
