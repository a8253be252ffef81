"""What a kind of thing beyond files provides. A new kind subclasses `Kind`, and is listed in `kinds.py`.

    before the question   `stand_in` takes the server's place in a rehearsal, and gives `Impact`s
    after the yes         `save`, if the user has asked for that
    after the run         `observe` gives `RemoteChange`s, which undo stores
    after undo's own yes  `reverse`

Only the last three may reach a real server.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bash_agent.cancel import Cancel
from bash_agent.core import Caveat, Impact, Judgement
from bash_agent.programs import path_outside
from bash_agent.sandbox.stand_ins import StandIn
from bash_agent.sandbox.trusted_programs import TrustedPrograms


class Unable(Exception):
    """Nothing has been changed."""

    def __init__(self, kind: str, *subjects: str, number: float = 0) -> None:
        self.why = Caveat(kind, subjects, number)


@dataclass(frozen=True)
class RemoteChange:
    """What undo stores of one place, so it holds no password."""

    impact: Impact
    address: dict[str, str]
    """How its kind finds the place again."""
    old: str = ""
    new: str = ""
    """The place's state before and after, in its kind's own terms. Empty if that is not known."""
    copy: str = ""
    """The file that `save` has written."""


@dataclass(frozen=True)
class Reversing:
    """What undo lends to `Kind.reverse`."""

    force: bool
    spare: Path
    """A file for what is replaced. It then becomes the change's `copy`."""
    keep: Callable[[str], None]
    """Keeps that file for the user, under this name."""
    rehearse: Callable[[], object]
    """Has the kind's stand-in meet the step's command again."""


class Kind:
    """One lasts as long as its session, and may remember what must not be stored."""

    name: str
    programs: frozenset[str] = frozenset()
    """Those of whose work beyond files its impacts tell all."""
    seconds: float = 0
    """How long its stand-in needs, if the command `is_named`."""

    def __init__(self, environment: Mapping[str, str], workspace: str) -> None:
        """`environment` is the one that the user started with."""
        self._environment, self._workspace = environment, workspace
        self._trusted = TrustedPrograms(environment, workspace)
        self.secrets: list[str] = []
        """What its stand-in has been told, and must be masked."""

    def _client_environment(self) -> dict[str, str]:
        """For a program that reaches a real server. Commands can be given more folders at any time."""
        return {**self._environment, "PATH": path_outside(self._environment, self._workspace)}

    def is_named(self, judgement: Judgement) -> bool:
        """Whether the command's text shows that it is concerned. A rehearsal finds the other cases."""
        raise NotImplementedError

    def stand_in(self, cwd: str) -> StandIn:
        raise NotImplementedError

    def save(
        self, impact: Impact, file: Path, room: int, tell: Callable[[int], None], cancel: Cancel
    ) -> RemoteChange | None:
        """For one that `can_save`. It `tell`s the size first. None if nothing is there. Raises `Unable`."""
        raise NotImplementedError

    def tracing(self, file: str) -> Mapping[str, str]:
        """Variables that make the real run write to `file` what it does."""
        return {}

    def observe(self, trace: str, saved: Sequence[RemoteChange], cancel: Cancel) -> Iterable[RemoteChange]:
        """What the real run has changed."""
        return ()

    def reverse(self, change: RemoteChange, lent: Reversing) -> tuple[str, Sequence[Caveat]]:
        """From `new` to `old`. Gives the state that it has made, and remarks. Raises `Unable`."""
        raise NotImplementedError
