"""What the user has typed at the prompt, for the up arrow."""

import contextlib
from pathlib import Path

from bash_agent.errors import UsageError
from bash_agent.paths import data_dir
from bash_agent.transcript.record_file import RecordFile, read_records

_RECALLED_BYTES = 100_000
_MAX_CHARS = 10_000


def _path() -> Path:
    return data_dir() / "typed.jsonl"


def read() -> list[str]:
    with contextlib.suppress(OSError, UsageError):
        return [
            record["text"]
            for record in read_records(_path(), last_bytes=_RECALLED_BYTES)
            if record["type"] == "line"
        ]
    return []


def append(text: str) -> None:
    """Best effort: if two agents write at once, one line may be lost, which is not worth an error."""
    with contextlib.suppress(UsageError), contextlib.closing(RecordFile(_path(), {})) as log:
        if len(text) <= _MAX_CHARS:
            log.append({"type": "line", "text": text})
