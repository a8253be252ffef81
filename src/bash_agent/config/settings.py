"""The public `Settings`: `Config` as a pydantic model, which decides what is valid."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_settings import BaseSettings, SettingsConfigDict

from bash_agent.config.checks import DECODED, Name, ServerName
from bash_agent.config.table import Table
from bash_agent.config.values import (
    ENV_PREFIX,
    REACHABLE,
    SECRET_SETTINGS,
    Config,
    CustomTool,
    McpServer,
    ModelOptions,
)
from bash_agent.errors import UsageError


class _HidesSecrets(BaseModel):
    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        return [(key, value) for key, value in super().__repr_args__() if key not in SECRET_SETTINGS]


with warnings.catch_warnings():
    # The inner tables are declared again as models, so that pydantic checks them.
    warnings.filterwarnings("ignore", "Field name .* shadows an attribute")

    class _Profile(_HidesSecrets, ModelOptions):
        model_config = ConfigDict(extra="forbid", defer_build=True, from_attributes=True)

    class _Tool(BaseModel, CustomTool):
        model_config = _Profile.model_config

    class _Server(BaseModel, McpServer):
        model_config = _Profile.model_config

    class Settings(_HidesSecrets, BaseSettings, Config):
        """Keyword arguments win over `BASH_AGENT_*` variables. `load_settings` reads the files as well."""

        model_config = SettingsConfigDict(
            env_prefix=ENV_PREFIX, env_ignore_empty=True, enable_decoding=False, extra="forbid"
        )

        profiles: Annotated[dict[str, _Profile], DECODED] = {}  # type: ignore[assignment]
        custom_tools: Annotated[dict[Name, _Tool], DECODED] = {}  # type: ignore[assignment]
        mcp_servers: Annotated[dict[ServerName, Annotated[_Server, REACHABLE]], DECODED] = {}  # type: ignore[assignment]


def validated(values: Mapping[str, Any], source: str, spell: Callable[[str], str]) -> dict[str, Any]:
    """`values` as their types, or one line that names the source, the key and the fix."""
    prefix = f"{source}: " if source else ""
    try:
        # The base class would obey a key such as `_env_file`.
        if unknown := [key for key in values if key not in Settings.model_fields]:
            raise UsageError(prefix + _unknown(unknown[0], Config, spell))
        return Settings(**values).pick(*values)
    except ValidationError as error:
        problem = error.errors()[0]
    place = [str(part) for part in problem["loc"] if not isinstance(part, int) and part != "[key]"]
    if problem["type"] == "extra_forbidden":
        table = {"custom_tools": CustomTool, "mcp_servers": McpServer}.get(place[0], ModelOptions)
        raise UsageError(f"{prefix}[{'.'.join(place[:-1])}] {_unknown(place[-1], table, str)}")
    fix = problem["msg"].removeprefix("Value error, ").replace("Input should be", "it should be")
    if place == ["version"]:
        fix = "this release reads version 1; upgrade bash-agent"
    # For a missing key, the input is the whole table around it.
    may_hold_a_key = place[-1] in SECRET_SETTINGS or place[0] == "mcp_servers" or problem["type"] == "missing"
    what = "" if may_hold_a_key else f"{str(problem['input'])[:60]!r} is not valid; "
    raise UsageError(f"{prefix}{spell('.'.join(place))}: {what}{fix}.")


def _unknown(key: str, table: type[Table], spell: Callable[[str], str]) -> str:
    close = get_close_matches(key.lower(), table.kinds(), n=1)
    fix = f"Did you mean {spell(close[0])}?" if close else "Remove it; bash-agent --help lists the options."
    return f"{spell(key)}: unknown key. {fix}"
