"""What changes mean to the person who must judge them."""

from collections.abc import Mapping
from typing import Protocol

from bash_agent.effects.changes import Change
from bash_agent.effects.versions import Version


class Sides(Protocol):
    """The paths that a command touched. One that is missing from a side did not exist then."""

    @property
    def before(self) -> Mapping[str, Version]: ...

    @property
    def after(self) -> Mapping[str, Version]: ...

    def read(self, path: str, limit: int, *, new: bool) -> bytes | None:
        """The start of a file on that side. None if it cannot be read."""


def explain(changes: list[Change], sides: Sides) -> list[Change]:
    return changes
