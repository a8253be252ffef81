"""What happens in a turn. The screen, the JSON output and the transcript are all made from these."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any, ClassVar, Literal, Self

from bash_agent.core import Cause, Caveat, Change, Draft, Effect, Impact

Message = dict[str, Any]
"""A chat-completions message. An assistant's may carry `echo`: fields that its server wants back.
A user's may carry `images`, as data URLs; `content` is always text."""
Status = Literal["ran", "declined", "denied", "timeout", "interrupted", "unknown"]
STATUS_BY_CAUSE: dict[Cause, Status] = {
    "guard": "denied",
    "folder": "denied",
    "user": "declined",
    "nobody": "declined",
    "interrupt": "interrupted",
    "failure": "denied",
}
ATTACHMENT_START = "\n\n<attached "
"""Ends the user's own words in a request."""
NOT_STARTED = "Interrupted by the user; the command did not run."


def attach(request: str, name: str, text: str) -> str:
    return f"{request}{ATTACHMENT_START}from={name!r}>\n{text.rstrip()}\n</attached>"


def own_words(request: str) -> str:
    """Without its attachments."""
    return request.partition(ATTACHMENT_START)[0]


@dataclass
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    total_tokens: int = 0
    cached_tokens: int = 0
    """Those of the prompt that the server read from its cache."""
    cost: float | None = None
    """In dollars, if it is known."""

    @property
    def cached_percent(self) -> int:
        return round(100 * self.cached_tokens / (self.prompt_tokens or 1))

    @classmethod
    def total(cls, parts: Sequence["Usage"]) -> "Usage":
        costs = [part.cost for part in parts if part.cost is not None]
        return cls(
            sum(part.prompt_tokens for part in parts),
            sum(part.completion_tokens for part in parts),
            sum(part.total_tokens for part in parts),
            sum(part.cached_tokens for part in parts),
            round(sum(costs), 10) if parts and len(costs) == len(parts) else None,
        )


@dataclass
class Event:
    """Unless `Transient`, it is saved in the transcript, so its `kind` and its fields keep their names."""

    kind: ClassVar[str]

    def as_record(self) -> dict[str, Any]:
        return {"type": self.kind, **asdict(self)}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        return cls(**{each.name: record[each.name] for each in fields(cls) if each.name in record})


@dataclass
class Transient(Event):
    """For the screen alone."""

    kind = "transient"


@dataclass
class Waiting(Transient):
    """Something slow has begun. It lasts until the next event."""

    label: str
    done: int | None = None
    total: int | None = None


class Sent(Waiting):
    """A request has left, and its reply is waited for."""


@dataclass
class Streamed(Transient):
    """A piece of a reply that has not been checked yet."""

    text: str
    reasoning: bool = False


@dataclass
class Drafting(Transient):
    """The model is writing a call, of which so many characters have arrived."""

    characters: int


@dataclass
class Start(Event):
    kind = "start"
    trace_id: str
    conversation: str
    model: str
    cwd: str
    request: str
    is_planned: bool = False
    """It is drafted whatever the mode, also when it is tried again."""


@dataclass
class Interjected(Event):
    """What the user added to the request while the turn ran."""

    kind = "interjection"
    text: str


@dataclass
class Reply(Event):
    kind = "reply"
    raw: dict[str, Any]
    """Content, reasoning, calls and finish reason as the server sent them."""
    usage: Usage
    seconds: float
    text: str = ""
    """What to show; empty for a reply that was rejected, or was not meant for the user."""
    reasoning: str = ""
    final: bool = False


@dataclass
class Proposed(Event):
    kind = "proposal"
    id: str
    cmd: str
    verdict: str
    reason: str
    label: str = ""
    sketch: str = ""
    """Both as in `Action`, and empty once the user has edited the command."""
    only_files: bool = False
    """The reason says only what may happen to files, which a complete preview tells better."""
    only_unlisted: bool = False
    """It says only that programs, named as in the command, are off the allowlist."""


@dataclass
class Foreseen(Transient):
    """What the proposed action is expected to do."""

    effect: Effect


