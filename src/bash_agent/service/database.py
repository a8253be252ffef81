"""Our tables, which share a database with DBOS so that a task and its place in a queue change together."""

import contextlib
import json
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer
from dbos import error as dbos_error
from sqlalchemy.dialects import postgresql, sqlite

from bash_agent.errors import AgentError, UsageError
from bash_agent.paths import make_private_dir

VERSION = 2
"""2 added a task's draft."""
APPLICATION = "bash-agent"
APPLICATION_VERSION = "format-1"
"""DBOS would otherwise hash the source, and strand every open task at an upgrade."""
SHARED_QUEUE = "shared"
AWAY_SECONDS = 10
OPEN = ("queued", "running", "waiting")
DOWN = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError, psycopg.OperationalError)
_RETRY_SECONDS = 0.5
_SCHEMA_LOCK = 0x6261_7368
# So that a peer that has lost power is noticed in seconds.
_POSTGRES = {
    "connect_timeout": 3,
    "keepalives_idle": 10,
    "keepalives_interval": 3,
    "tcp_user_timeout": 20_000,
}
_Value = TypeVar("_Value")


class _Json(sa.TypeDecorator[Any]):
    """As ASCII text. Postgres refuses a NUL or a stray byte, and output and file names hold both."""

    impl, cache_ok = sa.Text, True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> str | None:
        return None if value is None else json.dumps(value)

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return None if value is None else json.loads(value)


