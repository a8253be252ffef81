"""`bash-agent batch FILE`: many requests, each in a thread with its own conversation and shell."""

import contextlib
import queue
import sys
import threading
from argparse import Namespace
from pathlib import Path
from typing import Any

from bash_agent.app.conversation import Conversation, Turn
from bash_agent.app.loop_loading import load_behind
from bash_agent.app.session import Session
from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.commands.batch_file import BatchRequest, Journal, read_requests
from bash_agent.commands.batch_progress import IN_FLIGHT, BatchProgress, ResultLine
from bash_agent.config.values import Config
from bash_agent.errors import AgentError, ExitCode, Interrupted, UsageError
from bash_agent.events import Event, Notice, Start
from bash_agent.frontend import setup
from bash_agent.model.connect import connect
from bash_agent.model.endpoint import Endpoint
from bash_agent.ui.screen import Screen


def _line(request: BatchRequest, turn: Turn) -> ResultLine:
    line = {
        "id": request.id,
        "trace_id": turn.trace_id,
        "exit_code": int(turn.exit_code),
        "answer": turn.answer,
    }
    return line | ({"error": turn.error} if turn.error else {})


class _Workers:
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
        self.news: queue.SimpleQueue[Notice | tuple[BatchRequest, Turn]] = queue.SimpleQueue()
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
                self.news.put((request, turn))

    def _answer(self, request: BatchRequest) -> Turn:
        def listen(event: Event) -> None:
            if isinstance(event, Start):
                self._journal.write("started", request, trace_id=event.trace_id)
            elif isinstance(event, Notice) and event.warning:
                self.news.put(Notice(f"{request.id}: {event.text}", warning=True))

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
    limits = [
        args.jobs,
        *(args.jobs if limit is None else limit for limit in (args.max_calls, args.max_commands)),
    ]
    if not all(1 <= limit <= 256 for limit in limits):
        raise UsageError("--jobs, --max-calls and --max-commands must be from 1 to 256.")
    jobs, calls, commands = limits
    requests = read_requests(Path(args.file))
    settings = setup.settle(args, None).for_one_run().model_copy(update={"resume": None})
    cancel, screen = Cancel(), Screen(sys.stderr)
    cancel.listen_for_signals()
    with contextlib.ExitStack() as stack:
        stack.callback(screen.settle)
        journal = Journal(Path(args.file), keep=not settings.no_save, restart=args.restart)
        stack.callback(journal.close)
        endpoint = connect(settings, screen, cancel, slots=threading.Semaphore(calls))
        stack.callback(endpoint.close)
        load_behind(settings.loop)
        workers, progress = (
            _Workers(settings, args.environment, endpoint, journal, cancel, commands),
            BatchProgress(screen, len(requests)),
        )
        for request in requests:
            earlier = journal.earlier.get(request.key, {})
            if request.problem:
                progress.report(_line(request, Turn(error=request.problem, exit_code=ExitCode.USAGE)))
            elif earlier.get("type") == "finished":
                progress.skipped += 1
            elif earlier:
                trace_id = earlier["trace_id"]
                progress.report(
                    _line(request, Turn(trace_id, "", IN_FLIGHT.format(trace_id), ExitCode.INTERRUPTED))
                )
            else:
                workers.waiting.put(request)
        _supervise(workers, jobs, journal, progress)
    return progress.finish(cancel)


def _supervise(workers: _Workers, jobs: int, journal: Journal, progress: BatchProgress) -> None:
    threads = [threading.Thread(target=workers.work, daemon=True) for _ in range(jobs)]
    for thread in threads:
        thread.start()
    while any(thread.is_alive() for thread in threads) or not workers.news.empty():
        try:
            news = workers.news.get(timeout=POLL_SECONDS)
        except queue.Empty:
            continue
        if isinstance(news, Notice):
            progress.screen(news)
            continue
        request, turn = news
        if turn.exit_code == ExitCode.INTERRUPTED:
            continue  # the next run reports it
        progress.report(line := _line(request, turn))
        # A failure before any command is safe to try again.
        harmless = turn.exit_code in (ExitCode.FAILURE, ExitCode.USAGE) and not turn.commands_run
        journal.write("released" if harmless else "finished", request, result=line)
