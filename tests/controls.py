"""Reads and works widgets without a browser."""

import html
import re

import ipywidgets as widgets


def walk(widget):
    yield widget
    for child in getattr(widget, "children", ()):
        yield from walk(child)


def markup(panel):
    panel.refresh()
    shown = (one for one in walk(panel) if isinstance(one, widgets.HTML | widgets.Output))
    return "\n".join(one.outputs[0]["data"]["text/html"] if hasattr(one, "outputs") else one.value for one in shown)


def text(panel):
    return html.unescape(re.sub(r"<style>.*?</style>|<[^>]+>", "", markup(panel), flags=re.DOTALL))


def buttons(panel):
    panel.refresh()
    return {one.description: one for one in walk(panel) if isinstance(one, widgets.Button)}


def press(panel, words):
    [button] = (one for label, one in buttons(panel).items() if words in label)
    button.click()


def fill(panel, label, value):
    [field] = (
        one for one in walk(panel) if label in (getattr(one, "description", ""), getattr(one, "placeholder", ""))
    )
    field.value = value


def choose(panel, words):
    [radio] = (one for one in walk(panel) if isinstance(one, widgets.RadioButtons))
    [radio.label] = (label for label, _ in radio.options if words in label)
