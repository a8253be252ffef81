"""Every registry and remote, on one loopback port."""

import hashlib
import json
import os
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.everyday.packages import pages

LARGE_PATH, LARGE_BYTES = "/files/large.bin", 500_000_000
_MEGABYTE = bytes(1_000_000)
_LFS_TYPE = "application/vnd.git-lfs+json"


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, remotes: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.remotes = remotes
        self.host = f"localhost:{self.server_port}"
        self.url = f"http://{self.host}"
        self.pages = pages(self.url)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, format: str, *args: object) -> None:
        pass

    def handle(self) -> None:
        try:
            super().handle()
        except ConnectionError:  # clients drop idle connections without a goodbye
            self.close_connection = True

    def _route(self) -> None:
        path, _, query = self.path.partition("?")
        body = self._body()
        if path.endswith("/info/lfs/objects/batch"):
            self._lfs_batch(body)
        elif path.endswith("/info/lfs/locks/verify"):
            self._send(b'{"ours": [], "theirs": []}', {"Content-Type": _LFS_TYPE})
        elif path.startswith("/lfs/"):
            self._lfs_object(os.path.basename(path), body)
        elif path.startswith("/git/"):
            self._git(path.removeprefix("/git"), query, body)
        elif path == "/npm/-/npm/v1/security/advisories/bulk":
            self._send(b"{}", {"Content-Type": "application/json"})
        elif path == "/api/echo":
            self._send(body, {"Content-Type": "application/json"})
        elif path == "/files/latest":
            self._send(b"", {"Location": "/files/tool-1.0.tar.gz"}, 302)
        elif path == LARGE_PATH:
            self._large()
        elif path in self.server.pages:
            self._page(path)
        else:
            self._send(b"Not found\n", {}, 404)

    do_GET = do_HEAD = do_POST = do_PUT = _route

    def _body(self) -> bytes:
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size)
            self.rfile.readline()
        self.rfile.readline()
        return body

    def _send(self, body: bytes, headers: dict[str, str], status: int = 200) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def _page(self, path: str) -> None:
        content = self.server.pages[path]
        headers = {
            "Content-Type": "text/html" if path.endswith("/") else "application/octet-stream",
            # Without these, the tools would have no reason to write their caches.
            "Cache-Control": "max-age=600",
            "ETag": f'"{hashlib.sha256(content).hexdigest()}"',
        }
        self._send(content, headers)

    def _large(self) -> None:
        self._send(b"", {"Content-Length": str(LARGE_BYTES)})
        for _ in range(LARGE_BYTES // len(_MEGABYTE)):
            self.wfile.write(_MEGABYTE)

    def _git(self, path: str, query: str, body: bytes) -> None:
        environment = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.remotes),
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers["Git-Protocol"] or "",
            "REMOTE_USER": "dev",  # pushes need one
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
            "CONTENT_LENGTH": str(len(body)),
            "HTTP_CONTENT_ENCODING": self.headers["Content-Encoding"] or "",
        }
        done = subprocess.run(["git", "http-backend"], input=body, env=environment, capture_output=True)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        status = int(headers.pop("Status", "200").split()[0])
        self._send(content, headers, status)

    def _lfs_batch(self, body: bytes) -> None:
        request = json.loads(body)
        objects = [
            {**each, "actions": {request["operation"]: {"href": f"{self.server.url}/lfs/{each['oid']}"}}}
            for each in request["objects"]
        ]
        self._send(json.dumps({"objects": objects}).encode(), {"Content-Type": _LFS_TYPE})

    def _lfs_object(self, name: str, body: bytes) -> None:
        stored = self.server.remotes / "lfs" / name
        if self.command == "PUT":
            stored.parent.mkdir(exist_ok=True)
            stored.write_bytes(body)
            self._send(b"", {})
        elif stored.is_file():
            self._send(stored.read_bytes(), {"Content-Type": "application/octet-stream"})
        else:
            self._send(b"", {}, 404)


@contextmanager
def serving(remotes: Path) -> Iterator[Server]:
    with Server(remotes) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
