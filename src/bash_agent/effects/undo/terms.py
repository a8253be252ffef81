"""What the gate and the undo store tell each other. It loads without the store."""

from dataclasses import field
from typing import TYPE_CHECKING

from bash_agent.effects.changes import Change
from bash_agent.errors import AgentError
from bash_agent.quick import dataclass

if TYPE_CHECKING:
    from bash_agent.effects.undo.attribution import Witnessed
    from bash_agent.effects.undo.survey import ScanArea, Survey

OUTSIDE = "other folders"


class UndoError(AgentError):
    """The store cannot be read or written."""


class UndoDiskFull(UndoError):
    pass


@dataclass(frozen=True)
class Plan:
    undoable: bool
    """Every previewed change can be taken back. Without a complete preview: the workspace is covered."""
    gaps: list[str]
    """What is out of reach, in short phrases."""
    cwd: str = field(default="", repr=False)
    previewed: bool = field(default=False, repr=False)
    """Whether the preview was complete."""
    scope: "ScanArea | None" = field(default=None, repr=False)
    """Without a complete preview, what the snapshot is promised to cover."""
    named: dict[str, bool] = field(default_factory=dict, repr=False)
    """The previewed paths, each with whether its content must be saved."""
    removed_folders: list[str] = field(default_factory=list, repr=False)
    sizes: dict[str, int] = field(default_factory=dict, repr=False)
    """Of the previewed files that must be saved."""
    new_bytes: int = field(default=0, repr=False)
    """Of the new versions that will be saved for redo."""
    drops: list[tuple[int, str]] = field(default_factory=list)
    """The number and command of each earlier step that must go to make room."""
    has_room: bool = True
    """False if the disk looks too full to save anything."""
    survey: "Survey | None" = field(default=None, repr=False, compare=False)
    """Of `scope`, when the plan was made."""
    unsaved: list[str] = field(default_factory=list, repr=False)
    """The paths in `scope` that the snapshot will not cover."""


@dataclass
class Recording:
    """Filled in when the command has ended."""

    witnessed: "Witnessed | None" = None
    """Set by whoever runs the command, if the sandbox watched it."""
    is_stored: bool = False
    step: int | None = None
    """Its number, if it changed anything."""
    changes: list[Change] = field(default_factory=list)
    """Those that are the command's, or may be."""
    in_doubt: list[str] = field(default_factory=list)
    """Paths that are taken for another program's work, although the command might have changed them."""
    notes: list[str] = field(default_factory=list)
