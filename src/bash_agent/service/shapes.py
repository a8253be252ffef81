"""The API's JSON, from which its OpenAPI spec is made. It only ever gains fields."""

import functools
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictBool, model_validator

from bash_agent.service import database
from bash_agent.service.credentials import WORKER_NAME
from bash_agent.service.outcomes import has_taken_effect
from bash_agent.ui.markdown_parser import as_html
from bash_agent.wording import text
from bash_agent.wording.tasks import OUTCOMES, queued_row, rows_json
from bash_agent.wording.text import Tone

Status = Literal["queued", "running", "waiting", "done", "failed", "cancelled"]
Outcome = Literal[Status, "refused", "undone", "draft", "discarded"]
WorkerName = Annotated[str, Field(pattern=WORKER_NAME)]
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")]
Changes = Annotated[list[dict[str, Any]], Field(description="As in preview --json; the first 1,000")]
_LATER_JOBS = ("undo", "redo", "apply", "discard")


class Reply(BaseModel):
    # A field such as `approve` must not seem to have been obeyed.
    model_config = ConfigDict(extra="forbid")

    request: str = Field(max_length=100_000, pattern=r"\S", examples=["how full is the disk?"])
    key: str | None = Field(
        None, min_length=1, max_length=200, description="The same key gives the same task"
    )


class Submission(Reply):
    worker: WorkerName | None = Field(None, description="Any worker if not given")
    workers: list[WorkerName] = Field([], max_length=10_000, description="A task for each of these")
    all_workers: StrictBool = False
    workspace: str | None = Field(None, max_length=4096, description="A folder in the worker's workspace")

    @model_validator(mode="after")
    def _names_one_place(self) -> Self:
        if sum(map(bool, (self.worker, self.workers, self.all_workers))) > 1:
            raise ValueError("give only one of worker, workers and all_workers")
        return self


class Submitted(BaseModel):
    id: str
    ids: dict[str, str] = Field({}, description="By worker, for `workers` and `all_workers`")


class RequestFilter(BaseModel):
    q: str = Field("", max_length=200, description="Words that the request or the answer holds, in any case")
    outcome: Outcome | None = None
    worker: WorkerName | None = None
    limit: int = Field(1000, ge=1, le=1000)


class TaskFilter(RequestFilter):
    status: list[Status] = []
    id: list[Id] = Field([], max_length=200)
    before: Id | None = Field(None, description="Only tasks older than this one")
    thread: Id | None = Field(None, description="Only this task's conversation")


class Answer(BaseModel):
    model_config = ConfigDict(extra="forbid")

    question: Id
    choice: Literal["yes", "no", "always", "project"] = Field(
        description="The last two grant what it `offers`"
    )
    text: str | None = Field(None, max_length=10_000, description="With no: a reason for the model")


class Row(BaseModel):
    """A sentence, or a label with its items, in the words of the terminal."""

    text: str
    tone: Tone
    items: list[str]


class Question(BaseModel):
    id: str
    cmd: str
    verdict: str
    reason: str
    changes: Changes
    undoable: bool
    more_changes: int
    diff: str
    diff_is_cut: bool
    overwritten: list[str] = Field(description="The modified paths of whose content little or nothing stays")
    previewed: bool = Field(description="If not, no changes are listed, whatever the command does")
    incomplete: str = Field(description="Why the preview does not tell the whole story")
    exit_code: int | None = Field(description="Of the rehearsal")
    alerts: list[str] = Field([], description="What it does that can be neither previewed nor undone")
    caveats: list[str]
    warnings: list[str]
    rows: list[Row] = Field(description="What to show above the diff")
    last_rows: list[Row] = Field(description="What to show below it")
    words: str = Field(description="What the model wrote beside the command")
    words_html: str
    cwd: str
    held: bool = Field(False, description="The command is running, and waits for what `reason` names")
    applies_draft: bool = Field(
        False, description="A yes applies the task's draft, and the command is asked about anew"
    )
    offers: str = Field(
        "", description="What `always` would give the task's sandbox, and `project` the folder's"
    )
    digest: str = Field(description="Equal for questions with the same command and effect")


class Reversal(BaseModel):
    status: Literal["queued", "done", "partial", "failed", "nothing"]
    changes: Changes = []
    problems: list[str] = []
    rows: list[Row] = Field(description="All of that, to be shown")


