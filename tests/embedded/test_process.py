"""The life of the child process, and models that do not load."""

import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import pytest
from support.processes import eventually

from bash_agent.cancel import Cancel
from bash_agent.errors import AgentError, Interrupted, UsageError
from bash_agent.model.embedded.server import start

AGENT = """
import signal, sys
from bash_agent.cancel import Cancel
from bash_agent.model.embedded.server import start
signal.signal(signal.SIGINT, lambda *_: None)
server = start("local:tiny", context_window=512, progress=lambda *_: None, cancel=Cancel())
heavy = {"huggingface_hub", "numpy", "gguf", "xllamacpp", "rich", "langchain", "pydantic"} & set(sys.modules)
print(server.base_url, server.api_key, *heavy, flush=True)
sys.stdin.read()
"""


def serve(spec, cancel=None, context_window=512):
    return start(spec, context_window=context_window, progress=lambda *_: None, cancel=cancel or Cancel())


def listening(url):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", urlsplit(url).port)) == 0


def test_the_child_survives_ctrl_c_hides_its_key_and_dies_with_the_agent(gguf, work, monkeypatch, need):
    need("ps")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    (work / "xllamacpp.py").write_text("raise SystemExit('loaded from the current folder')")
    monkeypatch.setenv("PYTHONPATH", ".")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", AGENT], text=True, start_new_session=True, **pipes) as agent:
        url, key, *heavy_imports = agent.stdout.readline().split()
        assert heavy_imports == []

        os.killpg(agent.pid, signal.SIGINT)
        commands = subprocess.check_output(["ps", "-Aww", "-o", "pgid,args"], text=True, errors="replace")
        groups = [int(line.split()[0]) for line in commands.splitlines() if line.endswith("embedded.serve")]
        assert groups and agent.pid not in groups
        assert key not in commands
        assert listening(url)

        agent.kill()
        assert agent.stderr.read() == ""
    eventually(lambda: not listening(url))


def test_an_own_file_outlives_the_thread_that_started_it(gguf, work):
    (work / "my model.gguf").symlink_to(gguf)
    with ThreadPoolExecutor() as pool:
        server = pool.submit(serve, "local:my model.gguf", context_window=10_000).result()
    try:
        assert listening(server.base_url)
        assert server.model == "my model"
        assert server.context_window == 8192, "no more than the model was trained on"
    finally:
        server.close()
    assert not listening(server.base_url)
    server.close()


def test_ctrl_c_ends_the_wait_for_loading(gguf):
    cancel = Cancel()
    cancel.requested = True
    with pytest.raises(Interrupted):
        serve("local:tiny", cancel)


@pytest.mark.parametrize(
    ("name", "complaint"),
    [
        ("missing.gguf", "No such file"),
        ("huge", "No such file"),
        ("page.gguf", "not a GGUF"),
        ("pipe.gguf", "not a GGUF"),
        ("", "not a GGUF"),
    ],
)
def test_a_wrong_file_is_a_usage_error(work, name, complaint):
    (work / "page.gguf").write_text("<html>")
    os.mkfifo(work / "pipe.gguf")
    with pytest.raises(UsageError, match=f"{complaint}.*\nUse --model local"):
        serve(f"local:{name}")


def test_a_truncated_file_gets_the_cause_and_a_fix(gguf, work):
    with gguf.open("rb") as whole:
        (work / "cut.gguf").write_bytes(whole.read(5_000_000))
    with pytest.raises(AgentError, match=r"cut.gguf: .*corrupted or incomplete.*\nDownload it again[^\n]*$"):
        serve("local:cut.gguf")


@pytest.mark.skipif(sys.platform != "linux", reason="only the Linux build uses libgomp")
def test_a_missing_openmp_library_names_its_package(work, tmp_path, monkeypatch):
    (work / "any.gguf").write_bytes(b"GGUF")
    (tmp_path / "libgomp.so.1").write_bytes(b"")
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with pytest.raises(AgentError, match=r"libgomp.*doctor --fix"):
        serve("local:any.gguf")
