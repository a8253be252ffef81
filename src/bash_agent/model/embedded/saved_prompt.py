"""Saving the model's KV cache for the fixed part of its prompt, which a CPU takes long to read."""

import contextlib
import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterator
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from bash_agent.model.embedded.child import Packet

# Each takes about 100 MB.
_KEPT_FILES = 4


class OwnServer:
    """The llama.cpp server in this process."""

    def __init__(self, address: str, api_key: str) -> None:
        self._host, self._headers = urlsplit(address).netloc, {"Authorization": f"Bearer {api_key}"}

    def lines(self, path: str, body: Packet | None = None) -> Iterator[Packet]:
        """The reply's JSON: one object, or one for each event of a stream."""
        method, content = ("POST", json.dumps(body)) if body else ("GET", None)
        with contextlib.closing(HTTPConnection(self._host)) as connection:
            connection.request(method, path, content, self._headers)
            for line in connection.getresponse():
                if (data := line.removeprefix(b"data: ")).startswith(b"{"):
                    yield json.loads(data)

    def ask(self, path: str, body: Packet | None = None) -> Packet:
        return list(self.lines(path, body))[-1]


def preload(
    server: OwnServer, folder: Path, model: object, request: Packet, progress: Callable[[int, int], None]
) -> None:
    """`model` is whatever else the saved state depends on. A failure only costs time."""
    key = hashlib.sha256(json.dumps([model, request]).encode()).hexdigest()[:32]
    with contextlib.suppress(OSError):
        for file in folder.glob(f"{key}.*"):
            is_whole = file.name == _name(key, file)
            if is_whole and "error" not in server.ask("/slots/0?action=restore", {"filename": file.name}):
                file.touch()
                return
            file.unlink()
    options = {"id_slot": 0, "max_tokens": 1, "stream": True, "return_progress": True}
    for event in server.lines("/v1/chat/completions", request | options):
        if "error" in event:
            return
        if counts := event.get("prompt_progress"):
            progress(counts["processed"], counts["total"])
    partial = folder / f"{key}-{os.getpid()}"
    with contextlib.suppress(OSError):
        if "error" not in server.ask("/slots/0?action=save", {"filename": partial.name}):
            partial.replace(folder / _name(key, partial))
        partial.unlink(missing_ok=True)
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_KEPT_FILES]:
            old.unlink()


def _name(key: str, file: Path) -> str:
    """It holds a checksum, because llama.cpp aborts on a damaged file."""
    return f"{key}.{zlib.crc32(file.read_bytes()):08x}"
