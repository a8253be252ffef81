"""A task's events, on their way from its worker to the database."""

import codecs
import threading
from collections import deque
from collections.abc import Collection
from typing import Any

import sqlalchemy as sa

from bash_agent.policy.secrets import Masker
from bash_agent.service.credentials import redact
from bash_agent.service.database import Database, events, retry_while_down
from bash_agent.shell.interfaces import Stream, Watcher
from bash_agent.transcript.record_file import Record
from bash_agent.ui.json_events import KINDS, json_event
from bash_agent.ui.task_view import LIVE_OUTPUT_ENDS

_MOST_LIVE_BYTES = 100_000


class Feed:
    """The `--json` events are read off the transcript, so those that a crash held back are sent later."""

    def __init__(self, database: Database, task: str, secrets: Collection[str]) -> None:
        self._database, self._task, self._secrets = database, task, secrets
        counts = sa.select(sa.func.count(), sa.func.count().filter(~events.c.is_extra))
        self._numbered, self._published = retry_while_down(
            lambda: database.rows(counts.where(events.c.task == task))[0]
        )
        self._read = self._seen = 0
        self._new: deque[dict[str, Any]] = deque()
        self._unsent: list[dict[str, Any]] = []
        self._sending = threading.Lock()

    def add_extra(self, kind: str, **fields: object) -> None:
        """Queue an event that is not in the transcript. Never blocks."""
        self._new.append({"type": kind, **fields})

    def publish(self, records: list[Record]) -> None:
        """Waits for a database that is down, so that nothing starts unseen."""
        new, self._read = [each for each in records[self._read :] if each["type"] in KINDS], len(records)
        for record in new:
            self._seen += 1
            if self._seen > self._published:
                self._new.append(json_event(record, record["trace_id"]))
        if new:
            retry_while_down(self.send)

    def send(self) -> None:
        with self._sending:
            for body in self._joined():
                self._numbered += 1
                row = {"task": self._task, "number": self._numbered, "is_extra": body["type"] not in KINDS}
                self._unsent.append(row | {"body": redact(self._secrets, body)})
            if self._unsent:
                insert = self._database.insert(events)
                with self._database.engine.begin() as connection:
                    connection.execute(insert.on_conflict_do_nothing(), self._unsent)
                self._unsent = []

    def _joined(self) -> list[dict[str, Any]]:
        bodies: list[dict[str, Any]] = []
        while self._new:
            body = self._new.popleft()
            if bodies and bodies[-1]["type"] == body["type"] == "output":
                bodies[-1]["text"] += body["text"]
            else:
                bodies.append(body)
        return bodies


class FeedWatcher(Watcher):
    """The start of each command's output, masked, a line at a time."""

    def __init__(self, feed: Feed, masker: Masker) -> None:
        self._feed, self._masker = feed, masker

    def __enter__(self) -> "FeedWatcher":
        decoder = codecs.getincrementaldecoder("utf-8")
        self._streams = {name: (decoder("replace"), self._masker.stream()) for name in ("stdout", "stderr")}
        self._bytes = 0
        return self

    def __exit__(self, *_: object) -> None:
        for _decoder, masks in self._streams.values():
            self._add(masks.flush())
        self._bytes = _MOST_LIVE_BYTES

    def output(self, stream: Stream, data: bytes) -> None:
        if stream not in self._streams or self._bytes >= _MOST_LIVE_BYTES:
            return
        decoder, masks = self._streams[stream]
        self._add(masks.feed(decoder.decode(data)))
        self._bytes += len(data)
        if self._bytes >= _MOST_LIVE_BYTES:
            self._streams = {}  # unflushed, as the cut may have fallen within a secret
            self._add(LIVE_OUTPUT_ENDS)

    def _add(self, text: str) -> None:
        if text:
            self._feed.add_extra("output", text=text)
