"""How a command's changes will be saved, and how that went."""

from dataclasses import dataclass, field
from typing import get_args

from bash_agent.core import Caveat, Change
from bash_agent.sandbox.recording.journal import Obstacle, ObstacleKind
from bash_agent.undo.survey import ScanArea

DISK_FULL, OVER_BUDGET = "undo.disk", "undo.budget"
_BARS_RECORDING = ("undo.program", "undo.foreign", "undo.hidden")


def as_caveat(obstacle: Obstacle) -> Caveat:
    return Caveat(f"undo.{obstacle.kind}", (obstacle.subject,) if obstacle.subject else (), obstacle.size)


def bars_recording(obstacle: Caveat) -> bool:
    """It concerns the whole command, and not one file."""
    return obstacle.kind in _BARS_RECORDING


@dataclass(frozen=True)
class Plan:
    """How a command's changes will be saved."""

    is_recorded: bool = True
    is_scanned: bool = False
    """A snapshot serves, in place of the recording or for what another program does for the command."""
    obstacles: list[Caveat] = field(default_factory=list)
    """Each needs a yes, after which it does not stop the command."""
    gaps: list[Caveat] = field(default_factory=list)
    """What else could not be put back as it was."""
    elsewhere: list[str] = field(default_factory=list)
    """Paths outside the workspace that the command's text says it changes."""
    cwd: str = field(default="", repr=False)
    previewed: bool = field(default=False, repr=False)
    """Whether the preview was complete."""
    scope: ScanArea | None = field(default=None, repr=False)
    """Without a complete preview, what the snapshot is promised to cover."""
    named: dict[str, bool] = field(default_factory=dict, repr=False)
    """The previewed paths, each with whether the snapshot must save its content."""
    removed_folders: list[str] = field(default_factory=list, repr=False)

    @property
    def gives_up(self) -> bool:
        """A yes to its obstacles means that something is not saved."""
        return any(obstacle.kind != OVER_BUDGET for obstacle in self.obstacles)

    @property
    def is_open_ended(self) -> bool:
        """The command may change files that undo does not see."""
        return self.is_scanned and not self.previewed

    @property
    def is_blind_elsewhere(self) -> bool:
        """Nothing would notice a change outside the snapshot."""
        return self.is_open_ended and not self.is_recorded

    @property
    def unseen(self) -> tuple[str, ...]:
        """Those of `elsewhere` that will not be saved."""
        return tuple(path for path in self.elsewhere if self.is_blind_elsewhere and path not in self.named)

    @property
    def unwatched(self) -> tuple[Caveat, ...]:
        return (*self.gaps, Caveat("gap.other_folders")) if self.is_blind_elsewhere else ()

    @property
    def undoable(self) -> bool:
        return not (self.gaps or self.gives_up or self.is_open_ended)


def waived(plan: Plan) -> list[ObstacleKind]:
    """The obstacles that have had their yes, as the recording names them."""
    agreed = {obstacle.kind for obstacle in plan.obstacles}
    return [kind for kind in get_args(ObstacleKind) if as_caveat(Obstacle(kind)).kind in agreed]


@dataclass
class Recording:
    """All but the first three fields is filled in when the command has ended."""

    watch: str = ""
    """The folder for the command's journal, unless only a snapshot serves."""
    unseen: tuple[str, ...] = ()
    """As in its `Plan`."""
    unwatched: tuple[Caveat, ...] = ()
    """Where a change would go unseen."""
    is_stored: bool = False
    step: int | None = None
    """Its number, if it changed anything."""
    changes: list[Change] = field(default_factory=list)
    in_doubt: tuple[str, ...] = ()
    """The paths of those changes that only a scan found, and that may be another program's."""
    held_bytes: int = 0
    """What it removed or overwrote, and what still takes space."""
    stopped_by: list[Caveat] = field(default_factory=list)
    """The obstacles for which the command was ended."""
    has_reached_out: bool = False
    """It has connected to another program, and no rollback takes that back."""
    missed: list[Caveat] = field(default_factory=list)
    """Why a part of its work is not in the step."""
    notes: list[Caveat] = field(default_factory=list)
