"""The routes, and the page."""

import asyncio
import json
import time
from collections.abc import AsyncIterator, Callable
from importlib import resources
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Header, Path, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response, StreamingResponse
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool

from bash_agent.service import shapes
from bash_agent.service.access import Access, Hosts
from bash_agent.service.board import Board, HttpRefusal
from bash_agent.service.database import DOWN, OPEN, Task
from bash_agent.service.listing import Listing
from bash_agent.service.shapes import Id, task_json
from bash_agent.ui.markdown_parser import as_html
from bash_agent.version import __version__

_SCRIPTS = ("page", "server", "parts", "typed", "inbox", "list", "conversation", "log")
_PAGE = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    **{f"/{name}.js": (f"{name}.js", "text/javascript") for name in _SCRIPTS},
}
_PUBLIC = {*_PAGE, "/health", "/openapi.json"}
_POLL_SECONDS, _KEEP_ALIVE_SECONDS, _HEALTH_SECONDS = 0.1, 2, 4
_MEANINGS = {
    400: "The body cannot be read",
    401: "The token is missing or wrong",
    403: "Another origin, or an unexpected Host header",
    404: "No such task",
    409: "Not possible in the task's state, or the key was used for another request",
    413: "The body is over 1 MB",
    422: "A wrong field or parameter",
    429: "The backlog is full",
    503: "The database is down",
}
TaskId = Annotated[Id, Path(alias="id")]
Wait = Annotated[int, Query(ge=0, le=30, description="The most seconds to wait for the worker")]
DryRun = Annotated[bool, Query(description="Changes nothing, and says in `plan` what it would do")]


class _Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        """As ASCII, which can also carry a file name that is not UTF-8."""
        return json.dumps(content).encode()


class _Events(StreamingResponse):
    media_type = "text/event-stream"


def _problems(*statuses: int) -> dict[int | str, dict[str, Any]]:
    content = {"application/json": {"schema": shapes.Problem.model_json_schema()}}
    return {status: {"description": _MEANINGS[status], "content": content} for status in statuses}


async def _board(request: Request) -> Board:
    board: Board = request.app.state.board
    return board


async def _listing(request: Request) -> Listing:
    listing: Listing = request.app.state.listing
    return listing


TheBoard = Annotated[Board, Depends(_board)]
TheListing = Annotated[Listing, Depends(_listing)]
# `Access` has checked the token. This only puts it into the spec.
_routes = APIRouter(dependencies=[Depends(HTTPBearer(auto_error=False))], responses=_problems(401, 403, 503))
_ABOUT_A_TASK: dict[str, Any] = {"response_model": shapes.Task, "responses": _problems(404, 409, 422)}


@_routes.post("/tasks", response_model=shapes.Submitted, responses=_problems(400, 409, 413, 422, 429))
def submit(board: TheBoard, body: shapes.Submission) -> Response:
    made = board.submit(body)
    ids = {"ids": {task.wanted_worker: task.id for task in made}} if body.workers or body.all_workers else {}
    return _Json({"id": made[0].id, **ids})


@_routes.get("/tasks", response_model=list[shapes.Task], responses=_problems(404, 422))
def list_tasks(listing: TheListing, wanted: Annotated[shapes.TaskFilter, Query()]) -> Response:
    """Newest first."""
    return _Json([task_json(task) for task in listing.tasks(wanted)])


@_routes.get("/requests", response_model=list[shapes.Request], responses=_problems(422))
def list_requests(listing: TheListing, wanted: Annotated[shapes.RequestFilter, Query()]) -> Response:
    """One for each request, with all its workers and replies. Those with the newest task come first."""
    return _Json(listing.requests(wanted))


@_routes.get("/tasks/{id}", response_model=shapes.Task, responses=_problems(404, 422))
def get_task(board: TheBoard, name: TaskId) -> Response:
    return _Json(task_json(board.task(name)))


