"""What the gate hands out and takes back: plain data, which can be stored or sent anywhere."""

import json
from dataclasses import dataclass, field
from typing import Any

from bash_agent.changes.change import Change
from bash_agent.changes.diffs import Texts
from bash_agent.core import Judgement, Need
from bash_agent.errors import UsageError
from bash_agent.events import BASH_TOOL, Cause, Transient
from bash_agent.sandbox.recording.journal import Obstacle
from bash_agent.sandbox.spec import SandboxSpec

VERSION = 1
NOT_STARTED = "Interrupted by the user; the command did not run."


@dataclass(frozen=True)
class Action:
    """A call of a tool."""

    tool: str
    arguments: dict[str, Any]
    cmd: str | None = None
    """The bash command that carries it out, if one does."""
    touches_nothing: bool = False
    """Set only for tools of our own that merely compute."""
    label: str = ""
    """A heading to show in place of `cmd`, such as "edit a.py"."""
    sketch: str = ""
    """What a call with a label asks for, as lines of a diff. Shown where no preview tells it."""

    @classmethod
    def bash(cls, cmd: str) -> "Action":
        return cls(BASH_TOOL, {"cmd": cmd}, cmd)

    @property
    def text(self) -> str:
        """What the user is shown."""
        if self.cmd is not None:
            return self.cmd
        return f"{self.tool} {json.dumps(self.arguments, ensure_ascii=False, default=str)}"


@dataclass(frozen=True)
class Origin:
    """The ids of the call, and of the turn and conversation that it belongs to."""

    call: str
    turn: str = ""
    conversation: str = ""


@dataclass(frozen=True)
class Queued:
    """A later call of the same reply. The gate fills in its verdict."""

    call: str
    action: Action
    verdict: str = ""
    reason: str = ""


@dataclass(frozen=True)
class Siblings:
    """What the rest of its reply means for a call."""

    following: tuple[Queued, ...] = ()
    refusal: Cause | None = None
    """Why an earlier call did not run, if one did not."""

    def bar_rules(self, judgement: Judgement) -> bool:
        """The call may count on the one that did not run. Reading is safe, unless the user has objected."""
        return self.refusal == "user" or (self.refusal is not None and judgement.verdict != "read_only")


@dataclass(frozen=True)
class Tried:
    """The runs of a command that were stopped, `times` of them by the sandbox."""

    times: int = 0
    refused: tuple[Need, ...] = ()
    output: str = ""
    had_network: bool = False
    obstacles: tuple[Obstacle, ...] = ()
    """What kept undo from saving its changes."""
    would_repeat: bool = False
    """The run that met the last of those did something that was not rolled back."""


@dataclass(frozen=True)
class Effect:
    """What an action is expected to do, and how far it is protected."""

    previewed: bool = False
    incomplete: str = ""
    """Why the preview does not tell the whole story."""
    changes: list[Change] = field(default_factory=list)
    diff: str = ""
    undoable: bool = False
    """Everything that the action is known to do can be taken back."""
    caveats: list[str] = field(default_factory=list)
    """What is and is not protected, in words for the question."""
    warnings: list[str] = field(default_factory=list)
    """Why it is asked about whatever the mode."""
    confined: bool = False
    """It runs unasked in the sandbox, with no rehearsal."""
    exit_code: int | None = None
    """How the rehearsal ended, if it ran to its end."""
    alerts: list[str] = field(default_factory=list)
    """What it does that can be neither previewed nor undone."""
    needs_own_yes: bool = False
    """A yes that was given beforehand, for any question, does not cover its warnings."""
    texts: list[Texts] = field(default_factory=list, repr=False, compare=False)
    """What `diff` compares. A stored proposal goes without."""

    @property
    def changes_nothing(self) -> bool:
        """No file, as far as can be known: a server or another machine may do so for it."""
        return self.previewed and not (self.incomplete or self.changes or self.alerts)

    def to_json(self, workspace: str) -> dict[str, object]:
        """For `preview --json`."""
        return {
            "complete": self.previewed and not self.incomplete,
            "reason": self.incomplete,
            "undoable": self.undoable,
            "alerts": self.alerts,
            "exit_code": self.exit_code,
            "changes": [change.to_json(workspace) for change in self.changes],
        }


@dataclass
class Foreseen(Transient):
    effect: Effect


@dataclass(frozen=True, kw_only=True)
class Proposal:
    version: int = VERSION
    id: str
    origin: Origin
    action: Action
    """As it was called."""
    edited: str | None = None
    """The command that the user wrote in its place."""
    target: str
    workspace: str
    cwd: str
    judgement: Judgement
    effect: Effect
    rule: str | None
    """What approves it without a question, if anything does."""
    can_preview: bool
    """Whether the answer `preview` would show more."""
    basis: dict[str, str]
    """Digests of what a yes relies on, by which `begin` notices that it no longer holds."""
    answers: int = 0
    """How many answers to earlier proposals for the same call have led to this one."""
    outdated: int = 0
    """How many of those were a yes that came too late."""
    reach: SandboxSpec | None = None
    """How it is confined. None if it is not."""
    can_widen: bool = False
    """Whether the answer `outside` would run it without the sandbox."""
    patience: int = 0
    """How many times the usual time the user has given its rehearsal, by the answer `preview`."""
    siblings: Siblings = Siblings()
    together: bool = False
    """`effect` is that of this call and those that follow, and a yes approves them all."""
    tried: Tried = Tried()

    @property
    def cmd(self) -> str | None:
        return self.edited or self.action.cmd

    @property
    def text(self) -> str:
        return self.edited or self.action.text

    def to_json(self) -> str:
        return json.dumps(self, default=vars)

    @classmethod
    def from_json(cls, text: str | bytes) -> "Proposal":
        from pydantic import TypeAdapter

        try:
            fields = json.loads(text)
            if fields["version"] != VERSION:
                raise UsageError("That proposal was made by a newer bash-agent. Upgrade to answer it.")
            return TypeAdapter(cls).validate_python(fields)
        except (ValueError, TypeError, KeyError):
            raise UsageError("That proposal is damaged, so it cannot be answered.") from None
