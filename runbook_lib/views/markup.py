"""Notebook output that survives being untrusted: inline styles only, and tints that suit either theme."""

import html
import re
from dataclasses import dataclass

COLOURS = {"good": "46,160,67", "warn": "210,140,0", "bad": "229,72,77", "plain": "128,128,128"}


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
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", html.escape(text, quote=False))


def box(content: str, tone: str) -> str:
    colour = COLOURS[tone]
    style = f"border-left:6px solid rgb({colour});background:rgba({colour},0.12);padding:10px 14px;margin:6px 0"
    return f'<div style="{style};max-width:62em;line-height:1.5">{content}</div>'
