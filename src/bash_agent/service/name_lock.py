"""Holding a worker's name. To DBOS, a second process of that name is a restart, and takes over live tasks."""

import fcntl
import hashlib
import os
import time
from collections.abc import Iterator
from typing import Any

import psycopg

from bash_agent.errors import UsageError
from bash_agent.service.database import SHARED_QUEUE, Database, queue_of

# The server lets go of a killed worker's lock at once, but needs a moment to notice.
_TRIES, _PAUSE_SECONDS = 8, 0.25
_END_EARLIER = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = %s"


class NameLock:
    """On Postgres its connection also hears of new work, so that the queues can be polled slowly."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name
        self._connection: psycopg.Connection[Any] | None = None
        self._descriptor: int | None = None
        self._label = f"bash-agent worker {os.urandom(8).hex()}"

    def hold(self) -> None:
        """Takes it, if it is not held. Raises `UsageError` if another process has it."""
        for _ in range(_TRIES):
            if self._connection or self._descriptor is not None or self._take():
                return
            time.sleep(_PAUSE_SECONDS)
        raise UsageError(f"A worker named {self._name} is already running. Stop it, or give another --name.")

    def grown_queues(self, seconds: float) -> Iterator[str]:
        """Waits that long."""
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
