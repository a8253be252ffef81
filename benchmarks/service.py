"""The task service on a real Postgres: python -m benchmarks.service [trivial] [waiting] [crash]"""

import contextlib
import json
import os
import signal
import statistics
import sys
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.harness import process_cpu_seconds, resident_megabytes, row, scratch
from tests.support.endpoint import Http, run, say
from tests.support.processes import eventually
from tests.support.service import Postgres, Process, Server, obedient

TASKS, WORKERS, WAITING, TRIVIAL, IDLE_SECONDS = 1000, 4, 500, 30, 20
_OPEN = ["queued", "running", "waiting"]


@contextlib.contextmanager
def _service(
    postgres: Postgres, workers: int, model: Any, *options: str
) -> Iterator[tuple[Server, list[Any]]]:
    """The server, and every worker with its folder. Each has a home of its own, as on its own machine."""
    with scratch() as (endpoint, env, root), contextlib.ExitStack() as stack:
        endpoint.play(model).keep_requests = False
        options, processes = ("--database", postgres.new_database(), *options), []
        for number in range(workers):
            home, work = Path(root, f"home{number}"), Path(root, f"work{number}")
            home.mkdir(), work.mkdir()
            place: dict[str, Any] = {"cwd": work, "env": env | {"HOME": str(home)}}
            arguments = (*options, "--name", f"w{number}")
            process = Process("worker", *arguments, **place) if number else Server(*arguments, **place)
            processes.append((process.start(wait=False), work))
            stack.callback(process.stop)
        for process, _ in processes:
            process.ready()
        yield processes[0][0], processes


def _count(server: Server, *statuses: str) -> int:
    time.sleep(1)
    return len(server.get("/tasks", status=statuses))


def trivial(postgres: Postgres) -> None:
    """From the POST to the first GET that says done. The model answers at once."""
    with _service(postgres, 1, obedient, "--approve", "reads") as (server, _):
        seconds = []
        server.until(server.submit("echo hello"), "done")  # waits for the loop to load
        for _ in range(TRIVIAL):
            started = time.perf_counter()
            server.until(server.submit("echo hello"), "done")
            seconds.append(time.perf_counter() - started)
        median = statistics.median(seconds)
        row(f"a task of one command, median of {TRIVIAL}", f"{median:.2f} s", median / 0.5, 1)
        row("  the slowest", f"{max(seconds):.2f} s")


def _children(pid: int) -> list[int]:
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for each in lists for child in each.read_text().split()]


def _family_seconds(pid: int) -> float:
    return sum(process_cpu_seconds(each, children=True) for each in (pid, *_children(pid)))


def waiting(postgres: Postgres) -> None:
    # Rehearsals would take most of the benchmark's time, and have ended before anything is measured.
    with _service(postgres, 1, obedient, "--no-preview") as (server, _):
        names = [server.submit(f"touch file-{number}") for number in range(WAITING)]
        eventually(lambda: _count(server, "queued", "running") == 0, 900)
        assert _count(server, "waiting") == WAITING
        parents = {"the server": server.popen.pid, "Postgres": postgres.pid}
        before = {name: _family_seconds(pid) for name, pid in parents.items()}
        time.sleep(IDLE_SECONDS)
        for name, pid in parents.items():
            share = (_family_seconds(pid) - before[name]) / IDLE_SECONDS * 100
            row(f"{WAITING} waiting tasks: share of a core, {name}", f"{share:.1f}%", share / 5, 1)
        memory = resident_megabytes(server.popen.pid)
        row("  the server's resident memory", f"{memory:.0f} MB", memory / 200, 1)
        row("  its child processes", str(len(_children(server.popen.pid))))
        server.answer(names[0])
        server.until(names[0], "done")


def _insistent(request: dict[str, Any]) -> Http:
    """The worst model for this: it asks again for a command until it has seen that one succeed."""
    messages = request["messages"]
    has_run = messages[-1]["role"] == "tool" and json.loads(messages[-1]["content"]).get("exit_code") == 0
    return say("Done.") if has_run else run(messages[1]["content"])


def crash(postgres: Postgres) -> None:
    options = ("--approve", "all", "--no-preview")
    with _service(postgres, WORKERS, _insistent, *options) as (server, processes):
        started, (victim, folder) = time.perf_counter(), processes[-1]
        for number in range(TASKS - 1):
            server.submit(f"echo {number} >> ran")
        eventually(lambda: _count(server, "done") > TASKS // 3, 900)
        # So that the kill is sure to fall within a command, as well as wherever the other three jobs are.
        server.submit(f"echo {TASKS - 1} >> ran; sleep 100", worker=f"w{WORKERS - 1}")
        eventually(lambda: str(TASKS - 1) in (folder / "ran").read_text().split(), 300)
        victim.stop(signal.SIGKILL)
        time.sleep(15)  # until it counts as away
        victim.start()
        eventually(lambda: _count(server, *_OPEN) == 0, 1800)
        seconds, tasks = time.perf_counter() - started, server.get("/tasks")
        runs = Counter(line for _, work in processes for line in (work / "ran").read_text().split())
        failed = [task for task in tasks if task["status"] != "done"]
        assert len(tasks) == TASKS and max(runs.values()) == 1, "a task was lost, or a command ran twice"
        assert all(task["request"].split()[1] in runs for task in tasks if task["status"] == "done")
        assert failed and all("outcome is unknown" in task["error"] for task in failed), failed
        row(f"{TASKS} tasks on {WORKERS} workers: none lost, none twice", f"{seconds:.0f} s")
        row("  unknown after the kill, and not run again", str(len(failed)))
        row("  tasks by worker", " ".join(map(str, Counter(task["worker"] for task in tasks).values())))


def main() -> None:
    parts = {part.__name__: part for part in (trivial, waiting, crash)}
    row("load average at the start", f"{os.getloadavg()[0]:.1f}")
    with contextlib.closing(Postgres()) as postgres:
        for name in sys.argv[1:] or parts:
            parts[name](postgres)


if __name__ == "__main__":
    main()
