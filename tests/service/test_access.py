import json
import os
import subprocess
import sys
from pathlib import Path

import httpx2
import pytest
from support.program import PROGRAM, bash_agent
from support.service import TOKEN


@pytest.mark.parametrize(
    "authorization", ["", "Bearer", "Bearer wrong", f"Basic {TOKEN}", f"Bearer {TOKEN}x"]
)
def test_every_route_but_health_needs_the_token(server, authorization):
    name = server.submit("true", key="for the token test")
    paths = server.get("/openapi.json")["paths"]
    with httpx2.Client(
        base_url=server.url, headers={"Authorization": authorization}, trust_env=False
    ) as http:
        statuses = {
            (method, path): http.request(method, path.format(id=name), params={"token": TOKEN}).status_code
            for path, methods in paths.items()
            for method in methods
        }
    assert statuses.pop(("get", "/health")) == 200
    assert len(statuses) == 13 and set(statuses.values()) == {401}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.test"}, 403),
        ({"Host": "localhost.rebound.test"}, 403),
        ({"Host": "192.0.2.1"}, 403),
        ({"Host": "["}, 403),
        ({"Origin": "http://other.test"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "[::1]:9000"}, 200),
        ({"Host": "agent.test", "Origin": "https://agent.test"}, 200),
        ({"Origin": "https://agent.test"}, 200),
        ({"Origin": "https://agent.test:8443"}, 200),
        ({"Origin": "https://agent.test.other.test"}, 403),
    ],
    ids=str,
)
def test_hosts_and_origins(server, headers, status):
    for path in ("/", "/workers"):
        response = server.http.get(path, headers=headers)
        assert response.status_code == status and "access-control-allow-origin" not in response.headers


def test_a_large_body_is_refused_with_or_without_a_length(server):
    body = json.dumps({"request": "x" * 2**20}).encode()
    assert [server.http.post("/tasks", content=each).status_code for each in (body, iter([body]))] == [
        413,
        413,
    ]


def test_keys_reach_neither_commands_nor_the_database(server):
    (server.folder / "leak.txt").write_text(f"{server.model_key} {TOKEN}\n")
    name = server.ask(f"cat leak.txt # {server.model_key}\nenv")
    server.until(name, "done", "waiting")
    while server.until(name, "done", "waiting")["question"]:
        server.answer(name)
    shown, environment = (each["stdout"] for each in server.results(name))
    assert "PATH=" in environment and "TOKEN" not in environment and "CREDENTIALS" not in environment
    stored = b"".join(path.read_bytes() for path in server.home.rglob("tasks.sqlite*"))
    assert name.encode() in stored and shown.strip()
    assert server.model_key.encode() not in stored and TOKEN.encode() not in stored
    assert TOKEN not in json.dumps(server.endpoint.requests)


def test_a_bind_beyond_loopback_warns(endpoint, terminal, need):
    need("bwrap")
    alone = ["--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]
    screen = terminal(*alone, PROGRAM, "serve", "--host", "0.0.0.0", "--loop", "plain", program="bwrap")
    assert "TLS in front" in screen.shows("Serving on").text


def test_a_full_backlog_refuses(launch):
    server = launch("serve", "--max-backlog", 1, "--loop", "plain")
    assert "TLS" not in server.output
    first = server.submit("touch a", key="first")
    assert server.post("/tasks", request="touch b").status_code == 429
    assert server.submit("touch a", key="first") == first
    server.post(f"/tasks/{first}/cancel")
    server.until(first, "cancelled")
    server.submit("touch b")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["worker"], "--database"),
        (["worker", "--database", "mysql://127.0.0.1/x"], "postgresql://"),
        (["serve", "--port", "0", "--database", "sqlite:///tasks.db"], "outside the workspace"),
        (["serve", "--name", "two words"], "--name"),
        (["serve", "--jobs", "0"], "--jobs"),
        (["serve", "--no-save"], "--no-save"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_wrong_usage(endpoint, arguments, complaint):
    done = bash_agent(*arguments)
    assert done.returncode == 2 and complaint in done.stderr and done.stderr.count("\n") == 1


def test_without_the_extra(work):
    script = "import sys; sys.modules['dbos'] = None; from bash_agent.cli import main; main()"
    done = bash_agent("-c", script, "serve", program=sys.executable)
    assert done.returncode == 2 and "pip" in done.stderr and "[serve]" in done.stderr


def test_the_api_keeps_to_its_spec(server, tmp_path):
    server.endpoint.play(lambda _: "Nothing to do.")
    done = subprocess.run(
        [
            *(Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json"),
            *("--header", f"Authorization: Bearer {TOKEN}", "--max-examples", "10", "--seed", "1"),
            # A well-formed body can name a worker or a folder that does not exist.
            *("--checks", "all", "--exclude-checks", "positive_data_acceptance"),
            *("--request-timeout", "60", "--suppress-health-check", "all", "--no-color"),
        ],
        cwd=tmp_path,
        env=os.environ | {"NO_PROXY": "127.0.0.1"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0 and "Tested: 14" in done.stdout, done.stdout[-6000:] + done.stderr
