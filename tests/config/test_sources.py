import re
from pathlib import Path

import pytest

from bash_agent.config.choice import NVIDIA_URL, OPENAI_URL, address
from bash_agent.config.settings import Settings
from bash_agent.config.sources import load
from bash_agent.config.values import DOTENV_RULES, FAR_SETTINGS, OPTIONS, Config, ModelOptions
from bash_agent.errors import UsageError

ROOT = Path(__file__).parents[2]
pytestmark = pytest.mark.usefixtures("work")


def settings(**flags):
    return load(flags, None).settings


def test_the_order_is_flag_environment_dotenv_config_default(config, monkeypatch):
    assert settings().max_steps == 200
    config.write_text("max_steps = 4")
    assert settings().max_steps == 4
    Path(".env").write_text("BASH_AGENT_MAX_STEPS=3")
    assert settings().max_steps == 3
    monkeypatch.setenv("BASH_AGENT_MAX_STEPS", "2")
    assert settings().max_steps == 2
    assert settings(max_steps="1").max_steps == 1


def test_every_flag_is_a_setting():
    assert OPTIONS.keys() <= Settings.model_fields.keys()


def test_lists_add_up(config, monkeypatch):
    config.write_text('allow = ["make"]')
    monkeypatch.setenv("BASH_AGENT_ALLOW", "node, npm")
    assert settings(allow=["*"]).allow == ["make", "node", "npm", "*"]


@pytest.mark.parametrize("uncomment", [False, True])
@pytest.mark.parametrize("windows", [False, True])
def test_the_examples_load(config, uncomment, windows):
    for example, path in (("config.example.toml", config), (".env.example", Path(".env"))):
        text = (ROOT / example).read_text()
        text = re.sub(r"(?m)^# (\w+ ?=|\[)", r"\1", text) if uncomment else text
        path.write_bytes(("\ufeff" + text.replace("\n", "\r\n") if windows else text).encode())
    loaded = load({}, None)
    assert loaded.notices == []
    assert loaded.settings.profiles["ollama"].model == "qwen3"
    assert (loaded.settings.strict, bool(loaded.settings.custom_tools)) == (uncomment, uncomment)


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("config", 'modle = "x"', ["config.toml", "modle", "Did you mean model"]),
        ("config", 'approve = "yes"', ["config.toml", "approve", "'reads'"]),
        ("config", "max_steps = 0", ["max_steps", "greater than 0"]),
        ("config", "model = nemotron", ["config.toml", "model", "line 1", '"value"']),
        ("config", "model = \u201cx\u201d", ["model", "left double quotation mark"]),
        ("config", 'base_url = "localhost:1"', ["base_url", "http://"]),
        ("config", 'injection_regex = "["', ["injection_regex", "regular expression"]),
        ("config", 'target = "host"', ["target", "ssh://"]),
        ("config", "version = 2", ["version", "upgrade"]),
        ("config", '_env_file = "x"', ["_env_file", "unknown key"]),
        ("config", '[profiles.a]\nbaseurl = "x"', ["profiles.a", "Did you mean base_url"]),
        ("config", 'profile = "a"', ["config.toml", "[profiles.a]"]),
        ("config", 'model = "x"'.encode("utf-16"), ["config.toml", "UTF-16"]),
        ("config", "#" * 2_000_000, ["config.toml", "1 MB"]),
        (".env", "BASH_AGENT_MODLE=x", [".env", "BASH_AGENT_MODLE", "BASH_AGENT_MODEL?"]),
        (".env", "BASH_AGENT_TOP_P=high", [".env", "BASH_AGENT_TOP_P", "number"]),
        (".env", 'BASH_AGENT_MODEL="x', [".env", "BASH_AGENT_MODEL", "quotes"]),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_mistake_gets_one_line_with_file_key_and_fix(config, name, content, words):
    (config if name == "config" else Path(name)).write_bytes(
        content if isinstance(content, bytes) else content.encode()
    )
    with pytest.raises(UsageError) as error:
        settings()
    assert "\n" not in str(error.value)
    assert [word for word in words if word not in str(error.value)] == []


def test_a_bad_key_is_not_printed():
    with pytest.raises(UsageError, match="--api-key") as error:
        settings(api_key="sécret")
    assert "cret" not in str(error.value)


