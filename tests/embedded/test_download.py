"""Fetching a model, from a stand-in hub on loopback."""

import os
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx
import pytest

from bash_agent.cancel import Cancel
from bash_agent.errors import AgentError, Interrupted
from bash_agent.model.embedded.catalog import MODELS
from bash_agent.model.embedded.server import DownloadRefused, start

MEGABYTE = 2**20


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path, self.headers["User-Agent"]))
        self.send_response(self.server.status)
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", '"weights"')
        self.send_header("Content-Length", str(self.server.file.stat().st_size))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        with self.server.file.open("rb") as file, suppress(ConnectionError):
            self.connection.sendfile(file, count=MEGABYTE)
            self.server.under_way.set()
            self.server.flowing.wait()
            self.connection.sendfile(file, offset=MEGABYTE)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as hub:
        hub.status, hub.requests, hub.file = 200, [], tmp_path / "weights"
        hub.file.write_bytes(bytes(4 * MEGABYTE))
        hub.under_way, hub.flowing = threading.Event(), threading.Event()
        hub.flowing.set()
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{hub.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        yield hub
        hub.flowing.set()
        hub.shutdown()


def serve(spec, progress=lambda *_: None, cancel=None):
    return start(spec, context_window=512, progress=progress, cancel=cancel or Cancel())


def leftovers(folder):
    return [path for path in folder.rglob("*") if path.suffix in (".incomplete", ".partial", ".gguf")]


def test_two_agents_share_one_download_and_the_next_start_needs_no_hub(gguf, hub, capfd):
    hub.file, reports = gguf, []
    with ThreadPoolExecutor() as pool:
        for server in pool.map(lambda _: serve("local", lambda *report: reports.append(report)), range(2)):
            server.close()

    size = gguf.stat().st_size
    assert ("Downloading openbmb/MiniCPM5-2B-GGUF", size, size) in reports
    path = "/openbmb/MiniCPM5-2B-GGUF/resolve/main/MiniCPM5-2B-Q4_K_M.gguf"
    assert [request[:2] for request in hub.requests] == [("HEAD", path), ("HEAD", path), ("GET", path)]
    assert not any("agent/" in user_agent for *_, user_agent in hub.requests), "telemetry is off"
    assert capfd.readouterr() == ("", "")

    hub.requests.clear()
    serve("local").close()
    assert hub.requests == []
    MODELS["local"].gguf.resolve().unlink()


def test_a_fresh_conversion_gives_a_model_that_works(model_cache, tmp_path, monkeypatch):
    model_cache("local:tiny", checkpoint=True)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with closing(serve("local:tiny")) as server:
        reply = httpx.post(
            f"{server.base_url}/completions",
            json={"prompt": "Monday, Tuesday, Wednesday,", "max_tokens": 6, "temperature": 0},
            headers={"Authorization": f"Bearer {server.api_key}"},
            timeout=120,
            trust_env=False,
        )
    assert reply.json()["choices"][0]["text"].startswith(" Thursday, Friday")
    assert leftovers(tmp_path) == [MODELS["local:tiny"].gguf]
    MODELS["local:tiny"].gguf.unlink()


def test_a_ready_file_is_preferred_and_the_checkpoint_is_the_fallback(gguf, hub):
    hub.status = 403
    with pytest.raises(DownloadRefused, match="HuggingFaceTB/SmolLM3-3B "):
        serve("local:small")
    assert [path.split("/")[1] for _, path, _ in hub.requests] == ["ggml-org", "HuggingFaceTB"]

    hub.status, hub.file = 200, gguf
    serve("local:small").close()
    assert hub.requests[-1][:2] == ("GET", "/ggml-org/SmolLM3-3B-GGUF/resolve/main/SmolLM3-Q4_K_M.gguf")
    MODELS["local:small"].gguf.resolve().unlink()


@pytest.mark.parametrize("status", [401, 403])
def test_a_refusal_is_one_line(hub, status):
    hub.status = status
    with pytest.raises(DownloadRefused, match=rf"^[^\n]*MiniCPM5-2B-GGUF \(HTTP {status}\)\.$"):
        serve("local")


def test_ctrl_c_ends_a_stalled_download_and_leaves_nothing(hub, tmp_path):
    hub.flowing.clear()
    cancel = Cancel()
    with ThreadPoolExecutor() as pool:
        starting = pool.submit(serve, "local", cancel=cancel)
        assert hub.under_way.wait(60)
        cancel.requested = True
        with pytest.raises(Interrupted):
            starting.result(60)
    assert leftovers(tmp_path) == []


def test_no_network_is_not_a_refusal(hub, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(AgentError, match=r"refused\.\nCheck the network") as raised:
            serve("local")
    assert not isinstance(raised.value, DownloadRefused)


def test_offline_mode_is_named(hub, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(AgentError, match="HF_HUB_OFFLINE is set"):
        serve("local:tiny")


def test_no_room_names_the_fix_and_leaves_nothing(hub, tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (MEGABYTE, before[1]))
    try:
        with pytest.raises(AgentError, match="Free 2 GB"):
            serve("local")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert leftovers(tmp_path) == []


def test_an_unusable_cache_folder_is_named(hub):
    Path(os.environ["XDG_CACHE_HOME"]).write_text("a file")
    with pytest.raises(AgentError, match=r"cache'\.\nCheck that the cache folders"):
        serve("local")
