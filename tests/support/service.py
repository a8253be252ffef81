"""Servers, workers and a Postgres of their own, as real processes on loopback."""

import glob
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import httpx2
import pytest

from .endpoint import run, say
from .processes import eventually
from .program import PROGRAM

TOKEN = "token-for-the-tests-5f1c9a"
ENDED = ("done", "failed", "cancelled")


def obedient(request):
    """A model that runs the request's lines as the calls of one reply, and answers with the last result."""
    last = request["messages"][-1]
    if last["role"] != "user":
        return say(last["content"], piece=10_000)
    return run(*last["content"].rpartition("]\n\n")[2].split("\n"))  # without the notes before it


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Process:
    def __init__(self, *arguments, cwd, env, program=PROGRAM, within=()):
        self._argv, self._cwd, self._env = [program, *map(str, arguments)], cwd, env
        self._within = within
        self.popen = None

    def start(self, *more, wait=True):
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self.popen = subprocess.Popen(
            [*self._within, *self._argv, *more],
            cwd=self._cwd,
            env=self._env,
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )
        return self.ready() if wait else self

    def ready(self):
        mark = "Serving on" if self._argv[1] == "serve" else "takes tasks"
        eventually(lambda: mark in self.output or self.popen.poll() is not None, 90)
        assert mark in self.output, self.output
        return self

    @property
    def output(self):
        return os.pread(self._log.fileno(), 10**6, 0).decode()

    def stop(self, number=signal.SIGKILL):
        self.popen.send_signal(number)
        return self.popen.wait(60)


class Server(Process):
    def __init__(self, *arguments, cwd, env, token=TOKEN, program=PROGRAM):
        port = free_port()
        env = env | ({"BASH_AGENT_SERVE_TOKEN": token} if token else {})
        super().__init__("serve", "--port", port, *arguments, cwd=cwd, env=env, program=program)
        self.url = f"http://127.0.0.1:{port}"
        self.http = httpx2.Client(
            base_url=self.url, headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False
        )

    @property
    def printed_token(self):
        return next(iter(re.findall(r"(?m)^Token: (\S+)$", self.output)), None)

    def get(self, path, **query):
        return self.http.get(path, params=query).raise_for_status().json()

    def post(self, path, **body):
        return self.http.post(path, json=body)

    def submit(self, request, **fields):
        return self.post("/tasks", request=request, **fields).raise_for_status().json()["id"]

    def until(self, name, *statuses, seconds=60):
        deadline = time.monotonic() + seconds
        while (task := self.get(f"/tasks/{name}"))["status"] not in statuses:
            assert task["status"] not in ENDED and time.monotonic() < deadline, (task, self.output)
            time.sleep(0.05)
        return task

    def question(self, name):
        return self.until(name, "waiting")["question"]

    def answer(self, name, choice="yes", **fields):
        question = self.question(name)
        self.post(
            f"/tasks/{name}/answer", question=question["id"], choice=choice, **fields
        ).raise_for_status()
        return question

    def stream(self, name, headers=None, **query):
        with self.http.stream("GET", f"/tasks/{name}/events", params=query, headers=headers) as response:
            yield from (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))

    def reply(self, name, request, **fields):
        return self.post(f"/tasks/{name}/reply", request=request, **fields).raise_for_status().json()["id"]

    def approve(self, name):
        """Every question, to the task's end."""
        while (task := self.until(name, "waiting", *ENDED))["question"]:
            self.answer(name)
        return task

    def results(self, name):
        return [event for event in self.stream(name) if event["type"] == "result"]


class Postgres:
    """Debian's, which refuses to run as root."""

    PASSWORD = "pw-of-the-tests-81d2e4"
    programs = max(glob.glob("/usr/lib/postgresql/*/bin"), default=None)

    def __init__(self, addresses=()):
        """It also listens on the `addresses`."""
        self._addresses = ",".join(["127.0.0.1", *addresses])
        self._folder, self.port = Path(tempfile.mkdtemp(prefix="postgres-", dir="/var/tmp")), free_port()
        self._user = "postgres" if os.geteuid() == 0 else None
        (self._folder / "password").write_text(self.PASSWORD)
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run(
            "initdb", "--no-sync", "-E", "UTF8", "-U", "agent", "-A", "scram-sha-256", "--pwfile=password"
        )
        with (self._folder / "data/pg_hba.conf").open("a") as rules:
            rules.writelines(f"host all all {each}/30 scram-sha-256\n" for each in addresses)
        self.start()

    def _run(self, program, *arguments):
        env = {"PGDATA": f"{self._folder}/data", "PGPASSWORD": self.PASSWORD}
        argv = [f"{self.programs}/{program}", *arguments]
        subprocess.run(argv, cwd=self._folder, user=self._user, env=env, check=True, capture_output=True)

    def start(self):
        self._run(
            "pg_ctl",
            "start",
            "-l",
            "log",
            "-o",
            f"-h {self._addresses} -p {self.port} -k {self._folder} -c log_connections=on",
        )

    @property
    def pid(self):
        return int((self._folder / "data/postmaster.pid").read_text().split()[0])

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def sql(self, *statements, database="postgres"):
        commands = (f"--command={each}" for each in statements)
        self._run("psql", "-h", "127.0.0.1", "-p", str(self.port), "-U", "agent", *commands, database)

    def new_database(self, *options):
        name = f"tasks_{os.urandom(4).hex()}"
        self._run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "agent", *options, name)
        return f"postgresql://agent:{self.PASSWORD}@127.0.0.1:{self.port}/{name}"

    @property
    def connections(self):
        return (self._folder / "log").read_text().count("connection received")

    @property
    def socket_folder(self):
        return str(self._folder)

    def close(self):
        if (self._folder / "data/postmaster.pid").exists():
            self.crash()
        shutil.rmtree(self._folder)


def words_of(rows):
    return " ".join(word for row in rows for word in (row["text"].strip(), *row["items"]) if word)


@pytest.fixture
def postgres():
    if not Postgres.programs:
        pytest.skip("not installed: postgresql")
    yield (postgres := Postgres())
    postgres.close()


@pytest.fixture
def launch(endpoint, work):
    """Starts a server, or a worker, which the test may kill."""
    started = []
    endpoint.play(obedient)

    def launch(command, *arguments, cwd=work, env=None, wait=True, **options):
        options |= {"cwd": cwd, "env": os.environ | (env or {})}
        is_server = command == "serve"
        started.append(
            Server(*arguments, **options) if is_server else Process(command, *arguments, **options)
        )
        return started[-1].start(wait=wait)

    yield launch
    for each in started:
        each.stop()
