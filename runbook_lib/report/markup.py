"""Notebook output that survives being untrusted: inline styles only, and tints that suit either theme."""

import html
import re
from dataclasses import dataclass

COLOURS = {"good": "46,160,67", "warn": "210,140,0", "bad": "229,72,77", "plain": "128,128,128"}
CODE = re.compile(r"`([^`]+)`")


class Verbatim(str):
    """What a person typed, or a folder's name. In any other string, backticks mark code."""


@dataclass(frozen=True)
class View:
    html: str
    text: str

    def _repr_html_(self) -> str:
        # The classes keep MathJax from typesetting whatever stands between two dollar signs.
        return f'<div class="tex2jax_ignore mathjax_ignore">{self.html}</div>'

    def __repr__(self) -> str:
        return self.text


def inline(text: str) -> str:
    """Escaped text, with `code` set as code."""
    escaped = html.escape(text, quote=False)
    return escaped if isinstance(text, Verbatim) else CODE.sub(r"<code>\1</code>", escaped)


def box(content: str, tone: str) -> str:
    colour = COLOURS[tone]
    style = f"border-left:6px solid rgb({colour});background:rgba({colour},0.12);padding:10px 14px;margin:6px 0"
    return f'<div style="{style};max-width:62em;line-height:1.5">{content}</div>'
