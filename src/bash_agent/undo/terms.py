"""What the gate and the undo store tell each other. It loads without the store."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from bash_agent.changes import places
from bash_agent.changes.change import Change, format_size
from bash_agent.errors import AgentError
from bash_agent.sandbox.recording.journal import Fate, Obstacle

if TYPE_CHECKING:
    from bash_agent.undo.survey import ScanArea

OUTSIDE = "other folders"
_OBSTACLES = {
    "budget": "saving {} ({size}) would take undo past its size budget",
    "disk": "the disk has no room to save {}",
    "unreadable": "{} cannot be read to be saved",
    "store": "it removes undo's own data",
    "program": "it runs {}, which cannot be recorded",
    "foreign": "it runs {}, a 32-bit program, which cannot be recorded",
    "hidden": "it runs {}, which cannot be watched",
}


class UndoError(AgentError):
    """The store cannot be read or written."""


class UndoDiskFull(UndoError):
    pass


def in_words(obstacle: Obstacle, workspace: str) -> str:
    subject = places.shown(obstacle.subject, workspace) or (
        "a program" if obstacle.bars_recording else "its changes"
    )
    return _OBSTACLES[obstacle.kind].format(subject, size=format_size(obstacle.size))


@dataclass(frozen=True)
class Plan:
    """How a command's changes will be saved."""

    is_recorded: bool = True
    is_scanned: bool = False
    """A snapshot serves, in place of the recording or for what another program does for the command."""
    obstacles: list[Obstacle] = field(default_factory=list)
    """Each needs a yes, after which it does not stop the command."""
    gaps: list[str] = field(default_factory=list)
    """What else could not be put back as it was, in short phrases."""
    elsewhere: list[str] = field(default_factory=list)
    """Paths outside the workspace that the command's text says it changes."""
    cwd: str = field(default="", repr=False)
    previewed: bool = field(default=False, repr=False)
    """Whether the preview was complete."""
    scope: "ScanArea | None" = field(default=None, repr=False)
    """Without a complete preview, what the snapshot is promised to cover."""
    named: dict[str, bool] = field(default_factory=dict, repr=False)
    """The previewed paths, each with whether the snapshot must save its content."""
    removed_folders: list[str] = field(default_factory=list, repr=False)

    @property
    def gives_up(self) -> list[Obstacle]:
        """Those to which a yes means that something is not saved."""
        return [obstacle for obstacle in self.obstacles if obstacle.kind != "budget"]

    @property
    def is_open_ended(self) -> bool:
        """The command may change files that undo does not see."""
        return self.is_scanned and not self.previewed

    @property
    def is_blind_elsewhere(self) -> bool:
        """Nothing would notice a change outside the snapshot."""
        return self.is_open_ended and not self.is_recorded

    @property
    def unseen(self) -> list[str]:
        """Those of `elsewhere` that will not be saved."""
        return [path for path in self.elsewhere if self.is_blind_elsewhere and path not in self.named]

    @property
    def undoable(self) -> bool:
        return not (self.gaps or self.gives_up or self.is_open_ended)


@dataclass
class Recording:
    """All but `watch` and `unseen` is filled in when the command has ended."""

    watch: str = ""
    """The folder to give to the scribe, unless only a snapshot serves."""
    unseen: list[str] = field(default_factory=list)
    """As in its `Plan`."""
    is_stored: bool = False
    step: int | None = None
    """Its number, if it changed anything."""
    changes: list[Change] = field(default_factory=list)
    in_doubt: list[str] = field(default_factory=list)
    """The paths of those changes that only a scan found, and that may be another program's."""
    as_at_first: list[str] = field(default_factory=list)
    """The files that are again as they were before the turn."""
    held_bytes: int = 0
    """What it removed or overwrote, and what still takes space."""
    obstacles: list[tuple[Obstacle, Fate]] = field(default_factory=list)
    has_reached_out: bool = False
    """It has connected to another program, and no rollback takes that back."""
    missed: str = ""
    """Why a part of its work is not in the step."""
    notes: list[str] = field(default_factory=list)

    @property
    def stopped_by(self) -> list[Obstacle]:
        return [obstacle for obstacle, fate in self.obstacles if fate == "stopped"]
