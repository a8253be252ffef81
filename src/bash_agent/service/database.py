"""Our tables, which share a database with DBOS so that a task and its place in a queue change together."""

import contextlib
import json
import time
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeVar

import psycopg
import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer
from dbos import error as dbos_error
from sqlalchemy.dialects import postgresql, sqlite

from bash_agent.errors import UsageError
from bash_agent.paths import make_private_dir

APPLICATION = "bash-agent"
APPLICATION_VERSION = "format-1"
"""DBOS would otherwise hash the source, and strand every open task at an upgrade."""
SHARED_QUEUE = "shared"
AWAY_SECONDS = 10
OPEN = ("queued", "running", "waiting")
DOWN = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError, psycopg.OperationalError)
_RETRY_SECONDS = 0.5
_POSTGRES = {
    "client_encoding": "utf8",  # from a database in SQL_ASCII, psycopg would return bytes
    # So that a peer that has lost power is noticed in seconds.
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


tables = sa.MetaData()
format_table = sa.Table("bash_agent_format", tables, sa.Column("version", sa.Integer, primary_key=True))
tasks = sa.Table(
    "bash_agent_tasks",
    tables,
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
    sa.Column("job", sa.Text, index=True, comment="work, plan, undo, redo, apply or discard, during a leg"),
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
    sa.Column("thread", sa.Text, index=True, comment="The id of its conversation's first task"),
    sa.Column("group", sa.Text, index=True, comment="The first thread of a request to several workers"),
    sa.Column("words", sa.LargeBinary, comment="The request and the answer, for search"),
    sa.Column("account", _Json),
    sa.Column("redo", _Json),
    sa.Column("plan", _Json, comment="The latest dry run of an undo or a redo"),
    sa.Column("ending", sa.Text),
    sa.Column("outcome", sa.Text, comment="Its ending, or what has become of its work since"),
)
# A conversation has one transcript and one shell, so only one of its tasks is worked on at a time.
_IS_AT_WORK = sa.text("status = 'waiting' OR job <> 'plan'")
sa.Index(
    "bash_agent_one_at_work",
    tasks.c.thread,
    unique=True,
    sqlite_where=_IS_AT_WORK,
    postgresql_where=_IS_AT_WORK,
)
events = sa.Table(
    "bash_agent_events",
    tables,
    sa.Column("task", sa.Text, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("is_extra", sa.Boolean, nullable=False, comment="Not one of the --json events"),
    sa.Column("body", _Json, nullable=False),
)
workers = sa.Table(
    "bash_agent_workers",
    tables,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("facts", _Json, nullable=False),
    sa.Column("seen", sa.Double, nullable=False),
    sa.Column("free", sa.Integer, nullable=False),
)
Task = sa.Row[*tuple[Any, ...]]


def searchable(*texts: str | None) -> bytes:
    """Neither database folds the case of every script, and bytes fit in any of Postgres's encodings."""
    return unicodedata.normalize("NFKC", "\n".join(filter(None, texts))).casefold().encode(errors="replace")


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
        self.tasks_view = sa.select(
            *(column for column in tasks.c if column is not tasks.c.words),
            self.is_present.label("is_present"),
        ).outerjoin(workers, workers.c.name == tasks.c.worker)
        self._client = DBOSClient(
            system_database_engine=self.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
            lazy=True,
            retry_connection_errors=False,
        )

    def holds(self, word: str) -> sa.ColumnElement[bool]:
        """Whether a task's request or answer does."""
        position = sa.func.instr if self.file else sa.func.pg_catalog.position
        return position(tasks.c.words, sa.literal(searchable(word), sa.LargeBinary)) > 0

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
    engine = sa.create_engine(
        url, connect_args=settings, pool_size=3, max_overflow=9, pool_timeout=10, pool_pre_ping=True
    )

    @sa.event.listens_for(engine, "handle_error")
    def read_only_is_down(context: sa.engine.ExceptionContext) -> Exception | None:
        """As in a failover. A new connection may reach the new primary, and DBOS retries after a lost one."""
        if not isinstance(cause := context.original_exception, psycopg.errors.ReadOnlySqlTransaction):
            return None
        context.is_disconnect = True
        return sa.exc.OperationalError(context.statement, None, cause, connection_invalidated=True)

    return engine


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
