import json
import random

import pyjson5
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runbook_lib.openclaw.config import read_config
from runbook_lib.openclaw.config_text import Setting, applied, masked, parse_setting, with_value


def spread(value, chance, folder, depth=0):
    """Other JSON that OpenClaw reads as `value`, with parts of it moved to included files."""

    def included(part):
        path = folder / f"{chance.getrandbits(40)}.json"
        path.write_text(json.dumps(spread(part, chance, folder, depth + 1)))
        return chance.choice([path.name, str(path), f"../{folder.name}/{path.name}"])

    way, cut = chance.random(), chance.randrange(3)
    if depth > 4:
        return value
    if way < 0.15:
        return {"$include": included(value)}
    if isinstance(value, list):
        joined = way < 0.4 and {"$include": [included(value[:cut]), included(value[cut:])]}
        return joined or [spread(item, chance, folder, depth) for item in value]
    if not isinstance(value, dict):
        return value
    first, own = {}, dict(value)
    for key, member in value.items() if way < 0.6 else ():
        if isinstance(member, list):
            first[key], own[key] = member[:cut], member[cut:]
        elif chance.random() < 0.5:
            first[key] = own.pop(key)
        else:
            first[key] = {} if isinstance(member, dict) else "overridden"
    beside = {key: spread(member, chance, folder, depth) for key, member in own.items()}
    return {"$include": included(first), **beside} if first else beside


def settings():
    return {"list": [{"name": "a"}, {"name": "b"}, {"name": "c"}], "remote": {"token": "t", "url": "u"}, "port": 1}


EDITS = {
    "list[0].name=Boss": lambda data: data["list"][0].update(name="Boss"),
    "list[2].new.key=5": lambda data: data["list"][2].update(new={"key": 5}),
    "list[3].name=d": lambda data: data["list"].append({"name": "d"}),
    "list[1]=": lambda data: data["list"].pop(1),
    "list=[7]": lambda data: data.update(list=[7]),
    "remote.token=": lambda data: data["remote"].pop("token"),
    "remote={url: 'v'}": lambda data: data.update(remote={"url": "v"}),
    "remote=": lambda data: data.pop("remote"),
    "port=2": lambda data: data.update(port=2),
    "absent.key=": lambda data: None,
    "list[9].name=": lambda data: None,
}


@pytest.mark.parametrize("typed", EDITS)
def test_a_setting_lands_where_it_is_read_from_however_the_config_is_split(tmp_path, typed):
    expected, setting = settings(), parse_setting(typed)
    EDITS[typed](expected)
    assert setting.made_in(settings()) == expected
    for seed in range(25):
        (folder := tmp_path / str(seed)).mkdir()
        (root := folder / "openclaw.json").write_text(json.dumps(spread(settings(), random.Random(seed), folder)))
        assert read_config(root, {}).data == settings()
        for path, data in applied({}, root, [setting]).items():
            path.write_bytes(data)
        assert read_config(root, {}).data == expected, seed


@pytest.mark.parametrize(
    ("given", "setting"),
    [
        ("a.list[0].b=5", Setting(("a", "list", "0", "b"), "5")),
        ('a["x.y"].z=k=v', Setting(("a", "x.y", "z"), '"k=v"')),
        ("a={b: 1} // why", Setting(("a",), '{"b": 1}')),
        ("a=", Setting(("a",), None)),
        ("=1", None),
    ],
)
def test_settings_are_read_as_typed(given, setting):
    assert parse_setting(given) == setting


KEYS = st.sampled_from(["a", "b", "//", 'q"', "}", "é"])
VALUES = st.recursive(st.integers(0, 9) | KEYS, lambda inner: st.dictionaries(KEYS, inner) | st.lists(inner))


@given(st.dictionaries(KEYS, VALUES), KEYS, st.sampled_from([None, "[1]"]), st.sampled_from([None, 2]))
def test_an_edit_changes_one_key_and_keeps_strict_json_strict(data, key, value, indent):
    text = with_value(json.dumps({"top": data}, indent=indent), ("top", key), value)
    assert json.loads(text) == {"top": {k: v for k, v in data.items() if k != key} | ({key: [1]} if value else {})}


def test_an_edit_keeps_the_comments_around_it():
    text = with_value("\ufeff{ /* one */ a: 1, // two\r\n 'b': [2,], }", ("a",), None)
    assert ("one" in text, "two" in text, pyjson5.decode(text[1:])) == (True, True, {"b": [2]})


@pytest.mark.parametrize(
    "text",
    [
        '{apiKey: "HUSH"}',
        "{anything: ['HUSH']}",
        '{token: "cut short HUSH',
        "// old key HUSH\n/* HUSH",
        "{token: HUSH:HUSH}",
        '{baseUrl: "https://me:HUSH@host/v1", url: "https://host/hook/HUSH"}',
        '{name: "x, token: "HUSH"}',
        "{pin: 4711}",
    ],
)
def test_no_secret_survives_masking(text):
    assert "HUSH" not in masked(text, {})
    assert "4711" not in masked(text, {})


def test_masking_still_shows_what_differs():
    assert masked('{port: 80, a: "x", b: "y", c: "x"}', {}) == "{port: 80, a: <masked 1>, b: <masked 2>, c: <masked 1>}"
