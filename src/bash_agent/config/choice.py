"""Which endpoint the settings choose, and what the user has said about endpoints before."""

import ipaddress
import json
import os
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from bash_agent.config.checks import checked_key, checked_url
from bash_agent.config.sources import read_toml
from bash_agent.config.values import Config
from bash_agent.errors import UsageError
from bash_agent.paths import config_dir, write_private

NVIDIA_URL = "https://integrate.api.nvidia.com/v1"
OPENAI_URL = "https://api.openai.com/v1"
THREE_WAYS = """\
No model is set up yet. There are three ways:
  1  An NVIDIA key        export NVIDIA_API_KEY=...  (from build.nvidia.com)
  2  Your server's URL    --base-url http://localhost:11434/v1 --model NAME
  3  The embedded model   --model local  (no key; a 1.6 GB download)"""


class Address(NamedTuple):
    url: str
    key: str | None
    key_name: str
    """Where the key comes from, or should."""


def is_embedded(model: str) -> bool:
    return model == "local" or model.startswith("local:")


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _origin(url: str) -> tuple[str, str]:
    parts = urlsplit(url.lower())
    return parts.scheme, parts.netloc.removesuffix(":443")


def address(settings: Config) -> Address | None:
    """None if no key or URL is set. A vendor's variable goes only to that vendor's server."""
    own_key = settings.api_key or os.environ.get(settings.api_key_env or "")
    nvidia_key, openai_url = settings.vendor("NVIDIA_API_KEY"), settings.vendor("OPENAI_BASE_URL")
    openai_key = settings.vendor("OPENAI_API_KEY")
    nvidia_model = settings.model == "nemotron" or "/" in settings.model
    if settings.base_url:
        url = settings.base_url
    elif nvidia_key and nvidia_model:
        url = NVIDIA_URL
    elif openai_url:
        url = openai_url
    elif openai_key and not nvidia_model and not own_key:
        url = OPENAI_URL
    elif own_key or nvidia_key:
        url = NVIDIA_URL
    else:
        return None
    key, name = own_key, settings.api_key_env or "BASH_AGENT_API_KEY"
    try:
        if not key and _origin(url) == _origin(NVIDIA_URL):
            key, name = nvidia_key, "NVIDIA_API_KEY"
        elif not key and _origin(url) == _origin(openai_url or OPENAI_URL):
            key, name = openai_key, "OPENAI_API_KEY"
        url = checked_url(url)
    except ValueError:
        raise UsageError("OPENAI_BASE_URL is not a plain URL. Set it again.") from None
    try:
        return Address(url, key and checked_key(key), name)
    except ValueError:
        raise UsageError(f"{name} is not plain ASCII on one line. Set it again.") from None


def server_address(settings: Config) -> Address | None:
    """None for the embedded model too."""
    return None if is_embedded(settings.model) else address(settings)


def has_endpoint(settings: Config) -> bool:
    return is_embedded(settings.model) or address(settings) is not None


class Remembered:
    """Answers to the first run's question, and the `.env` endpoints the user has accepted."""

    def __init__(self) -> None:
        self.path = config_dir() / "remembered.toml"
        self._values: dict[str, Any] = read_toml(self.path) if self.path.exists() else {"version": 1}
        if self._values.get("version") != 1:
            raise UsageError(f"{self.path}: version: this release reads version 1. Upgrade bash-agent.")

    @property
    def model(self) -> str:
        return str(self._values.get("model", ""))

    def fill(self, settings: Config) -> Config:
        """Supply the first run's choice to settings that name no endpoint."""
        if has_endpoint(settings):
            return settings
        update = {key: self._values[key] for key in ("model", "base_url") if self._values.get(key)}
        if settings.model != "nemotron":
            update.pop("model", None)
        if key := self._values.get("key"):
            vendor = {"vendor_variables": settings.vendor_variables | {"NVIDIA_API_KEY": key}}
            update |= {"api_key": key} if "base_url" in update else vendor
        return settings.model_copy(update=update)

    def choose(self, *, model: str = "", base_url: str = "", key: str = "") -> None:
        self._values |= {"model": model, "base_url": base_url, "key": key}

    def trusts(self, url: str) -> bool:
        return is_loopback(url) or url == NVIDIA_URL or self._here(url) in self._values.get("trusted", [])

    def trust(self, url: str) -> None:
        self._values["trusted"] = [*self._values.get("trusted", []), self._here(url)]

    def save(self) -> None:
        lines = [f"{key} = {json.dumps(value, ensure_ascii=False)}\n" for key, value in self._values.items()]
        write_private(self.path, "".join(["# Delete this file to be asked again.\n", *lines]).encode())

    @staticmethod
    def _here(url: str) -> str:
        return f"{url} in {os.getcwd()!a}"
