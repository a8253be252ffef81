"""The thread on which one shell does its work, so that the event loop stays free to receive a cancel."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from bash_agent.cancel import Cancel

_Outcome = TypeVar("_Outcome")


class ShellWorker:
    """Jobs run one at a time, in order. A stop reaches the jobs that it was meant for, and no later one."""

    def __init__(self) -> None:
        self.cancel = Cancel()
        self.resources = contextlib.ExitStack()
        """Closed on the thread, after the last job."""
        self._thread = ThreadPoolExecutor(1)
        self._lock = threading.Lock()
        self._wanted: set[object] = set()
        self._current: object = None

    async def do(self, work: Callable[[], _Outcome]) -> _Outcome:
        """Raises `Interrupted` if the job is stopped before it starts."""
        self._wanted.add(job := object())

        def start() -> _Outcome:
            with self._lock:
                self._current, self.cancel.requested = job, job not in self._wanted
            self.cancel.check()
            return work()

        try:
            return await asyncio.wrap_future(self._thread.submit(start))
        except asyncio.CancelledError:
            self._stop({job})
            raise
        finally:
            self._wanted.discard(job)

    def later(self, work: Callable[[], object]) -> None:
        """For tidying up, which nobody waits for."""
        self._thread.submit(work)

    def stop(self) -> None:
        self._stop(set(self._wanted))

    def _stop(self, jobs: set[object]) -> None:
        with self._lock:
            self._wanted -= jobs
            if self._current in jobs:
                self.cancel.request()

    async def close(self) -> None:
        self.stop()
        await asyncio.shield(asyncio.wrap_future(self._thread.submit(self.resources.close)))
        self._thread.shutdown(wait=False)
