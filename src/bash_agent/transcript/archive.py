"""Finding saved conversations."""

import json
import os
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from bash_agent.errors import UsageError
from bash_agent.events import own_words
from bash_agent.paths import data_dir
from bash_agent.transcript.record_file import Record, RecordFile, read_records


@dataclass(frozen=True)
class Summary:
    id: str
    time: float
    workspace: str
    turns: int
    title: str
    words: str = ""
    """Its requests and answers."""


def new_id() -> str:
    return f"{time.strftime('%Y%m%d')}-{os.urandom(4).hex()}"


def path_of(conversation: str) -> Path:
    return data_dir() / "conversations" / f"{conversation}.jsonl"


def _newest_first() -> list[Path]:
    return sorted(path_of("").parent.glob("*.jsonl"), key=lambda path: path.stat().st_mtime_ns, reverse=True)


def header_of(path: Path) -> Record:
    return next((record for record in read_records(path) if record["type"] == "header"), {})


def find(name: str, *, workspace: str = "", target: str = "local") -> Path:
    """The conversation whose id starts with `name`; `last` is the workspace's latest."""
    if name == "last":
        for path in _newest_first():
            header = header_of(path)
            if (header.get("workspace"), header.get("target")) == (workspace, target):
                return path
        raise UsageError("No conversation was saved in this folder. bash-agent history lists the others.")
    if name.replace("-", "").isalnum() and os.path.isfile(exact := path_of(name)):
        return exact  # a worker does this at every answer, among very many
    matches = [path for path in _newest_first() if path.stem.startswith(name) or path.stem.endswith(name)]
    if len(matches) != 1:
        problem = "Several conversations match" if matches else "No conversation has the id"
        raise UsageError(f"{problem} {name!r}. bash-agent history lists them.")
    return matches[0]


def find_trace(name: str, *, workspace: str, target: str) -> list[Record]:
    """The records of one turn, given its trace id, or else of a whole conversation."""
    for path in _newest_first():
        if json.dumps(name).encode() in path.read_bytes():
            records = [record for record in read_records(path) if record.get("trace_id") == name]
            if records:
                return records
    return list(read_records(find(name, workspace=workspace, target=target)))


def request_of(conversation: str, turns: Collection[str]) -> str:
    """The first of those turns'. Empty if it is not known."""
    records = read_records(path_of(conversation)) if conversation.replace("-", "").isalnum() else ()
    return next(
        (each["request"] for each in records if each["type"] == "start" and each["trace_id"] in turns), ""
    )


def summaries(words: list[str], place: Mapping[str, str] | None = None) -> Iterator[Summary]:
    """Newest first; only those whose requests, commands, output or answers hold all the `words`.

    `place` is what their header must have.
    """
    for path in _newest_first():
        try:
            if place and not place.items() <= header_of(path).items():
                continue
            records = list(read_records(path))
        except (UsageError, OSError) as error:
            yield Summary(path.stem, path.stat().st_mtime, "", 0, str(error))
            continue
        starts = (record["request"] for record in records if record["type"] == "start")
        requests = [own_words(request) for request in starts]
        fields = ("request", "cmd", "stdout", "stderr", "text")
        searched = records if words else ()
        text = "\n".join(record.get(field) or "" for record in searched for field in fields).casefold()
        if records and all(word.casefold() in text for word in words):
            title = " ".join(requests[0][:200].split()) if requests else ""
            said = "\n".join([*requests, *(each["text"] for each in records if each["type"] == "answer")])
            workspace = records[0].get("workspace", "")
            yield Summary(path.stem, path.stat().st_mtime, workspace, len(requests), title, said)


def leave_note(workspace: str, target: str, text: str) -> None:
    """Tell the workspace's latest conversation, when it is resumed, of something done outside it."""
    try:
        log = RecordFile(find("last", workspace=workspace, target=target), {})
        log.append({"type": "note", "text": text})
        log.close()
    except UsageError:
        pass  # there is none, or it is open and cannot be written to
