"""The settings' types, defaults and limits."""

import json
import os
import re
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PositiveInt
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

ENV_PREFIX = "BASH_AGENT_"
VENDOR_VARIABLES = ("NVIDIA_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL")


def _listed(value: object) -> object:
    """A flag or a variable holds a list as `a,b` or as JSON."""
    if isinstance(value, str):
        value = json.loads(value) if value.startswith('["') or value == "[]" else [value]
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return [part.strip() for item in value for part in item.split(",") if part.strip()]
    return value


def base_of(url: str) -> str:
    """Idempotent, so that a URL is recognised however often it has been checked."""
    return re.sub(r"(/chat/completions|[/\s])+$", "", url.strip()[:2000])


def _url(value: str) -> str:
    parts = urlsplit(value := value.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or re.search(r"[\s\\]", value):
        raise ValueError("give a URL such as http://localhost:11434/v1")
    if parts.port == 0 or "@" in parts.netloc or not value.isprintable():
        raise ValueError("give a plain URL, with a port from 1 to 65535 and no user name")
    return base_of(value)


def _key(value: str) -> str:
    if not re.fullmatch(r"[ -~]*", value := value.strip()):
        raise ValueError("a key is plain ASCII on one line; copy it again")
    return value


def _regex(value: str) -> str:
    try:
        return re.compile(value).pattern
    except re.error as error:
        raise ValueError(f"not a regular expression ({error})") from None


Url = Annotated[str, AfterValidator(_url)]
Key = Annotated[str, AfterValidator(_key)]
Words = Annotated[list[str], NoDecode, BeforeValidator(_listed)]
Seconds = Annotated[float, Field(gt=0, le=1e7)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,63}$")]


class ModelOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    model: Annotated[str, Field(min_length=1)] = "nemotron"
    base_url: Url | None = None
    api_key: Key | None = Field(default=None, repr=False)
    api_key_env: str | None = None
    """The variable that holds the key, so that the config need not."""
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    thinking: bool | None = None
    context_window: Annotated[int, Field(ge=512)] | None = None
    max_tokens: PositiveInt | None = None
    api: Literal["chat", "responses"] | None = None
    tool_calls: Literal["native", "text", "fenced", "single"] = "native"
    request_timeout: Seconds = 120


class CustomTool(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)

    description: str
    command: str
    parameters: dict[Name, str] = {}
    """Name to description."""


class Settings(BaseSettings, ModelOptions):
    """Keyword arguments win over `BASH_AGENT_*` variables. `load_settings` reads the files as well."""

    model_config = SettingsConfigDict(env_prefix=ENV_PREFIX, env_ignore_empty=True, extra="forbid")

    version: Literal[1] = 1
    profile: str | None = None
    profiles: dict[str, ModelOptions] = Field(default={}, repr=False)
    vendor_variables: dict[str, str] = Field(default={}, repr=False)
    """`VENDOR_VARIABLES` found outside the environment."""

    approve: Literal["ask", "reads", "safe", "auto", "all"] = "ask"
    trust: Words = []
    allow: Words = []
    allowlist: Annotated[list[str] | None, NoDecode, BeforeValidator(_listed)] = None
    deny: Words = []
    strict: bool = False
    injection_regex: Annotated[str, AfterValidator(_regex)] = "[`$]"
    reveal: Words = []
    sandbox: bool = False

    workspace: Path | None = None
    target: Annotated[str, Field(pattern=r"^(local$|(ssh|docker|podman)://\S)")] = "local"
    timeout: Seconds | None = None
    preview: bool = True
    preview_seconds: Seconds = 2
    undo: bool = True
    undo_megabytes: PositiveInt = 1000
    undo_days: PositiveInt = 14

    resume: str | None = None
    no_save: bool = False
    max_steps: PositiveInt = 30
    loop: Literal["agent", "graph", "plain"] = "agent"
    tools: Annotated[list[Literal["files", "ops", "calc"]], NoDecode, BeforeValidator(_listed)] = []
    custom_tools: dict[Name, CustomTool] = {}
    show_reasoning: bool = False
    verbose: bool = False

    def vendor(self, variable: str) -> str | None:
        return (os.environ.get(variable) or self.vendor_variables.get(variable) or "").strip() or None

    def secrets(self) -> set[str]:
        """Every key that the agent might send."""
        keys = {self.vendor("NVIDIA_API_KEY"), self.vendor("OPENAI_API_KEY")}
        keys |= {value for name, value in self.vendor_variables.items() if name.endswith("_KEY")}
        for options in (self, *self.profiles.values()):
            keys |= {options.api_key, os.environ.get(options.api_key_env or "", "").strip()}
        return {key for key in keys if key}

    def for_one_run(self) -> "Settings":
        """With `no_save`, undo data ends with the process, so a single run could never use it."""
        return self.model_copy(update={"undo": self.undo and not self.no_save})

    def with_profile(self, name: str) -> "Settings":
        """A profile replaces all the model options, so that a key never follows to another server."""
        return self.model_copy(update={**dict(self.profiles[name]), "profile": name})
