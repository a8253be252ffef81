"""The API's JSON, from which its OpenAPI spec is made. It only ever gains fields."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from bash_agent.service import database
from bash_agent.service.credentials import WORKER_NAME
from bash_agent.wording.tasks import undo_rows, with_question_rows
from bash_agent.wording.text import Tone

Status = Literal["queued", "running", "waiting", "done", "failed", "cancelled"]
Id = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,100}$")]
Changes = Annotated[list[dict[str, Any]], Field(description="As in preview --json; the first 1,000")]


class Submission(BaseModel):
    # A field such as `approve` must not seem to have been obeyed.
    model_config = ConfigDict(extra="forbid")

    request: str = Field(max_length=100_000, pattern=r"\S", examples=["how full is the disk?"])
    worker: str | None = Field(None, pattern=WORKER_NAME, description="Any worker if not given")
    workspace: str | None = Field(None, max_length=4096, description="A folder in the worker's workspace")
    key: str | None = Field(
        None, min_length=1, max_length=200, description="The same key gives the same task"
    )


class Submitted(BaseModel):
    id: str


class Reply(BaseModel):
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
    cwd: str
    held: bool = Field(False, description="The command is running, and waits for what `reason` names")
    applies_draft: bool = Field(
        False, description="A yes applies the task's draft, and the command is asked about anew"
    )
    offers: str = Field(
        "", description="What `always` would give the task's sandbox, and `project` the folder's"
    )
    digest: str = Field(description="Equal for questions with the same command and effect")


class Undo(BaseModel):
    status: Literal["queued", "done", "partial", "failed", "nothing"]
    changes: Changes = []
    problems: list[str] = []
    rows: list[Row] = Field(description="All of that, to be shown")


class Draft(BaseModel):
    id: str
    status: Literal["waiting", "queued", "applied", "discarded"] = Field(
        description="queued until the worker has applied or discarded it"
    )
    rows: list[Row] = Field(description="Its account, while it waits")
    diff: str
    diff_is_cut: bool
    last_rows: list[Row] = Field(description="What came of the latest try to apply or discard it")


class Task(BaseModel):
    id: str
    status: Status
    trace_id: str | None
    answer: str | None
    question: Question | None
    request: str
    worker: str | None
    worker_away: bool
    workspace: str | None
    cancelling: bool = Field(description="Its worker has yet to end the command")
    error: str | None
    exit_code: int | None = Field(description="As bash-agent -p would give")
    undo: Undo | None = Field(description="Of the latest undo")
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


def task_json(task: database.Task) -> dict[str, Any]:
    derived = {
        "question": task.question
        and {"held": False, "applies_draft": False, "offers": ""} | with_question_rows(task.question),
        "undo": task.undo and task.undo | {"rows": undo_rows(task.undo)},
        "draft": task.draft
        and {name: task.draft[name] for name in Draft.model_fields}
        | ({"status": "queued"} if task.job in ("apply", "discard") else {}),
        "worker_away": task.worker is not None and not task.is_present,
        "cancelling": task.cancel and task.status == "running",
    }
    return {name: derived[name] if name in derived else getattr(task, name) for name in Task.model_fields}
