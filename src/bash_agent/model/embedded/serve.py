"""The child process that serves a GGUF over HTTP with llama.cpp."""

import contextlib
import hashlib
import json
import os
import zlib
from collections.abc import Callable, Iterator
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from bash_agent.model.embedded.child import Packet, Parent
from bash_agent.paths import make_private_dir

_ERRORS_ONLY = 1
_BATCH_TOKENS = 128
# Each takes about 100 MB.
_KEPT_PROMPT_FILES = 4


def main() -> None:
    parent = Parent()
    request = parent.request
    # llama.cpp's OpenMP threads spin while they wait, which all but stops it when cores are shared.
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")
    import xllamacpp  # noqa: PLC0415 - it reads that variable as it loads, and some platforms lack it

    params = xllamacpp.CommonParams()
    params.model.path = request["gguf"]
    params.model_alias = {request["name"]}
    params.chat_template = request["template"]
    params.n_ctx = request["context_window"]
    params.hostnames = ["127.0.0.1"]
    params.port = 0
    params.api_keys = [request["api_key"]]
    params.ui = False
    params.endpoint_slots = False
    params.cache_ram_mib = 1024
    params.verbosity = _ERRORS_ONLY
    # Progress is reported, and a closed connection noticed, between batches.
    params.n_batch = params.n_ubatch = _BATCH_TOKENS
    # Repacking the weights triples the load time and doubles their memory; with AVX2 it gained nothing.
    params.no_extra_bufts = os.uname().machine == "x86_64"
    saved_prompts = Path(request["saved_prompts"])
    with contextlib.suppress(OSError):
        params.slot_save_path = f"{make_private_dir(saved_prompts)}/"
    server = xllamacpp.Server(params)
    own = OwnServer(server.listening_address, request["api_key"])
    parent.send(
        address=server.listening_address,
        # llama.cpp lowers the context to what the model was trained on.
        context_window=own.ask("/props")["default_generation_settings"]["n_ctx"],
    )
    file = os.stat(request["gguf"])
    model = [request["gguf"], file.st_size, file.st_mtime_ns, request["template"], xllamacpp.__version__]

    def report(done: int, total: int) -> None:
        parent.send(progress=["Reading the instructions, only this once", done, total])

    while True:
        preload(own, saved_prompts, model, parent.later_requests.get(), report)
        parent.send(preloaded=True)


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
    """Restore or save the KV cache for the fixed part of the prompt, which a CPU takes long to read.

    `model` is whatever else that cache depends on. A failure only costs time.
    """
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
        for old in sorted(folder.iterdir(), key=os.path.getmtime)[:-_KEPT_PROMPT_FILES]:
            old.unlink()


def _name(key: str, file: Path) -> str:
    """It holds a checksum, because llama.cpp aborts on a damaged file."""
    return f"{key}.{zlib.crc32(file.read_bytes()):08x}"


if __name__ == "__main__":
    main()