_tables = sa.MetaData()
_format = sa.Table("bash_agent_format", _tables, sa.Column("version", sa.Integer, primary_key=True))
tasks = sa.Table(
    "bash_agent_tasks",
    _tables,
    sa.Column("number", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
    sa.Column("id", sa.Text, nullable=False, unique=True),
    sa.Column("key", _Json, unique=True),
    sa.Column("request", _Json, nullable=False),
    sa.Column("workspace", _Json),
    sa.Column("wanted_worker", sa.Text),
    sa.Column("created", sa.Double, nullable=False),
    sa.Column("updated", sa.Double, nullable=False),
    sa.Column("status", sa.Text, nullable=False, index=True),
    sa.Column("worker", sa.Text),
    sa.Column("leg", sa.Integer, nullable=False, comment="A workflow for any other leg does nothing"),
    sa.Column(
        "job", sa.Text, index=True, comment="work, undo, apply or discard, while a leg is queued or running"
    ),
    sa.Column("cancel", sa.Boolean, nullable=False, default=False),
    sa.Column("conversation", sa.Text),
    sa.Column("trace_id", sa.Text),
    sa.Column("question_id", sa.Text),
    sa.Column("question", _Json),
    sa.Column("reply", _Json, comment="The latest answer to a question"),
    sa.Column("answer", _Json),
    sa.Column("error", _Json),
    sa.Column("exit_code", sa.Integer),
    sa.Column("undo", _Json),
    sa.Column("draft", _Json),
)
events = sa.Table(
    "bash_agent_events",
    _tables,
    sa.Column("task", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("is_extra", sa.Boolean, nullable=False, comment="Not one of the --json events"),
    sa.Column("body", _Json, nullable=False),
)
workers = sa.Table(
    "bash_agent_workers",
    _tables,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("facts", _Json, nullable=False),
    sa.Column("seen", sa.Double, nullable=False),
    sa.Column("free", sa.Integer, nullable=False),
)
Task = sa.Row[*tuple[Any, ...]]


def queue_of(worker: str | None) -> str:
    return f"worker:{worker}" if worker else SHARED_QUEUE


def wake_queue(queue: str) -> None:
    """Have this process poll the queue now. DBOS refuses before its launch, and for others' queues."""
    with contextlib.suppress(dbos_error.DBOSException):
        DBOS.wake_queue(queue)


def checked_url(text: str) -> sa.URL:
    advice = "Give --database as postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE."
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise UsageError(advice) from None
    if url.get_backend_name() in ("postgres", "postgresql"):
        if "@" in (url.host or ""):
            raise UsageError("In the database's password, write @ as %40.")
        return url.set(drivername="postgresql+psycopg")
    if url.drivername != "sqlite" or url.database in (None, "", ":memory:"):
        raise UsageError(advice)
    return url.set(database=str(Path(url.database).expanduser().resolve()))


class Database:
    def __init__(self, url: sa.URL) -> None:
        self.url = url
        self.file = Path(url.database or "") if url.drivername == "sqlite" else None
        self.engine = _sqlite(url, self.file) if self.file else _postgres(url)
        self.now: sa.ColumnElement[float] = sa.literal_column(
            "((julianday('now') - 2440587.5) * 86400)"
            if self.file
            else "extract(epoch from clock_timestamp())::float8",
            sa.Double,
        )
        """By the database's clock, as those of the machines may differ."""
        self.is_present = workers.c.seen > self.now - AWAY_SECONDS
        self._client = DBOSClient(
            system_database_engine=self.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
            lazy=True,
            retry_connection_errors=False,
        )

    def prepare(self) -> None:
        try:
            with self.engine.begin() as connection:
                if self.file:
                    connection.exec_driver_sql("BEGIN IMMEDIATE")
                else:
                    connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
                _format.create(connection, checkfirst=True)
                if (version := connection.scalar(sa.select(_format.c.version))) is None:
                    _tables.create_all(connection)
                    connection.execute(_format.insert().values(version=VERSION))
                elif version == 1:
                    connection.exec_driver_sql(f"ALTER TABLE {tasks.name} ADD COLUMN draft TEXT")
                    connection.execute(_format.update().values(version=VERSION))
                elif version != VERSION:
                    raise UsageError("The database was written by a newer bash-agent. Upgrade to use it.")
        except sa.exc.DBAPIError as error:
            cause = str(error.orig).strip().partition("\n")[0]
            raise AgentError(f"The database cannot be used: {cause}") from None

    def insert(self, table: sa.Table) -> sqlite.Insert | postgresql.Insert:
        """In this database's dialect, which can say what happens on a conflict."""
        return sqlite.insert(table) if self.file else postgresql.insert(table)

    def rows(self, statement: sa.Executable) -> list[Task]:
        with self.engine.begin() as connection:
            result = connection.execute(statement)
            return list(result) if result.returns_rows else []

    def change(self, *conditions: sa.ColumnElement[bool], **values: Any) -> Task | None:
        """The task as it now is, or None if none meets the conditions."""
        return next(iter(self.rows(self._update(conditions, values))), None)

    def next_leg(self, *conditions: sa.ColumnElement[bool], **values: Any) -> list[Task]:
        """Like `change`, and queues a further leg of each task."""
        with self.queueing() as (connection, enqueue):
            changed = connection.execute(self._update(conditions, values | {"leg": tasks.c.leg + 1})).all()
            for task in changed:
                enqueue(task)
        return list(changed)

    @contextlib.contextmanager
    def queueing(self) -> Iterator[tuple[sa.Connection, Callable[[Task], None]]]:
        """A transaction, and what queues a task's current leg within it."""
        queues = set()

        def enqueue(task: Task) -> None:
            queues.add(queue := queue_of(task.worker))
            self._client.enqueue_in_transaction(
                connection,
                {
                    "workflow_name": "leg" if task.worker else "take",
                    "queue_name": queue,
                    "workflow_id": f"{task.id}-{task.leg}",
                    "app_version": APPLICATION_VERSION,
                    # Whoever has just answered a question should not wait behind the whole backlog.
                    "priority": 1 if task.conversation else 2,
                },
                task.id,
                task.leg,
            )

        with self.engine.begin() as connection:
            yield connection, enqueue
            for queue in () if self.file else queues:
                connection.execute(sa.select(sa.func.pg_notify(queue, "")))
        for queue in queues:
            wake_queue(queue)

    def _update(
        self, conditions: tuple[sa.ColumnElement[bool], ...], values: dict[str, Any]
    ) -> sa.Executable:
        return tasks.update().where(*conditions).values(updated=self.now, **values).returning(tasks)


def retry_while_down(work: Callable[[], _Value]) -> _Value:
    """Retries while the database is down. A commit may succeed unnoticed, so `work` must be idempotent."""
    while True:
        try:
            return work()
        except DOWN:
            time.sleep(_RETRY_SECONDS)


def _postgres(url: sa.URL) -> sa.Engine:
    settings = {name: value for name, value in _POSTGRES.items() if name not in url.query}
    return sa.create_engine(
        url, connect_args=settings, pool_size=3, max_overflow=9, pool_timeout=10, pool_pre_ping=True
    )


def _sqlite(url: sa.URL, file: Path) -> sa.Engine:
    make_private_dir(file.parent)
    if not file.exists():
        file.touch(0o600)
    engine = sa.create_engine(
        url, connect_args={"timeout": 30, "isolation_level": "IMMEDIATE"}, pool_size=4, max_overflow=12
    )

    @sa.event.listens_for(engine, "connect")
    def configure(connection: Any, _record: object) -> None:
        connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")

    return engine