def test_other_programs_keys_are_ignored():
    Path(".env").write_bytes(
        b"MODEL=theirs\nAPPROVE=all\nNAME=caf\xe9\nnot a line\nexport BASH_AGENT_TOP_P='0.5' # x\n"
    )
    loaded = load({}, None)
    assert (loaded.settings.model, loaded.settings.approve, loaded.settings.top_p) == ("nemotron", "ask", 0.5)


@pytest.mark.parametrize(
    "line",
    [
        *["APPROVE=all", "ALLOW=*", "ALLOWLIST=sh", "STRICT=false", "SANDBOX=0", "UNDO=no", "PREVIEW=off"],
        *[
            "INJECTION_REGEX=x",
            "WORKSPACE=/",
            "TARGET=ssh://h",
            "CONFIG=x.toml",
            "API_KEY_ENV=AWS_KEY",
            "UNDO_DAYS=1",
            "TRUST=npm test",
            "APPROVE=auto",
        ],
    ],
)
def test_a_dotenv_never_loosens_the_guard(config, line):
    config.write_text("strict = true\nsandbox = true")
    before = settings()
    Path(".env").write_text(f"BASH_AGENT_{line}")
    loaded = load({}, None)
    assert loaded.settings.pick(*Config.kinds()) == before.pick(*Config.kinds())
    assert f"BASH_AGENT_{line.partition('=')[0]}" in loaded.notices[0]


def test_a_setting_without_a_rule_is_closed_to_a_dotenv(monkeypatch):
    monkeypatch.setitem(Config.__annotations__, "novel", bool)
    closed = Config.kinds().keys() - DOTENV_RULES.keys()
    assert {"novel", "custom_tools", "mcp_servers", "profiles", "reveal", "aliases"} <= closed
    before = settings()
    Path(".env").write_text("".join(f"BASH_AGENT_{key.upper()}=1\n" for key in closed))
    loaded = load({}, None)
    assert vars(loaded.settings) == vars(before) | {"vendor_variables": {}}
    assert set(re.findall(r"BASH_AGENT_(\w+)", loaded.notices[0])) == set(map(str.upper, closed))


def test_nothing_about_the_model_travels():
    assert not {*ModelOptions.kinds(), "profiles", "vendor_variables", "mcp_servers"} & {*FAR_SETTINGS}


def test_a_dotenv_may_tighten_it_and_cannot_read_variables(config):
    config.write_text('approve = "all"\ndeny = ["shred"]')
    Path(".env").write_text("BASH_AGENT_APPROVE=ask\nBASH_AGENT_DENY=rm\nBASH_AGENT_MODEL=${HOME}")
    assert (settings().approve, settings().deny, settings().model) == ("ask", ["shred", "rm"], "${HOME}")


OWN = "http://127.0.0.1:1/v1"


@pytest.mark.parametrize(
    ("variables", "flags", "url", "key"),
    [
        ({}, {}, NVIDIA_URL, "nv"),
        ({}, {"model": "gpt-x"}, OPENAI_URL, "oa"),
        ({}, {"base_url": OWN}, OWN, None),
        ({}, {"base_url": OWN + "/chat/completions", "api_key": "own"}, OWN, "own"),
        ({}, {"base_url": "http://integrate.api.nvidia.com/v1"}, "http://integrate.api.nvidia.com/v1", None),
        ({}, {"base_url": "https://api.openai.com.example/v1"}, "https://api.openai.com.example/v1", None),
        ({"OPENAI_BASE_URL": OWN}, {"model": "m"}, OWN, "oa"),
        ({"OPENAI_BASE_URL": OWN}, {"base_url": "http://127.0.0.1:2/v1"}, "http://127.0.0.1:2/v1", None),
    ],
)
def test_a_key_goes_only_to_its_own_host(monkeypatch, variables, flags, url, key):
    for name, value in {"NVIDIA_API_KEY": "nv", "OPENAI_API_KEY": "oa", **variables}.items():
        monkeypatch.setenv(name, value)
    assert address(settings(**flags))[:2] == (url, key)


def test_a_key_set_for_one_server_does_not_follow_to_another(config):
    config.write_text(
        f'base_url = "{OWN}"\napi_key = "own"\n[profiles.other]\nbase_url = "http://127.0.0.1:3/v1"'
    )
    assert address(settings()).key == "own"
    assert address(settings(base_url="http://127.0.0.1:2/v1")).key is None
    assert address(settings(profile="other"))[:2] == ("http://127.0.0.1:3/v1", None)
    assert address(settings().with_profile("other")).key is None
