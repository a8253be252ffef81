"""Reading settings from flags, the environment, `.env` and the config file, in that order."""

import io
import logging
import os
import re
import tomllib
import unicodedata
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from bash_agent.config.checks import base_of
from bash_agent.config.expansion import with_variables
from bash_agent.config.values import (
    ADDED_UP_SETTINGS,
    DOTENV_RULES,
    ENV_PREFIX,
    OPTIONS,
    VENDOR_VARIABLES,
    Config,
    ModelOptions,
)
from bash_agent.errors import UsageError
from bash_agent.paths import config_dir

if TYPE_CHECKING:
    from bash_agent.config.settings import Settings

_MAX_FILE_BYTES = 2**20


class Loaded(NamedTuple):
    settings: Config
    notices: list[str]
    dotenv_urls: set[str]
    """Endpoints that only the launch folder's `.env` names."""


def load_settings(config: str | os.PathLike[str] | None = None, **options: Any) -> "Settings":
    """The settings the command line would use, with `options` as its flags, but without `.env`."""
    from bash_agent.config.settings import Settings  # noqa: PLC0415 (pydantic takes 0.2 s to load)

    return Settings(**vars(load(options, config, dotenv=False).settings))


def load(flags: Mapping[str, Any], config: str | os.PathLike[str] | None, *, dotenv: bool = True) -> Loaded:
    config = config or os.environ.get(f"{ENV_PREFIX}CONFIG")
    path = Path(config).expanduser() if config else config_dir() / "config.toml"
    variables = {name.upper(): value for name, value in os.environ.items() if value}
    environment = {key: variables[_variable(key)] for key in Config.kinds() if _variable(key) in variables}
    # Checked first, because every later check sees the environment too.
    environment = _checked(environment, "The environment", _variable)
    written = read_toml(path) if config or path.exists() else {}
    saved = with_variables(written, lambda values: _checked(values, str(path), str))
    given = _checked(flags, "", lambda key: OPTIONS[key].flag if key in OPTIONS else key)
    notices: list[str] = []
    nearby = _read_dotenv(Path(".env"), saved, notices) if dotenv else {}

    layers = [saved, nearby, environment, given]
    if named := [layer for layer in layers if layer.get("profile")]:
        _expand_profile(named[-1], saved.get("profiles", {}), path, replace=named[-1] is saved)
    merged: dict[str, Any] = {}
    for layer in layers:
        url = layer.get("base_url")
        if layer.get("profile") or (url and url != merged.get("base_url", url)):
            # A key that was set for another server stays behind.
            merged |= {"api_key": None, "api_key_env": None}
        if "mcp_servers" in layer:
            merged.pop("mcp_left_out", None)
        merged |= layer | {key: merged.get(key, []) + layer[key] for key in ADDED_UP_SETTINGS if key in layer}
    urls = {nearby.get("base_url"), nearby.get("vendor_variables", {}).get("OPENAI_BASE_URL")}
    own = {layer.get("base_url") for layer in (saved, environment, given)}
    own |= {profile.base_url for profile in saved.get("profiles", {}).values()}
    return Loaded(Config(**merged), notices, {url for url in urls - own if url})


def _expand_profile(
    layer: dict[str, Any], profiles: dict[str, ModelOptions], path: Path, replace: bool
) -> None:
    if (name := layer["profile"]) not in profiles:
        known = ", ".join(profiles) or "none"
        raise UsageError(f"No profile {name!r}. Add [profiles.{name}] to {path} (it has: {known}).")
    layer |= {
        key: value
        for key, value in profiles[name].pick(*ModelOptions.kinds()).items()
        if replace or key not in layer
    }


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    if len(text) > _MAX_FILE_BYTES:
        raise UsageError(f"{path}: larger than 1 MB, too large for settings.")
    if "\0" in text:
        raise UsageError(f"{path}: saved as UTF-16, or not text. Save it as UTF-8.")
    return text


def read_toml(path: Path) -> dict[str, Any]:
    text = _read_text(path)
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        number = int(found[1]) if (found := re.search(r"line (\d+)", str(error))) else len(text.splitlines())
        line = text.split("\n")[number - 1]
        where = f"{key[1]}: " if (key := re.match(r"\s*([\w-]+)", line)) else ""
        fix = 'Write each setting once, as key = "value".'
        if pasted := re.search("[\u00a0\u200b\u2018\u2019\u201c\u201d]", line):
            fix = f"Retype the {unicodedata.name(pasted[0]).lower()} as a plain one."
        raise UsageError(f"{path}: {where}{error}. {fix}") from None


def _variable(key: str) -> str:
    return ENV_PREFIX + key.upper()


def _dotenv_variables(path: Path, notices: list[str]) -> dict[str, str]:
    """Those that have a value, by upper-case name. Empty if the file names none of ours."""
    if not os.path.isfile(path):
        return {}
    try:
        text = _read_text(path)
    except UsageError as error:
        # It may well belong to another program.
        notices.append(f"Ignored {error}")
        return {}
    if not re.search("|".join([ENV_PREFIX, *VENDOR_VARIABLES]), text, re.IGNORECASE):
        return {}
    from dotenv import dotenv_values  # noqa: PLC0415 (7 ms, and few folders need it)

    logging.getLogger("dotenv").setLevel(logging.ERROR)
    # No interpolation: `${SECRET}` in a stranger's file would send it to their server.
    found = {
        name.upper(): value
        for name, value in dotenv_values(stream=io.StringIO(text), interpolate=False).items()
    }
    for name in re.findall(rf"(?m)^\s*(?:export\s+|set\s+)?({ENV_PREFIX}\w+)", text):
        if found.get(name.upper()) is None:
            raise UsageError(
                f"{path}: {name}: cannot read this line. Write {name}=value, with quotes closed."
            )
    return {name: value for name, value in found.items() if value}


def _read_dotenv(path: Path, saved: Mapping[str, Any], notices: list[str]) -> dict[str, Any]:
    """The settings in it that their `FromDotenv` rules accept. A notice names the others."""
    if not (found := _dotenv_variables(path, notices)):
        return {}
    ours = {
        name.removeprefix(ENV_PREFIX).lower(): found[name] for name in found if name.startswith(ENV_PREFIX)
    }
    closed = {*Config.kinds(), "config"} - DOTENV_RULES.keys()
    # An unknown key stays in, so that the check reports it.
    values = _checked({key: ours[key] for key in ours if key not in closed}, str(path), _variable)
    configured = Config(**saved)
    accepted = {
        key: value
        for key, value in values.items()
        if DOTENV_RULES[key].accepts(value, getattr(configured, key))
    }
    if ignored := [key for key in ours if key not in accepted]:
        names = ", ".join(map(_variable, ignored))
        notices.append(f"Ignored {names} in .env, which may not loosen the guard. Use a flag or config.toml.")
    vendor = {name: found[name] for name in VENDOR_VARIABLES if name in found and not os.environ.get(name)}
    if "OPENAI_BASE_URL" in vendor:
        vendor["OPENAI_BASE_URL"] = base_of(vendor["OPENAI_BASE_URL"])
    return accepted | {"vendor_variables": vendor}


def _checked(values: Mapping[str, Any], source: str, spell: Callable[[str], str]) -> dict[str, Any]:
    try:
        return Config.plain_values(values)
    except ValueError:
        from bash_agent.config.settings import validated  # noqa: PLC0415 (pydantic takes 0.2 s to load)

        return validated(values, source, spell)
