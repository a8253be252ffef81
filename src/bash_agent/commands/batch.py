"""`bash-agent batch FILE`: many requests, answered here or by the task service at `--server`."""

import contextlib
import hashlib
import json
import os
import queue
import sys
import threading
from argparse import Namespace
from collections import Counter, deque
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from bash_agent.app.conversation import Conversation, Turn
from bash_agent.app.loop_loading import load_behind
from bash_agent.app.session import Session
from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.commands.tasks import refuse_settings
from bash_agent.config.values import Config
from bash_agent.errors import AgentError, ExitCode, Interrupted, UsageError
from bash_agent.events import Event, Notice, Start, Waiting
from bash_agent.frontend.settings import model_settings
from bash_agent.model.connect import connect
from bash_agent.model.endpoint import Endpoint
from bash_agent.paths import data_dir
from bash_agent.service.client import ENDED, Client, Json, Refused, Unavailable
from bash_agent.transcript.record_file import Record, RecordFile, read_records
from bash_agent.ui.screen import Screen

_MAX_BYTES = 64 * 2**20
_EXAMPLE = 'Write a line as {"id": "a", "request": "..."}'
_PLACE_KEYS = ["workspace", "target", "host", "cwd"]
_SERVER_POLL_SECONDS, _IDS_AT_ONCE = 0.5, 200
ResultLine = dict[str, Any]


@dataclass(frozen=True)
class BatchRequest:
    id: Any
    text: str = ""
    workspace: str | None = None
    target: str | None = None
    problem: str | None = None
    """Why this line cannot be run."""
    worker: Any = None
    """Only with a server, which checks it."""

    @property
    def key(self) -> str:
        """An edited request counts as a new one."""
        fields = [self.id, self.text, self.workspace, self.target]
        if self.worker is not None:
            fields.append(self.worker)
        return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:24]


def read_requests(path: Path, *, for_server: bool = False) -> list[BatchRequest]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path} is over 64 MB. Split it.")
    if b"\0" in data:
        raise UsageError(f"{path}: saved as UTF-16, or not text. Save it as UTF-8.")
    seen: set[str] = set()
    lines = enumerate(data.splitlines(), 1)
    blank = b" \t\x1a\xef\xbb\xbf"
    return [_request(line, number, seen, for_server) for number, line in lines if line.strip(blank)]


def _request(line: bytes, number: int, seen: set[str], for_server: bool) -> BatchRequest:
    try:
        fields = json.loads(line)
    except UnicodeError:
        return BatchRequest(None, problem=f"Line {number} is not UTF-8. Save the file as UTF-8.")
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        return BatchRequest(None, problem=f"Line {number} is not a JSON object. {_EXAMPLE}.")
    name, text = fields.get("id"), fields.get("request")
    workspace, target = fields.get("workspace") or None, fields.get("target") or None
    # A typo in `target` must not send the request to this machine.
    machine = "worker" if for_server else "target"
    others, like = fields.keys() - {"workspace", machine}, [*_PLACE_KEYS, machine]
    if typos := [key for key in others if get_close_matches(key.lower(), like, cutoff=0.75)]:
        problem = f"has the key {min(typos)!r}. Say where to run with workspace or {machine}"
    elif name is None or not isinstance(text, str) or not text.strip():
        problem = f"lacks an id or a request. {_EXAMPLE}"
    elif not all(isinstance(value, str | None) for value in (workspace, target)):
        problem = "has a workspace or target that is not a string"
    elif json.dumps(name) in seen:
        problem = "repeats an id. Give each line its own"
    else:
        seen.add(json.dumps(name))
        worker = fields.get("worker") or None if for_server else None
        return BatchRequest(name, text, workspace, target, worker=worker)
    return BatchRequest(name, problem=f"Line {number} {problem}.")


