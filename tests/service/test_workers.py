import json
import signal
from pathlib import Path

import pytest
from support.processes import eventually
from support.program import bash_agent
from support.service import TOKEN


@pytest.mark.usefixtures("short_previews")
def test_workers_share_tasks_and_outlive_each_other_and_the_database(launch, postgres, tmp_path, work):
    url, far = postgres.new_database(), tmp_path / "far"
    far.mkdir()
    usual = ["--database", url, "--loop", "plain", "--jobs", 1]
    server = launch("serve", *usual, "--name", "near", "--approve", "reads", wait=False)
    env = {"XDG_DATA_HOME": str(tmp_path / "data"), "DATABASE_URL": url}
    worker = launch("worker", *usual, "--name", "far", "--approve", "all", cwd=far, env=env)
    server.ready()
    assert [(each["name"], each["status"]) for each in server.get("/workers")] == [
        ("far", "up"),
        ("near", "up"),
    ]
    twin = bash_agent("worker", "--database", url, "--name", "far")
    assert twin.returncode == 2 and "already running" in twin.stderr

    # One request, with each host's own settings, files and undo.
    on_near, on_far = (server.submit("echo 1 >> log", worker=name) for name in ("near", "far"))
    server.until(on_far, "done")
    server.question(on_near)
    assert (far / "log").exists() and not (work / "log").exists()
    assert server.post(f"/tasks/{on_far}/undo").json()["undo"]["changes"] == [
        {"kind": "deleted", "path": "log"}
    ]

    # Neither ps nor a command sees how to reach the database.
    for process in (server, worker):
        assert url not in Path(f"/proc/{process.popen.pid}/cmdline").read_text()
    started = server.submit(
        f"printenv DATABASE_URL | rev; rev /proc/{server.popen.pid}/environ", worker="far"
    )
    while server.until(started, "done", "waiting")["question"]:
        server.answer(started)
    backwards = json.dumps(server.results(started))
    assert postgres.PASSWORD[::-1] not in backwards and TOKEN[::-1] not in backwards

    # A busy worker leaves shared tasks to one that has room.
    busy = server.submit("sleep 274", worker="near")
    server.until(busy, "running")
    shared = [server.submit(f"echo {number}") for number in range(3)]
    assert {server.until(each, "done")["worker"] for each in shared} == {"far"}
    server.post(f"/tasks/{busy}/cancel")

    # The database crashes in mid-command.
    across = server.submit("echo begun; until [ -e go ]; do sleep 0.1; done; echo 1 >> across", worker="far")
    next(each for each in server.stream(across, live=True) if each["type"] == "output")
    postgres.crash()
    assert server.http.get("/health").json() == {"status": "unavailable", "database": "down"}
    assert server.post("/tasks", request="ls").status_code == 503
    (far / "go").touch()
    eventually(lambda: (far / "across").exists() and "database is down" in worker.output)
    postgres.start()
    server.until(across, "done")
    server.answer(on_near)
    server.until(on_near, "done")
    assert (far / "across").read_text() == (work / "log").read_text() == "1\n"

    # A worker dies. Its own task waits for it, and others do not.
    worker.stop(signal.SIGKILL)
    own, anyones = server.submit("printf 'a\\0b'", worker="far"), server.submit("echo any")
    assert server.until(anyones, "done")["worker"] == "near"
    eventually(lambda: server.get(f"/tasks/{own}")["worker_away"])
    assert server.get("/workers")[0]["status"] == "away"
    worker.start()
    assert server.until(own, "done")["worker_away"] is False