@_routes.post("/tasks/{id}/answer", response_model=shapes.Task, responses=_problems(400, 404, 409, 413, 422))
def answer(board: TheBoard, name: TaskId, body: shapes.Answer) -> Response:
    board.answer(name, body.question, body.choice, body.text or "")
    return _Json(task_json(board.task(name)))


@_routes.post(
    "/tasks/{id}/reply", response_model=shapes.Submitted, responses=_problems(400, 404, 409, 413, 422, 429)
)
def reply(board: TheBoard, name: TaskId, body: shapes.Reply) -> Response:
    """Goes on with the task's conversation, as a new task."""
    return _Json({"id": board.reply(name, body.request, body.key).id})


@_routes.post("/tasks/{id}/cancel", **_ABOUT_A_TASK)
async def cancel(board: TheBoard, name: TaskId, wait: Wait = 5) -> Response:
    """Until the worker has ended a running command, `cancelling` is true."""
    await run_in_threadpool(board.cancel, name)
    return await _settled(board, name, wait)


@_routes.post("/tasks/{id}/undo", **_ABOUT_A_TASK)
async def undo(board: TheBoard, name: TaskId, dry_run: DryRun = False, wait: Wait = 20) -> Response:
    """Takes back an ended task's changes to files. `undo.status` says how it went."""
    await run_in_threadpool(board.reverse, name, "undo", dry_run=dry_run)
    return await _settled(board, name, wait)


@_routes.post("/tasks/{id}/redo", **_ABOUT_A_TASK)
async def redo(board: TheBoard, name: TaskId, dry_run: DryRun = False, wait: Wait = 20) -> Response:
    """Makes them again. `redo.status` says how it went."""
    await run_in_threadpool(board.reverse, name, "redo", dry_run=dry_run)
    return await _settled(board, name, wait)


@_routes.post("/tasks/{id}/apply", **_ABOUT_A_TASK)
async def apply(board: TheBoard, name: TaskId, wait: Wait = 20) -> Response:
    """Makes an ended task's draft real. `draft.status` stays waiting after a conflict."""
    await run_in_threadpool(board.end_draft, name, "apply")
    return await _settled(board, name, wait)


@_routes.post("/tasks/{id}/discard", **_ABOUT_A_TASK)
async def discard(board: TheBoard, name: TaskId, wait: Wait = 20) -> Response:
    """Drops an ended task's draft."""
    await run_in_threadpool(board.end_draft, name, "discard")
    return await _settled(board, name, wait)


_EVENT = {
    "type": "object",
    "properties": {"data": {"type": "string", "contentMediaType": "application/json"}},
}
_STREAM = {"description": "Server-sent events", "content": {_Events.media_type: {"schema": _EVENT}}}


@_routes.get("/tasks/{id}/events", response_class=Response, responses={200: _STREAM, **_problems(404, 422)})
def events(
    board: TheBoard,
    name: TaskId,
    live: Annotated[bool, Query(description="Also what the page shows, such as `output` and `task`")] = False,
    last_event_id: Annotated[int, Header(ge=0, lt=2**31)] = 0,
) -> Response:
    """The events of --json, from the first. The stream ends with the task."""
    board.task(name)
    return _Events(_stream(board, name, last_event_id, extras=live), headers={"X-Accel-Buffering": "no"})


@_routes.get("/workers", response_model=list[shapes.Worker])
def list_workers(board: TheBoard) -> Response:
    return _Json(board.workers())


async def health(board: TheBoard) -> Response:
    try:
        await asyncio.wait_for(asyncio.to_thread(board.check), _HEALTH_SECONDS)
    except (*DOWN, TimeoutError):
        return _Json({"status": "unavailable", "database": "down"}, 503)
    return _Json({"status": "ok", "database": "up"})


def _is_at_rest(task: Task) -> bool:
    return task.job is None or not task.is_present