class Journal:
    """Which requests have started and finished, so that an interrupted batch can go on."""

    def __init__(self, file: Path, *, keep: bool, restart: bool) -> None:
        where = os.fsencode(f"{os.path.abspath(file)}\0{os.getcwd()}")
        self.path = data_dir() / "batches" / f"{hashlib.sha256(where).hexdigest()[:16]}.jsonl"
        self.earlier: dict[str, Record] = {}
        """The last record of earlier runs for each request: `started` or `finished`."""
        self._log = RecordFile(self.path if keep else None, {"file": os.path.abspath(file)})
        self._lock = threading.Lock()
        if keep:
            self._log.lock(f"{file}")
            if restart:
                self._log.append({"type": "restart"})
            for record in read_records(self.path):
                if record["type"] == "restart":
                    self.earlier.clear()
                elif record["type"] == "released":
                    self.earlier.pop(record["key"], None)
                elif "key" in record:
                    self.earlier[record["key"]] = record

    def write(self, kind: str, request: BatchRequest, **fields: Any) -> None:
        with self._lock:
            self._log.append({"type": kind, "key": request.key, **fields})
            if kind == "started" and (failure := self._log.failure):
                raise AgentError(f"Not started: {self.path} cannot be written ({failure.strerror}).")

    def close(self) -> None:
        self._log.close()


class BatchProgress:
    """Prints the results as they come, and gives the exit code."""

    def __init__(self, screen: Screen, total: int) -> None:
        self.screen, self.skipped = screen, 0
        self._total = total
        self._codes: Counter[int] = Counter()

    def report(self, line: ResultLine) -> None:
        self.screen.settle()
        print(json.dumps(line), flush=True)
        self._codes[line["exit_code"]] += 1
        done = self._codes.total() + self.skipped
        if self.screen.console.is_terminal:
            self.screen(Waiting("requests", done, self._total))
        else:
            self.screen.print(f"[{done}/{self._total}] {line['id']}: exit {line['exit_code']}")

    def finish(self, cancel: Cancel) -> int:
        answered, others = self._codes[0], self._codes.total() - self._codes[0]
        counts = {
            "not": others,
            "left for the next run": self._total - answered - others - self.skipped,
            "skipped as finished earlier (--restart repeats them)": self.skipped,
        }
        parts = [f"{answered} answered", *(f"{count} {label}" for label, count in counts.items() if count)]
        self.screen.print(", ".join(parts) + ".")
        if cancel.requested:
            return cancel.exit_code or ExitCode.INTERRUPTED
        if not (failures := self._codes.keys() - {ExitCode.OK}):
            return ExitCode.OK
        return ExitCode.DECLINED if failures == {ExitCode.DECLINED} else ExitCode.FAILURE


def _line(request: BatchRequest, turn: Turn) -> ResultLine:
    line = {
        "id": request.id,
        "trace_id": turn.trace_id,
        "exit_code": int(turn.exit_code),
        "answer": turn.answer,
    }
    extras = {"error": turn.error, "draft": turn.draft and turn.draft.id}
    return line | {name: value for name, value in extras.items() if value}


def _failure(request: BatchRequest, error: str, code: int, trace_id: str = "") -> ResultLine:
    return _line(request, Turn(trace_id, error=error, exit_code=code))


def _in_flight(request: BatchRequest, trace_id: str) -> ResultLine:
    error = f"In flight when an earlier run ended, and not repeated. See bash-agent trace {trace_id}."
    return _failure(request, error, ExitCode.INTERRUPTED, trace_id)