@dataclass
class Decision(Event):
    kind = "decision"
    id: str
    answer: str
    by: str
    """`user`, or the rule that made a question unnecessary."""


@dataclass
class Running(Event):
    kind = "running"
    id: str
    cmd: str
    cwd: str
    read_only: bool = False


@dataclass
class Changed(Transient):
    """What one action really did."""

    workspace: str
    changes: Sequence[Change] = ()
    step: int | None = None
    """Under which undo has saved them."""
    foreseen: bool = False
    """The preview had said exactly that."""
    unwatched: Sequence[Caveat] = ()
    """Where a change would have gone unseen."""
    is_blind: bool = False
    """Nothing watched it at all."""
    job: int = 0
    """The background job as which it goes on, so that more may follow."""
    held: int = 0
    """The size of what it removed, which takes space for as long as undo holds it."""
    is_drafted: bool = False
    """No real file has changed."""
    impacts: Sequence[Impact] = ()
    """What it did beyond files, which comes as an event of its own."""


@dataclass
class Result(Event):
    kind = "result"
    id: str
    status: Status
    exit_code: int | None
    stdout: str
    stderr: str
    cwd: str
    notes: list[str] = field(default_factory=list)
    error: str | None = None
    """Why the command did not run."""
    seconds: float = 0
    changes: str | None = None
    """What really happened to files, in words. None if the command only reads, or nothing watched it."""
    cause: Cause | None = None
    edited: str | None = None
    """The command that the user wrote in place of the model's."""
    changed_nothing: bool = False
    """It was watched, and no change was seen."""
    is_fully_watched: bool = False
    hosts: list[str] = field(default_factory=list)
    """Those that it has reached from the sandbox, or that a job has since the last result."""
    refused_by: Cause | None = None
    """It ran, but its work lacks a host or a key that the `user` declined, or `nobody` was asked for."""
    draft: str = ""
    """The one in which it ran."""
    advice: list[str] = field(default_factory=list)
    """For the model alone, unlike `notes`."""

    @property
    def note(self) -> str:
        edit = [f"The user edited the command to: {self.edited}"] if self.edited else []
        return " ".join([*self.notes, *self.advice, *edit])

    def for_model(self) -> dict[str, Any]:
        if self.error is not None:
            return {"error": f"{self.error} {self.note}".strip()}
        result = {"stdout": self.stdout, "stderr": self.stderr, "exit_code": self.exit_code, "cwd": self.cwd}
        extras = {"changes": self.changes, "note": self.note}
        return result | {key: text for key, text in extras.items() if text}


@dataclass
class Notice(Event):
    kind = "notice"
    text: str
    warning: bool = False


@dataclass
class Answered(Event):
    kind = "answer"
    text: str
    commands_run: int


@dataclass
class Error(Event):
    kind = "error"
    message: str
    interrupted: bool = False


@dataclass
class Account(Transient):
    """What the actions of a turn did, in all. The fields are those of `Changed`."""

    workspace: str
    changes: Sequence[Change]
    unwatched: Sequence[Caveat]
    is_blind: bool
    jobs: Sequence[int]
    held: int
    hosts: Sequence[str] = ()
    draft: Draft | None = None
    """The one in which they ran, if it has changes."""
    is_behind_draft: bool = False
    """A plain `diff` would show some draft, and not these changes."""
    impacts: Sequence[Impact] = ()


@dataclass
class End(Event):
    kind = "end"
    usage: Usage
    exit_code: int
    seconds: float
    changes: list[dict[str, object]] | None = None
    """The turn's net changes to files, the first thousand, as in `preview --json`. None if unknown."""
    hosts: list[str] = field(default_factory=list)
    """Those that confined commands have reached."""
    draft: dict[str, object] | None = None
    """The `id` and `changes` of the draft that the turn leaves waiting."""
    beyond: list[dict[str, object]] = field(default_factory=list)
    """What it has done on git remotes and in saved databases."""


Emit = Callable[[Event], None]


def ignore(_event: Event) -> None:
    pass