async def _settled(board: Board, name: str, seconds: float) -> Response:
    deadline = time.monotonic() + seconds
    while not _is_at_rest(task := await run_in_threadpool(board.task, name)) and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    return _Json(task_json(task))


def _event_json(body: dict[str, Any], *, extras: bool) -> dict[str, Any]:
    if not extras:
        return {name: value for name, value in body.items() if name != "rows"}
    return body | {"html": as_html(body["text"])} if body["type"] in ("words", "answer") else body


async def _stream(board: Board, name: str, after: int, *, extras: bool) -> AsyncIterator[str]:
    def look() -> tuple[Task, list[tuple[int, dict[str, Any]]]]:
        # In this order, so that the last events of a task that has ended are not missed.
        task, rows = board.task(name), board.events(name, after, extras=extras)
        return task, [(row.number, _event_json(row.body, extras=extras)) for row in rows]

    last_keep_alive, last_task = 0.0, None
    while True:
        pause = 1.0
        try:
            task, rows = await run_in_threadpool(look)
        except DOWN:
            rows = []
        else:
            if extras and not rows and (current := task_json(task)) != last_task:
                last_task = current
                yield f"data: {json.dumps({'type': 'task', 'task': last_task})}\n\n"
            if not rows and task.status not in OPEN and _is_at_rest(task):
                return
            pause = 0 if rows else _POLL_SECONDS if task.status == "running" else 0.5
        for number, body in rows:
            after = number
            yield f"id: {number}\ndata: {json.dumps(body)}\n\n"
        if time.monotonic() - last_keep_alive > _KEEP_ALIVE_SECONDS:
            last_keep_alive = time.monotonic()
            yield ":\n\n"
        await asyncio.sleep(pause)


def _refused(_request: Request, error: Exception) -> Response:
    if isinstance(error, HttpRefusal):
        return _Json({"detail": error.why}, error.status)
    if not isinstance(error, RequestValidationError):
        return _Json({"detail": "The database is down. Try again."}, 503, {"Retry-After": "2"})
    return _Json({"detail": " ".join(map(_validation_message, error.errors()[:5]))}, 422)


def _wrong_method(request: Request, error: Exception) -> Response:
    """Starlette names the methods of only the first route with that path."""
    allowed = "GET, POST" if request.url.path == "/tasks" else getattr(error, "headers", {})["Allow"]
    return _Json({"detail": f"Use {allowed}."}, 405, {"Allow": allowed})


def _validation_message(error: dict[str, Any]) -> str:
    field = ".".join(map(str, error["loc"][1:]))[:100]
    if error["type"] == "value_error":
        return f"{str(error['ctx']['error']).capitalize()}."
    if error["loc"][0] == "body" and (not field or error["type"] == "json_invalid"):
        return "The body must be a JSON object, sent with Content-Type: application/json."
    if (field, error["type"]) == ("request", "string_pattern_mismatch"):
        return "The request is empty."
    return f"{field}: {error['msg']}."


def _file(name: str, kind: str) -> Callable[[], Response]:
    content = resources.files(__package__).joinpath("page", name).read_bytes()
    return lambda: Response(content, media_type=kind)


def build_app(board: Board, listing: Listing, digest: str, hosts: Hosts) -> Access:
    # FastAPI's own pages load scripts from elsewhere.
    app = FastAPI(title="bash-agent", version=__version__, docs_url=None, redoc_url=None)
    app.state.board, app.state.listing = board, listing
    app.include_router(_routes)
    unhealthy = {"model": shapes.Health, "description": _MEANINGS[503]}
    app.get("/health", response_model=shapes.Health, responses={503: unhealthy, **_problems(403)})(health)
    for path, (name, kind) in _PAGE.items():
        app.get(path, include_in_schema=False)(_file(name, kind))
    for error in (HttpRefusal, RequestValidationError, *DOWN):
        app.add_exception_handler(error, _refused)
    app.add_exception_handler(405, _wrong_method)
    return Access(app, digest=digest, hosts=hosts, public=_PUBLIC)
