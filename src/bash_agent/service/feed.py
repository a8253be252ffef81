"""A task's events, on their way from its worker to the database."""

import codecs
import threading
import time
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import sqlalchemy as sa

from bash_agent.events import Result
from bash_agent.policy.secrets import Masker
from bash_agent.service.credentials import redact
from bash_agent.service.database import Database, events, retry_while_down
from bash_agent.shell.interfaces import Stream, Watcher
from bash_agent.transcript.record_file import Record
from bash_agent.ui.json_events import KINDS, json_event
from bash_agent.wording.changes import result_rows
from bash_agent.wording.tasks import rows_json
from bash_agent.wording.text import Row

_LIVE_BYTES, _HELD_BYTES = 1_000_000, 100_000
_PROGRESS_SECONDS, _PROGRESS_CHARS = 0.5, 500
_LIVE_OUTPUT_ENDS = "\n[That is the first megabyte. The end follows when the command is over.]\n"
_LEFT_OUT = "[The middle is left out.]\n"
_CUT_SHORT = {"interrupted": Row("interrupted", "caution"), "unknown": Row("outcome unknown", "danger")}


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
        self._rows: list[Row] = []
        self._sending = threading.Lock()

    def add_extra(self, kind: str, **fields: object) -> None:
        """Queue an event that is not in the transcript. Never blocks."""
        self._new.append({"type": kind, **fields})

    def add_rows(self, rows: Iterable[Row]) -> None:
        """About the latest command. They go with its result, or before whatever comes instead."""
        self._rows += rows

    def publish(self, records: list[Record], trace_id: str | None) -> None:
        """Those of that turn. Waits for a database that is down, so that nothing starts unseen."""
        unread, self._read = records[self._read :], len(records)
        new = [each for each in unread if each["type"] in KINDS and each["trace_id"] == trace_id]
        for record in new:
            self._seen += 1
            if self._seen <= self._published:
                continue
            event, rows, self._rows = json_event(record, record["trace_id"]), self._rows, []
            if record["type"] == "result":
                event["rows"] = rows_json([*rows, *_ending_rows(Result.from_record(record))])
            elif rows:
                self.add_extra("rows", rows=rows_json(rows))
            self._new.append(event)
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


def _ending_rows(result: Result) -> Iterator[Row]:
    yield from (row._replace(text=row.text.replace("\n", " ")) for row in result_rows(result))
    if result.cause is None and result.status in _CUT_SHORT:
        yield _CUT_SHORT[result.status]


class _Output:
    """One stream of a command, masked: its start as it comes, and the end of the rest when it is over."""

    def __init__(self, masker: Masker) -> None:
        self._decoder, self._masks = codecs.getincrementaldecoder("utf-8")("replace"), masker.stream()
        self._size, self._rest = 0, bytearray()

    def write(self, data: bytes) -> str:
        was_live, self._size = self._size < _LIVE_BYTES, self._size + len(data)
        if was_live:
            text = self._masks.feed(self._decoder.decode(data))
            return text if self._size < _LIVE_BYTES else text + _LIVE_OUTPUT_ENDS
        self._rest += data
        del self._rest[:-_HELD_BYTES]
        return ""

    def progress(self) -> str:
        """The latest state of a line that is drawn again and again."""
        if self._size >= _LIVE_BYTES or "\r" not in (line := self._masks.held()):
            return ""
        *_, whole, latest = line.split("\r")
        # A shorter one may have been cut, and half a secret is not recognised.
        return (latest if len(latest) >= len(whole) else whole)[:_PROGRESS_CHARS]

    def close(self) -> str:
        text = self._masks.feed(self._decoder.decode(self._rest, final=True)) + self._masks.flush()
        if len(self._rest) < _HELD_BYTES:
            return text
        # What is held begins anywhere, perhaps within a secret. So that part serves only the masker.
        return _LEFT_OUT + text[-(len(text) // 4) :].partition("\n")[2]


class FeedWatcher(Watcher):
    def __init__(self, feed: Feed, masker: Masker) -> None:
        self._feed, self._masker = feed, masker
        self._streams: dict[Stream, _Output] = {}
        self._unshown: _Output | None = None
        self._shown_at, self._progress = 0.0, ""

    def __enter__(self) -> "FeedWatcher":
        self._streams = {"stdout": _Output(self._masker), "stderr": _Output(self._masker)}
        return self

    def __exit__(self, *_: object) -> None:
        for output in self._streams.values():
            self._add(output.close())
        self._streams, self._unshown = {}, None

    def output(self, stream: Stream, data: bytes) -> None:
        if output := self._streams.get(stream):
            self._add(output.write(data))
            self._unshown = output

    def tick(self) -> None:
        if self._unshown and time.monotonic() - self._shown_at > _PROGRESS_SECONDS:
            progress, self._unshown, self._shown_at = self._unshown.progress(), None, time.monotonic()
            if progress not in ("", self._progress):
                self._progress = progress
                self._feed.add_extra("progress", text=progress)

    def _add(self, text: str) -> None:
        if text:
            self._progress = ""
            self._feed.add_extra("output", text=text)
