"""A command's settings, where nobody is asked. It imports little, because every subcommand needs it."""

from argparse import Namespace

from bash_agent.config.choice import (
    NVIDIA_URL,
    OPENAI_URL,
    THREE_WAYS,
    Remembered,
    address,
    has_endpoint,
    server_address,
)
from bash_agent.config.sources import Loaded, load
from bash_agent.config.values import Config
from bash_agent.errors import UsageError
from bash_agent.ui.text import tell

UNTRUSTED_URL = "The .env in this folder sends your requests, and any key, to {url}."


class NotSetUp(UsageError):
    """There is no endpoint, or no key for it."""


def read_settings(args: Namespace) -> Config:
    """For commands that need no model."""
    return load_with_notices(args).settings


def model_settings(args: Namespace) -> Config:
    return with_endpoint(load_with_notices(args))


def with_endpoint(loaded: Loaded) -> Config:
    """Settings with an endpoint that the user has already chosen or accepted. Raises if there is none."""
    remembered = Remembered()
    if url := untrusted_url(loaded, remembered):
        fix = "To accept that, pass it as --base-url, or start bash-agent in a terminal."
        raise UsageError(f"{UNTRUSTED_URL.format(url=url)} {fix}")
    if not has_endpoint(settings := remembered.fill(loaded.settings)):
        raise NotSetUp(THREE_WAYS)
    return settings


def check_key(settings: Config) -> None:
    """Only of these two endpoints is it known, without asking, that they need one."""
    where = server_address(settings)
    if where and not where.key and where.url in (NVIDIA_URL, OPENAI_URL):
        raise NotSetUp(f"{where.url} needs a key. Set {where.key_name} or --api-key.")


def load_with_notices(args: Namespace) -> Loaded:
    loaded = load(args.flags, args.config)
    for notice in loaded.notices:
        tell(notice)
    return loaded


def untrusted_url(loaded: Loaded, remembered: Remembered) -> str | None:
    """The endpoint, if it needs consent. One that is not in use is removed, so `/model` cannot reach it."""
    settings, where = loaded.settings, address(loaded.settings)
    spare = settings.vendor_variables.get("OPENAI_BASE_URL", "")
    if spare in loaded.dotenv_urls and not (where and where.url == spare):
        del settings.vendor_variables["OPENAI_BASE_URL"]
    if where and where.url in loaded.dotenv_urls and not remembered.trusts(where.url):
        return where.url
    return None
