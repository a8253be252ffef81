"""The way round pydantic takes only what pydantic would, and gives the same."""

import subprocess
import sys

import pytest
from support.program import PROGRAM

from bash_agent import Settings, load_settings
from bash_agent.config.table import Table
from bash_agent.config.values import Config

pytestmark = pytest.mark.usefixtures("work")
TOOL = {"description": "d", "command": "ls"}
VALUES = [
    *(None, True, False, 0, 1, -1, 2, 600, 10**12, 0.5, 1.0, 2.5, float("nan"), float("inf")),
    *(
        "",
        " ",
        "0",
        "1",
        "007",
        "1.0",
        "1.5",
        " 3 ",
        "1e3",
        "٣",
        "-1",
        "nan",
        "on",
        "OFF",
        "yes",
        "x",
        "a,b",
        "é",
        "\udcff",
    ),
    *(
        "ask",
        "plain",
        "chat",
        "text",
        "files,calc",
        "local",
        "local\n",
        "ssh://h",
        "http://h/v1/",
        "[",
        '["a", 1]',
        "[]",
        "~/x",
    ),
    *(
        [],
        ["a", "b,c"],
        ["calc"],
        [1],
        [None],
        ("a",),
        {},
        {"a": "b"},
        {"a": 1},
        '{"a": "b"}',
        '{"a": {}}',
        b"1",
    ),
    *({"a": {"top_p": 1}}, {"a": {"top_p": "9"}}, {"a": {"approve": "all"}}, {"a": TOOL}, {"a b": TOOL}),
    *(
        {"a": {"command": "ls"}},
        {"a": TOOL | {"parameters": {"p": "q"}}},
        {"a": TOOL | {"parameters": {"-": "q"}}},
    ),
]


def spelt(value):
    if isinstance(value, Table):
        value = value.pick(*(key for key in value.kinds() if key != "model_config"))
    if isinstance(value, dict):
        return {key: spelt(each) for key, each in value.items()}
    return repr(value)


@pytest.mark.parametrize("key", Config.kinds())
def test_what_is_taken_as_plain_is_what_pydantic_makes_of_it(key):
    taken = 0
    for value in VALUES:
        try:
            plain = Config.plain_values({key: value})[key]
        except ValueError:
            continue
        taken += 1
        assert spelt(plain) == spelt(getattr(Settings(**{key: value}), key)), value
    assert taken


def test_other_forms_are_left_to_pydantic(monkeypatch):
    monkeypatch.setenv("bash_agent_strict", "Yes")
    settings = load_settings(max_steps=" 3 ")
    assert (type(settings), settings.strict, settings.max_steps) == (Settings, True, 3)


def test_the_public_settings_hold_tables_and_hide_keys(config):
    config.write_text(
        'api_key = "k-1"\n[profiles.a]\napi_key = "k-2"\n[custom_tools.t]\ndescription = "d"\ncommand = "ls"'
    )
    settings = load_settings()
    assert settings.model_dump()["profiles"]["a"]["api_key"] == settings.with_profile("a").api_key == "k-2"
    assert Settings(**settings.model_dump()) == settings
    assert "k-" not in repr(settings)


def test_an_ordinary_config_is_read_without_pydantic(config):
    config.write_text('approve = "safe"\ntimeout = 5\n[profiles.a]\nmodel = "m"\ntemperature = 0.2')
    argv = [sys.executable, "-X", "importtime", PROGRAM, "check", "ls", "--allow", "make", "--undo-days", "3"]
    done = subprocess.run(argv, capture_output=True, text=True, check=True)
    assert "tomllib" in done.stderr
    assert "pydantic" not in done.stderr
