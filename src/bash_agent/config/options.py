"""The command-line options, derived from the settings that have a `Flag`."""

from typing import NamedTuple

from bash_agent.config.values import ADDED_UP_SETTINGS, Config, Flag


class Option(NamedTuple):
    key: str
    value: str
    """The placeholder in help; empty for a switch."""
    help: str

    @property
    def is_repeated(self) -> bool:
        return self.key in ADDED_UP_SETTINGS

    @property
    def is_negated(self) -> bool:
        return getattr(Config, self.key) is True

    @property
    def flag(self) -> str:
        return ("--no-" if self.is_negated else "--") + self.key.replace("_", "-")


def _grouped_options() -> dict[str, list[Option]]:
    groups: dict[str, list[Option]] = {}
    for key, flag in Config.marks(Flag).items():
        group = groups.setdefault(flag.group, [])
        place = [option.key for option in group].index(flag.after) + 1 if flag.after else len(group)
        group.insert(place, Option(key, flag.value, flag.help))
    return groups


GROUPS = _grouped_options()
OPTIONS = {option.key: option for group in GROUPS.values() for option in group}
