"""The secrets that the settings hold."""

from collections.abc import Iterable

from bash_agent.config.values import Config
from bash_agent.policy.secrets import Masker


def masker_for(settings: Config, more_keys: Iterable[str] = ()) -> Masker:
    masker = Masker([*settings.secrets(), *more_keys], settings.reveal)
    for values in settings.server_secrets():
        masker.learn(values, whatever_the_name=True)
    return masker
