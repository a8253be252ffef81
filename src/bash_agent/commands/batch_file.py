"""A batch's requests, and the journal that lets an interrupted batch go on."""

import hashlib
import json
import os
import threading
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from bash_agent.errors import AgentError, UsageError
from bash_agent.paths import data_dir
from bash_agent.transcript.record_file import Record, RecordFile, read_records

_MAX_BYTES = 64 * 2**20
_EXAMPLE = 'Write a line as {"id": "a", "request": "..."}'
_LIKE_PLACES = ["workspace", "target", "host", "cwd"]


@dataclass(frozen=True)
class BatchRequest:
    id: Any
    text: str = ""
    workspace: str | None = None
    target: str | None = None
    problem: str | None = None
    """Why this line cannot be run."""
    worker: Any = None
    """Only with a server, which checks it."""

    @property
    def key(self) -> str:
        """An edited request counts as a new one."""
        fields = [self.id, self.text, self.workspace, self.target, *[self.worker] * (self.worker is not None)]
        return hashlib.sha256(json.dumps(fields).encode()).hexdigest()[:24]


def read_requests(path: Path, *, for_server: bool = False) -> list[BatchRequest]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}.") from None
    if len(data) > _MAX_BYTES:
        raise UsageError(f"{path} is over 64 MB. Split it.")
    if b"\0" in data:
        raise UsageError(f"{path}: saved as UTF-16, or not text. Save it as UTF-8.")
    seen: set[str] = set()
    lines = enumerate(data.splitlines(), 1)
    blank = b" \t\x1a\xef\xbb\xbf"
    return [_request(line, number, seen, for_server) for number, line in lines if line.strip(blank)]


def _request(line: bytes, number: int, seen: set[str], for_server: bool) -> BatchRequest:
    try:
        fields = json.loads(line)
    except UnicodeError:
        return BatchRequest(None, problem=f"Line {number} is not UTF-8. Save the file as UTF-8.")
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        return BatchRequest(None, problem=f"Line {number} is not a JSON object. {_EXAMPLE}.")
    name, text = fields.get("id"), fields.get("request")
    workspace, target = fields.get("workspace") or None, fields.get("target") or None
    # A misspelt `target` must not send the request to this machine.
    machine = "worker" if for_server else "target"
    others, like = fields.keys() - {"workspace", machine}, [*_LIKE_PLACES, machine]
    if misspelt := [key for key in others if get_close_matches(key.lower(), like, cutoff=0.75)]:
        problem = f"has the key {min(misspelt)!r}. Say where to run with workspace or {machine}"
    elif name is None or not isinstance(text, str) or not text.strip():
        problem = f"lacks an id or a request. {_EXAMPLE}"
    elif not all(isinstance(value, str | None) for value in (workspace, target)):
        problem = "has a workspace or target that is not a string"
    elif json.dumps(name) in seen:
        problem = "repeats an id. Give each line its own"
    else:
        seen.add(json.dumps(name))
        worker = fields.get("worker") or None if for_server else None
        return BatchRequest(name, text, workspace, target, worker=worker)
    return BatchRequest(name, problem=f"Line {number} {problem}.")


class Journal:
    def __init__(self, file: Path, *, keep: bool, restart: bool) -> None:
        where = os.fsencode(f"{os.path.abspath(file)}\0{os.getcwd()}")
        self.path = data_dir() / "batches" / f"{hashlib.sha256(where).hexdigest()[:16]}.jsonl"
        self.earlier: dict[str, Record] = {}
        """The last word of earlier runs on each request: `started` or `finished`."""
        self._log = RecordFile(self.path if keep else None, {"file": os.path.abspath(file)})
        self._lock = threading.Lock()
        if keep:
            self._log.lock(f"{file}")
            if restart:
                self._log.append({"type": "restart"})
            for record in read_records(self.path):
                if record["type"] == "restart":
                    self.earlier.clear()
                elif record["type"] == "released":
                    self.earlier.pop(record["key"], None)
                elif "key" in record:
                    self.earlier[record["key"]] = record

    def write(self, kind: str, request: BatchRequest, **fields: Any) -> None:
        with self._lock:
            self._log.append({"type": kind, "key": request.key, **fields})
            if kind == "started" and (failure := self._log.failure):
                raise AgentError(f"Not started: {self.path} cannot be written ({failure.strerror}).")

    def close(self) -> None:
        self._log.close()
