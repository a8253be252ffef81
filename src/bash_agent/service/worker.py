"""A worker: DBOS hands it legs from a queue of its own, and new tasks from the shared one."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa
from dbos import DBOS, DBOSPortableJSONSerializer

from bash_agent import __version__
from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.service.database import (
    APPLICATION,
    APPLICATION_VERSION,
    AWAY_SECONDS,
    DOWN,
    SHARED_QUEUE,
    Database,
    patiently,
    queue_of,
    tasks,
    workers,
)
from bash_agent.service.leg import Leg, Site
from bash_agent.service.name_lock import NameLock

_TICK_SECONDS, _BEAT_SECONDS = 0.2, 2
_QUEUE_POLL_SECONDS = 1.0
"""Only the fallback: whoever queues a leg also wakes the worker."""
_GRACE_SECONDS = 5
_ENDING_SECONDS = 3


class Worker:
    """One for each process, as DBOS is."""

    def __init__(self, database: Database, site: Site, jobs: int, tell: Callable[[str], None]) -> None:
        self._database, self._site, self._jobs, self._tell = database, site, jobs, tell
        self._queue, self._lock = queue_of(site.name), NameLock(database, site.name)
        self._legs: dict[tuple[str, int], Leg] = {}
        self._load: set[tuple[str, int]] = set()
        """The legs that run, and those taken from the shared queue that are about to."""
        self._room = threading.Condition()
        self._is_stopping = self._is_cut_off = False

    def start(self) -> None:
        self._lock.hold()
        self._beat()
        DBOS(
            config={
                "name": APPLICATION,
                "system_database_engine": self._database.engine,
                "executor_id": self._site.name,
                "application_version": APPLICATION_VERSION,
                "serializer": DBOSPortableJSONSerializer(),
                "use_listen_notify": False,
                "notification_listener_polling_interval_sec": 60,  # nothing here sends or receives
                "log_level": "CRITICAL",
            }
        )
        _register("leg", self._leg, lambda: self._wake(self._queue))
        _register("take", self._take, lambda: self._wake(SHARED_QUEUE))
        DBOS.listen_queues([self._queue, SHARED_QUEUE])
        DBOS.launch()
        # The shared queue has one limit for all workers, so each takes one task at a time and passes it on.
        for queue, limit in ((self._queue, self._jobs), (SHARED_QUEUE, 1)):
            DBOS.register_queue(queue, worker_concurrency=limit, polling_interval_sec=_QUEUE_POLL_SECONDS)
        self._database.wake = self._wake

    def watch(self, ending: Cancel) -> None:
        """Until `ending` is requested. Raises `UsageError` if the name was lost to another process."""
        beaten = 0.0
        while not ending.requested:
            for queue in self._lock.grown_queues(_TICK_SECONDS):
                self._wake(queue)
            try:
                self._lock.hold()
                self._serve_legs()
                if time.monotonic() - beaten > _BEAT_SECONDS or self._is_cut_off:
                    self._beat()
                    beaten = time.monotonic()
            except DOWN:
                self._note_database(is_down=True)
            else:
                self._note_database(is_down=False)

    def stop(self) -> None:
        """Legs that are left unfinished stay pending in DBOS, and go on at the next start."""
        self._is_stopping, started = True, time.monotonic()
        while self._legs and (waited := time.monotonic() - started) < _GRACE_SECONDS + _ENDING_SECONDS:
            for leg in [*self._legs.values()]:
                leg.wind_down(now=waited > _GRACE_SECONDS)
            time.sleep(POLL_SECONDS)

    def sign_off(self) -> None:
        left = workers.update().values(seen=self._database.now - AWAY_SECONDS)
        with contextlib.suppress(*DOWN):
            self._database.rows(left.where(workers.c.name == self._site.name))

    def _wake(self, queue: str) -> None:
        if queue in (self._queue, SHARED_QUEUE):
            DBOS.wake_queue(queue)

    def _note_database(self, *, is_down: bool) -> None:
        if is_down != self._is_cut_off:
            self._tell("The database is down. Tasks wait for it." if is_down else "The database is back.")
        self._is_cut_off = is_down

    def _beat(self) -> None:
        site, database = self._site, self._database
        facts = {
            "host": socket.gethostname(),
            "workspace": site.workspace,
            "approve": site.settings.approve,
            "jobs": self._jobs,
            "version": __version__,
        }
        values = {"facts": facts, "seen": database.now, "free": max(self._jobs - len(self._load), 0)}
        insert = database.insert(workers)
        database.rows(
            insert.values(name=site.name, **values).on_conflict_do_update(
                index_elements=["name"], set_=values
            )
        )

    def _serve_legs(self) -> None:
        if not (legs := dict(self._legs)):
            return
        cancelled = sa.select(tasks.c.id, tasks.c.leg).where(
            tasks.c.id.in_([name for name, _ in legs]), tasks.c.cancel
        )
        for row in self._database.rows(cancelled):
            if leg := legs.get((row.id, row.leg)):
                leg.cancel.request()
        for leg in legs.values():
            leg.feed.send()

    def _leg(self, name: str, number: int) -> None:
        key, status = (name, number), tasks.c.status
        is_due = tasks.c.id == name, tasks.c.leg == number, tasks.c.job.is_not(None)
        running = sa.case((status == "queued", "running"), else_=status)
        self._load.add(key)
        try:
            while not self._is_stopping:
                if not (task := patiently(lambda: self._database.change(*is_due, status=running))):
                    return
                self._legs[key] = leg = Leg(self._database, self._site, task)
                if leg.run():
                    return
        finally:
            self._legs.pop(key, None)
            with self._room:
                self._load.discard(key)
                self._room.notify_all()
        _until_the_process_ends()

    def _take(self, name: str, number: int) -> None:
        """Passes a shared task to this worker's own queue as soon as there is room for it."""
        database, is_due = self._database, (tasks.c.id == name, tasks.c.leg == number, tasks.c.job == "work")
        # With a worker's name on it, it is shared out again if that worker goes away.
        if not patiently(lambda: database.change(*is_due, worker=self._site.name)):
            return
        while not self._has_room():
            if self._is_stopping or patiently(self._another_has_room):
                patiently(lambda: database.next_leg(*is_due, worker=None))
                if self._is_stopping:
                    _until_the_process_ends()
                time.sleep(_TICK_SECONDS)  # so that another worker is first
                return
        self._load.add(key := (name, number + 1))
        if not patiently(lambda: database.next_leg(*is_due)):
            self._load.discard(key)

    def _has_room(self) -> bool:
        with self._room:
            return not self._is_stopping and self._room.wait_for(lambda: len(self._load) < self._jobs, 1)

    def _another_has_room(self) -> bool:
        others = workers.c.name != self._site.name, workers.c.free > 0, self._database.is_present
        return bool(self._database.rows(sa.select(workers.c.name).where(*others).limit(1)))


def forget_finished_legs() -> None:
    """DBOS keeps every workflow. A finished leg is of no further use: the task's row has its outcome."""
    cutoff = (datetime.now(UTC) - timedelta(hours=1)).isoformat()
    while finished := DBOS.list_workflows(
        status="SUCCESS", end_time=cutoff, limit=500, load_input=False, load_output=False
    ):
        DBOS.delete_workflows([each.workflow_id for each in finished])


def _register(name: str, work: Callable[[str, int], None], wake: Callable[[], None]) -> None:
    @DBOS.step(name=f"{name}-step")
    def step(task: str, leg: int) -> None:
        work(task, leg)

    @DBOS.workflow(name=name, max_recovery_attempts=None)
    def workflow(task: str, leg: int) -> None:
        step(task, leg)
        # DBOS frees the slot a moment after this returns, and would notice only at its next poll.
        threading.Thread(target=_wake_soon, args=(wake,), daemon=True).start()


def _wake_soon(wake: Callable[[], None]) -> None:
    for seconds in (0.02, 0.1):
        time.sleep(seconds)
        wake()


def _until_the_process_ends() -> None:
    threading.Event().wait()