class _Workers:
    """Answers requests in this process: each in a thread, with its own conversation and shell."""

    def __init__(
        self,
        settings: Config,
        environment: dict[str, str],
        endpoint: Endpoint,
        journal: Journal,
        cancel: Cancel,
        commands: int,
    ) -> None:
        self.waiting: queue.SimpleQueue[BatchRequest] = queue.SimpleQueue()
        self.reports: queue.SimpleQueue[Notice | tuple[BatchRequest, Turn]] = queue.SimpleQueue()
        self._settings, self._endpoint, self._journal, self._cancel = settings, endpoint, journal, cancel
        self._environment, self._commands = environment, threading.Semaphore(commands)

    def work(self) -> None:
        with contextlib.suppress(queue.Empty):
            while not self._cancel.requested:
                request = self.waiting.get_nowait()
                try:
                    turn = self._answer(request)
                except Interrupted:
                    return
                except AgentError as error:
                    turn = Turn(error=str(error), exit_code=error.exit_code)
                except Exception as error:
                    turn = Turn(
                        error=f"{type(error).__name__}: {error}", exit_code=ExitCode.FAILURE, commands_run=1
                    )
                self.reports.put((request, turn))

    def _answer(self, request: BatchRequest) -> Turn:
        def listen(event: Event) -> None:
            if isinstance(event, Start):
                self._journal.write("started", request, trace_id=event.trace_id)
            elif isinstance(event, Notice) and event.warning:
                self.reports.put(Notice(f"{request.id}: {event.text}", warning=True))

        update: dict[str, Any] = {"target": request.target} if request.target else {}
        if request.workspace:
            update["workspace"] = Path(request.workspace)
        settings = self._settings.model_copy(update=update)
        session = Session(
            settings, environment=self._environment, emit=listen, cancel=self._cancel, slots=self._commands
        )
        with session, contextlib.closing(Conversation(session, self._endpoint)) as conversation:
            return conversation.turn(request.text)


def main(args: Namespace) -> int:
    return _run_here(args) if args.server is None else _run_on_server(args)


def _run_here(args: Namespace) -> int:
    limits = [
        args.jobs,
        *(args.jobs if limit is None else limit for limit in (args.max_calls, args.max_commands)),
    ]
    if not all(1 <= limit <= 256 for limit in limits):
        raise UsageError("--jobs, --max-calls and --max-commands must be from 1 to 256.")
    jobs, calls, commands = limits
    requests = read_requests(Path(args.file))
    settings = model_settings(args).for_one_run().model_copy(update={"resume": None})
    cancel, screen = Cancel(), Screen(sys.stderr)
    cancel.listen_for_signals()
    with contextlib.ExitStack() as stack:
        stack.callback(screen.settle)
        journal = Journal(Path(args.file), keep=not settings.no_save, restart=args.restart)
        stack.callback(journal.close)
        endpoint = connect(settings, screen, cancel, slots=threading.Semaphore(calls))
        stack.callback(endpoint.close)
        load_behind(settings.loop)
        workers = _Workers(settings, args.environment, endpoint, journal, cancel, commands)
        progress = BatchProgress(screen, len(requests))
        for request in requests:
            earlier = journal.earlier.get(request.key, {})
            if request.problem:
                progress.report(_line(request, Turn(error=request.problem, exit_code=ExitCode.USAGE)))
            elif earlier.get("type") == "finished":
                progress.skipped += 1
            elif earlier:
                progress.report(_in_flight(request, earlier["trace_id"]))
            else:
                workers.waiting.put(request)
        _supervise(workers, jobs, journal, progress)
    return progress.finish(cancel)


def _supervise(workers: _Workers, jobs: int, journal: Journal, progress: BatchProgress) -> None:
    threads = [threading.Thread(target=workers.work, daemon=True) for _ in range(jobs)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads) or not workers.reports.empty():
        try:
            reports = workers.reports.get(timeout=POLL_SECONDS)
        except queue.Empty:
            continue
        if isinstance(reports, Notice):
            progress.screen(reports)
            continue
        request, turn = reports
        if turn.exit_code == ExitCode.INTERRUPTED:
            continue  # the next run reports it
        progress.report(line := _line(request, turn))
        # A failure before any command is safe to try again.
        can_retry = turn.exit_code in (ExitCode.FAILURE, ExitCode.USAGE) and not turn.commands_run
        journal.write("released" if can_retry else "finished", request, result=line)


