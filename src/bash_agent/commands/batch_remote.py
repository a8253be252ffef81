"""`bash-agent batch FILE --server URL`: each request becomes a task, and can then be asked about."""

import contextlib
import os
import sys
from argparse import Namespace
from collections import deque
from pathlib import Path

from bash_agent.cancel import Cancel
from bash_agent.commands.batch import (
    IN_FLIGHT,
    BatchProgress,
    BatchRequest,
    Journal,
    ResultLine,
    read_requests,
)
from bash_agent.commands.tasks import refuse_settings
from bash_agent.errors import ExitCode, Interrupted
from bash_agent.events import Notice
from bash_agent.service.client import ENDED, Client, Json, Refused, Unavailable
from bash_agent.ui.screen import Screen

_POLL_SECONDS, _IDS_AT_ONCE = 0.5, 200


def _failure(request: BatchRequest, error: str, code: int, trace_id: str = "") -> ResultLine:
    return {"id": request.id, "trace_id": trace_id, "exit_code": int(code), "answer": "", "error": error}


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
            trace = earlier["trace_id"]
            self._progress.report(_failure(request, IN_FLIGHT.format(trace), ExitCode.INTERRUPTED, trace))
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
                self._cancel.sleep(_POLL_SECONDS)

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


def main(args: Namespace) -> int:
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