class Plan(Reversal):
    direction: Literal["undo", "redo"]


class Draft(BaseModel):
    id: str
    status: Literal["waiting", "queued", "applied", "discarded"] = Field(
        description="queued until the worker has applied or discarded it"
    )
    rows: list[Row] = Field(description="Its account, while it waits")
    diff: str
    diff_is_cut: bool
    last_rows: list[Row] = Field(description="What came of the latest try to apply or discard it")
    is_continued: bool = Field(description="A reply has gone on with it, and has it too")


class Standing(BaseModel):
    id: str
    worker: str | None
    outcome: str = Field(description="The status, or once it has ended what came of it")
    label: Row = Field(description="That in words")


class Request(BaseModel):
    id: str
    request: str = Field(description="Its start")
    replies: int
    created: float
    last_asked: float = Field(description="When its latest reply, or else the request, was made")
    tasks: list[Standing] = Field(description="The latest on each worker")


class Task(Standing):
    status: Status
    trace_id: str | None
    answer: str | None
    question: Question | None
    request: str
    thread: str = Field(description="The first task of its conversation")
    group: str = Field(description="The first task of the request, which may have gone to several workers")
    worker_away: bool
    workspace: str | None
    cancelling: bool = Field(description="Its worker has yet to end the command")
    error: str | None
    exit_code: int | None = Field(description="As bash-agent -p would give")
    account: list[Row] = Field(description="What it has really changed")
    undo: Reversal | None = Field(description="The latest that changed something, until all is redone")
    redo: Reversal | None = Field(description="Likewise, until the next undo")
    plan: Plan | None = Field(description="The latest dry run of either")
    can_undo: bool
    can_redo: bool
    draft: Draft | None = Field(None, description="What a worker with --approve draft has left to review")
    created: float
    updated: float


class Worker(BaseModel):
    name: str
    status: Literal["up", "away"]
    running: int
    jobs: int
    host: str
    workspace: str
    approve: str
    version: str


class Health(BaseModel):
    status: Literal["ok", "unavailable"]
    database: Literal["up", "down"]


class Problem(BaseModel):
    detail: str


def queued(*rows: text.Row) -> dict[str, Any]:
    """An undo or a redo, or the dry run of one, to which the worker has yet to come."""
    return {"status": "queued", "changes": [], "problems": [], "rows": rows_json(rows)}


@functools.lru_cache(maxsize=1024)
def _html(words: str) -> str:
    """The inbox asks for each open question again and again."""
    return as_html(words)


def outcome_json(task: database.Task) -> dict[str, Any]:
    outcome = task.outcome or task.status
    label = OUTCOMES[outcome]
    if task.cancel and task.status == "running":
        label = text.Row("cancelling")
    elif task.job in _LATER_JOBS:
        label = text.Row(f"{task.job} queued", "caution")
    if task.worker and not task.is_present and (task.job in _LATER_JOBS or task.status in database.OPEN):
        label = text.Row(f"{label.text}, worker away", "caution")
    return {"outcome": outcome, "label": rows_json([label])[0]}


def task_json(task: database.Task) -> dict[str, Any]:
    draft, is_idle = task.draft or {}, task.status not in database.OPEN and task.job in (None, "plan")
    has_applied = draft.get("status") == "applied" and not draft.get("is_continued")
    may_have_changed = has_applied or (
        task.account["may_have_changed"] if task.account else bool(task.trace_id)
    )
    derived: dict[str, Any] = outcome_json(task) | {
        "question": task.question and task.question | {"words_html": _html(task.question["words"])},
        "account": task.account["rows"] if task.account else [],
        "draft": task.draft and {name: draft.get(name, False) for name in Draft.model_fields},
        "can_undo": is_idle and may_have_changed and task.outcome != "undone",
        "can_redo": is_idle and has_taken_effect(task.undo),
        "worker_away": task.worker is not None and not task.is_present,
        "cancelling": task.cancel and task.status == "running",
    }
    if task.job in _LATER_JOBS:
        waits = queued_row(task.job, task.worker, is_away=not task.is_present)
        if task.job in ("undo", "redo"):
            derived[task.job] = queued(waits)
        else:
            derived["draft"] |= {"status": "queued", "last_rows": rows_json([waits])}
    return {name: derived[name] if name in derived else getattr(task, name) for name in Task.model_fields}