class _ServerBatch:
    """Makes each request a task of a server, and collects the results."""

    def __init__(self, client: Client, journal: Journal, progress: BatchProgress, cancel: Cancel) -> None:
        self._client, self._journal, self._progress, self._cancel = client, journal, progress, cancel
        self._unsent: deque[tuple[BatchRequest, str]] = deque()
        self._open: dict[str, BatchRequest] = {}
        self._told: set[str] = set()

    def add(self, request: BatchRequest) -> None:
        earlier = self._journal.earlier.get(request.key, {})
        if request.problem:
            self._progress.report(_failure(request, request.problem, ExitCode.USAGE))
        elif earlier.get("type") == "finished":
            self._progress.skipped += 1
        elif earlier and earlier.get("server") != self._client.url:
            self._progress.report(_in_flight(request, earlier["trace_id"]))
        else:
            # The key is on record before it is sent, so a later run finds the same task.
            key = earlier.get("task_key") or os.urandom(16).hex()
            if not earlier:
                self._journal.write("started", request, trace_id="", server=self._client.url, task_key=key)
            self._unsent.append((request, key))

    def run(self) -> None:
        while self._unsent or self._open:
            try:
                self._submit()
                self._collect()
            except Unavailable as error:
                self._tell_once(f"{error} Waiting for it.")
            if self._unsent or self._open:
                self._cancel.sleep(_SERVER_POLL_SECONDS)

    def _submit(self) -> None:
        while self._unsent:
            self._cancel.check()
            request, key = self._unsent[0]
            place = {"worker": request.worker, "workspace": request.workspace}
            try:
                task = self._client.post("/tasks", request=request.text, key=key, **place)
                self._open[task["id"]] = request
            except Refused as refusal:
                if refusal.status == 429:
                    self._tell_once(f"{refusal} The rest is sent as they end.")
                    return
                self._progress.report(_failure(request, str(refusal), refusal.exit_code))
            self._unsent.popleft()

    def _collect(self) -> None:
        ids = [*self._open]
        for start in range(0, len(ids), _IDS_AT_ONCE):
            wanted = ids[start : start + _IDS_AT_ONCE]
            found = {task["id"]: task for task in self._client.get("/tasks", id=wanted)}
            for name in wanted:
                if name in found:
                    self._note(found[name])
                else:
                    lost = f"The server no longer knows the task {name}."
                    self._progress.report(_failure(self._open.pop(name), lost, ExitCode.FAILURE))

    def _note(self, task: Json) -> None:
        if task["status"] in ENDED:
            request = self._open.pop(task["id"])
            line = {"id": request.id, "trace_id": task["trace_id"] or "", "exit_code": task["exit_code"]}
            line |= {"answer": task["answer"] or "", "task": task["id"]}
            line |= {"draft": task["draft"]["id"]} if task.get("draft") else {}
            self._progress.report(line | ({"error": task["error"]} if task["error"] else {}))
            self._journal.write("finished", request, result=line)
        elif task["status"] == "waiting":
            self._tell_once(f"Questions are open. Answer at {self._client.url} or by bash-agent tasks.")
        elif task["worker_away"]:
            self._tell_once(f"The worker {task['worker']} is away. Its tasks wait for it.")

    def _tell_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._progress.screen(Notice(text, warning=True))


def _run_on_server(args: Namespace) -> int:
    refuse_settings(args)
    requests, client = read_requests(Path(args.file), for_server=True), Client(args.server)
    client.get("/workers")  # a wrong address or token must fail now, not be retried
    cancel, screen = Cancel(), Screen(sys.stderr)
    cancel.listen_for_signals()
    progress = BatchProgress(screen, len(requests))
    with contextlib.closing(Journal(Path(args.file), keep=True, restart=args.restart)) as journal:
        batch = _ServerBatch(client, journal, progress, cancel)
        try:
            for request in requests:
                batch.add(request)
            batch.run()
        except Interrupted:
            screen(Notice("The tasks that were sent go on. Run this again for their results."))
        finally:
            screen.settle()
    return progress.finish(cancel)
