"""The worker process. DBOS hands it legs from a queue of its own, and new tasks from the shared one."""

import contextlib
import fcntl
import hashlib
import os
import socket
import threading
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import psycopg
import sqlalchemy as sa
from dbos import DBOS, DBOSPortableJSONSerializer

from bash_agent.app.loop_loading import load_behind
from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.config.values import Config, workspace_of
from bash_agent.errors import UsageError
from bash_agent.events import Event, Notice
from bash_agent.model.connect import connect
from bash_agent.paths import data_dir
from bash_agent.service.credentials import Credentials
from bash_agent.service.database import (
    APPLICATION,
    APPLICATION_VERSION,
    AWAY_SECONDS,
    DOWN,
    SHARED_QUEUE,
    Database,
    checked_url,
    queue_of,
    retry_while_down,
    tasks,
    wake_queue,
    workers,
)
from bash_agent.service.leg import Leg, Site
from bash_agent.service.migrations import prepare, unusable
from bash_agent.tools.toolsets import tools_for
from bash_agent.ui.text import short_path, tell
from bash_agent.version import __version__

# The server lets go of a killed worker's lock at once, but needs a moment to notice.
_LOCK_TRIES, _LOCK_PAUSE_SECONDS = 8, 0.25
_END_EARLIER = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s"
_TICK_SECONDS, _HEARTBEAT_SECONDS = 0.2, 2
_QUEUE_POLL_SECONDS = 1.0
"""Only the fallback: whoever queues a leg also wakes the worker."""
_GRACE_SECONDS = 5
_ENDING_SECONDS = 3


class NameLock:
    """Holds a worker's name. DBOS takes a second process of that name for a restart, and gives it live tasks.

    On Postgres its connection is also notified of new work, so that the queues can be polled slowly.
    """

    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name
        self._connection: psycopg.Connection[Any] | None = None
        self._descriptor: int | None = None
        self._label = f"bash-agent worker {os.urandom(8).hex()}"

    def hold(self) -> None:
        """Takes it, if it is not held. Raises `UsageError` if another process has it."""
        for _ in range(_LOCK_TRIES):
            if self._connection or self._descriptor is not None or self._take():
                return
            time.sleep(_LOCK_PAUSE_SECONDS)
        raise UsageError(f"A worker named {self._name} is already running. Stop it, or give another --name.")

    def notified_queues(self, seconds: float) -> Iterator[str]:
        """The queues that get work within the next `seconds`. Always waits that long."""
        if not self._connection:
            time.sleep(seconds)
            return
        try:
            for notice in self._connection.notifies(timeout=seconds):
                yield notice.channel
        except psycopg.Error:
            self._connection.close()
            self._connection = None

    def _take(self) -> bool:
        if not self._database.file:
            return self._take_on_postgres()
        descriptor = os.open(f"{self._database.file}.{self._name}.lock", os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return False
        self._descriptor = descriptor
        return True

    def _take_on_postgres(self) -> bool:
        pooled = self._database.engine.raw_connection()
        connection: Any = pooled.driver_connection
        pooled.detach()
        key = int.from_bytes(hashlib.sha256(queue_of(self._name).encode()).digest()[:8], signed=True)
        try:
            connection.autocommit = True
            # After a break in the network, the server may still keep this process's earlier connection.
            connection.execute(_END_EARLIER, [self._label])
            connection.execute("SELECT set_config('application_name', %s, false)", [self._label])
            if not connection.execute("SELECT pg_try_advisory_lock(%s)", [key]).fetchone()[0]:
                connection.close()
                return False
            # Or the name of a machine that lost power would stay taken for two hours.
            connection.execute("SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 5")
            for queue in (SHARED_QUEUE, queue_of(self._name)):
                connection.execute(f'LISTEN "{queue}"')
        except psycopg.Error:
            connection.close()
            raise
        self._connection = connection
        return True


class Worker:
    """One for each process, as DBOS is."""

    def __init__(self, database: Database, site: Site, jobs: int, tell: Callable[[str], None]) -> None:
        self._database, self._site, self._jobs, self._tell = database, site, jobs, tell
        self._queue, self._lock = queue_of(site.name), NameLock(database, site.name)
        self._legs: dict[tuple[str, int], Leg] = {}
        self._load: set[tuple[str, int]] = set()
        """The legs that run, and those taken from the shared queue that are about to."""
        self._room = threading.Condition()
        self._is_stopping = self._is_database_down = False

    def start(self) -> None:
        self._lock.hold()
        self._send_heartbeat()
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
        _register("leg", self._leg, self._queue)
        _register("take", self._take, SHARED_QUEUE)
        DBOS.listen_queues([self._queue, SHARED_QUEUE])
        DBOS.launch()
        # The shared queue has one limit for all workers, so each takes one task at a time and passes it on.
        for queue, limit in ((self._queue, self._jobs), (SHARED_QUEUE, 1)):
            DBOS.register_queue(queue, worker_concurrency=limit, polling_interval_sec=_QUEUE_POLL_SECONDS)

    def watch(self, ending: Cancel) -> None:
        """Until `ending` is requested. Raises `UsageError` if the name was lost to another process."""
        last_heartbeat = 0.0
        while not ending.requested:
            for queue in self._lock.notified_queues(_TICK_SECONDS):
                wake_queue(queue)
            try:
                self._lock.hold()
                self._serve_legs()
                if time.monotonic() - last_heartbeat > _HEARTBEAT_SECONDS or self._is_database_down:
                    self._send_heartbeat()
                    last_heartbeat = time.monotonic()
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

    def _note_database(self, *, is_down: bool) -> None:
        if is_down != self._is_database_down:
            self._tell("The database is down. Tasks wait for it." if is_down else "The database is back.")
        self._is_database_down = is_down

    def _send_heartbeat(self) -> None:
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
        running = sa.case((status.in_(("queued", "waiting")), "running"), else_=status)
        self._load.add(key)
        try:
            while not self._is_stopping:
                if not (
                    task := retry_while_down(
                        lambda: self._database.change(*is_due, status=running, question=None)
                    )
                ):
                    return
                self._legs[key] = leg = Leg(self._database, self._site, task)
                if leg.run():
                    return
        finally:
            self._legs.pop(key, None)
            with self._room:
                self._load.discard(key)
                self._room.notify_all()
        _block_forever()

    def _take(self, name: str, number: int) -> None:
        """Passes a shared task to this worker's own queue as soon as there is room for it."""
        database, is_due = self._database, (tasks.c.id == name, tasks.c.leg == number, tasks.c.job == "work")
        # With a worker's name on it, it is shared out again if that worker goes away.
        if not retry_while_down(lambda: database.change(*is_due, worker=self._site.name)):
            return
        while not self._has_room():
            if self._is_stopping or retry_while_down(self._another_has_room):
                retry_while_down(lambda: database.next_leg(*is_due, worker=None))
                if self._is_stopping:
                    _block_forever()
                time.sleep(_TICK_SECONDS)  # so that another worker is first
                return
        self._load.add(key := (name, number + 1))
        if not retry_while_down(lambda: database.next_leg(*is_due)):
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


def _register(name: str, work: Callable[[str, int], None], queue: str) -> None:
    @DBOS.step(name=f"{name}-step")
    def step(task: str, leg: int) -> None:
        work(task, leg)

    @DBOS.workflow(name=name, max_recovery_attempts=None)
    def workflow(task: str, leg: int) -> None:
        step(task, leg)
        # DBOS frees the slot a moment after this returns, and would notice only at its next poll.
        threading.Thread(target=_wake_soon, args=(queue,), daemon=True).start()


def _wake_soon(queue: str) -> None:
    for seconds in (0.02, 0.1):
        time.sleep(seconds)
        wake_queue(queue)


def _block_forever() -> None:
    """Returning would mark the workflow as done, and it must go on at the next start."""
    threading.Event().wait()


def run_worker(args: Namespace, settings: Config, credentials: Credentials) -> None:
    database = open_database(credentials, workspace_of(settings))
    with running_worker(args, settings, database, {*settings.secrets(), *credentials.secrets()}):
        pass


@contextlib.contextmanager
def running_worker(
    args: Namespace, settings: Config, database: Database, secrets: set[str]
) -> Iterator[None]:
    """The block runs once the worker has started. Leaving it waits until a signal stops the worker."""
    tools_for(settings)  # a mistake in the config is reported before the first task
    ending, workspace = Cancel(), str(workspace_of(settings))
    ending.listen_for_signals()
    endpoint = connect(settings, _log_notice, ending, slots=threading.Semaphore(args.max_calls or args.jobs))
    with contextlib.closing(endpoint):
        site = Site(args.name, workspace, settings, args.environment, endpoint, secrets, {})
        worker = Worker(database, site, args.jobs, log)
        try:
            worker.start()
        except sa.exc.DBAPIError as error:  # such as no right to create the schema that DBOS needs
            raise unusable(error) from None
        load_behind(settings.loop)
        log(f"Worker {args.name} takes tasks in {short_path(workspace)}, with --approve {settings.approve}.")
        yield
        try:
            worker.watch(ending)
        finally:
            worker.stop()
        worker.sign_off()
        log("Stopped. Unfinished tasks go on at the next start.")


def service_folder(workspace: Path) -> Path:
    return data_dir() / "service" / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:12]


def open_database(credentials: Credentials, workspace: Path) -> Database:
    if credentials.database:
        url = checked_url(credentials.database)
        file = Path(url.database or "") if url.drivername == "sqlite" else None
        if file and file.is_relative_to(workspace) and not file.is_relative_to(data_dir().resolve()):
            raise UsageError("Keep the database outside the workspace, where commands could change it.")
        url = url.set(password=url.password or credentials.password or None)
    else:
        url = sa.URL.create("sqlite", database=str(service_folder(workspace) / "tasks.sqlite"))
    database = Database(url)
    prepare(database)
    return database


def log(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        tell(text)


def _log_notice(event: Event) -> None:
    if isinstance(event, Notice):
        log(event.text)
