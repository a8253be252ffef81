"""A child process that cannot outlive the agent, and both ends of the pipes to it.

The agent writes JSON lines to the child's stdin and keeps that pipe open. However the agent ends, the
kernel closes the pipe and the child sees it. The child answers in JSON lines on stdout.
"""

import contextlib
import io
import json
import os
import queue
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import IO, Any

from bash_agent.cancel import POLL_SECONDS, Cancel

Packet = dict[str, Any]

_CLEAN_UP_SECONDS = 2


class Child:
    """Runs `module` of this package, and hands it `request`, which thus stays off the command line."""

    def __init__(self, module: str, request: Packet, environment: dict[str, str]) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"{__package__}.{module}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=environment,
            # Code in the user's folder must not load, through PYTHONPATH or as a llama.cpp backend.
            cwd="/",
            # Out of reach of the terminal's Ctrl-C.
            start_new_session=True,
        )
        assert self._process.stdin and self._process.stdout and self._process.stderr
        self._stdin = self._process.stdin
        self._lines: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._log: deque[bytes] = deque(maxlen=50)
        threading.Thread(target=self._read_lines, args=[self._process.stdout], daemon=True).start()
        self._log_reader = threading.Thread(target=self._read_log, args=[self._process.stderr], daemon=True)
        self._log_reader.start()
        self.send(request)

    def send(self, request: Packet) -> None:
        # A child that has died is reported by `messages` coming to an end.
        with contextlib.suppress(BrokenPipeError):
            self._stdin.write(json.dumps(request).encode() + b"\n")
            self._stdin.flush()

    def messages(self, cancel: Cancel) -> Iterator[Packet]:
        """What the child reports, until it exits."""
        while True:
            cancel.check()
            with contextlib.suppress(queue.Empty):
                if (line := self._lines.get(timeout=POLL_SECONDS)) is None:
                    return
                yield json.loads(line)

    def exit_log(self) -> list[str]:
        """The end of an exited child's stderr, and the signal that ended it, if one did."""
        status = self._process.wait()
        self._log_reader.join()
        lines = [line.decode(errors="replace").strip() for line in self._log if line.strip()]
        if status < 0:
            lines.append(f"ended by {signal.Signals(-status).name}")
        return lines or [f"exit status {status}"]

    def close(self) -> None:
        with contextlib.suppress(BrokenPipeError):
            self._stdin.close()
        self._process.terminate()
        try:
            self._process.wait(_CLEAN_UP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def _read_lines(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                self._lines.put(line)
        self._lines.put(None)

    def _read_log(self, pipe: IO[bytes]) -> None:
        with pipe:
            for line in pipe:
                self._log.append(line)


class Parent:
    """The child's end. SIGTERM reaches the main thread as soon as the agent is gone."""

    def __init__(self) -> None:
        # Unbuffered, because Python aborts if it exits while another thread is reading a buffered stdin.
        self._stdin = io.FileIO(0, closefd=False)
        self.request: Packet = json.loads(self._stdin.readline())
        self.later_requests: queue.SimpleQueue[Packet] = queue.SimpleQueue()
        # Whatever a library prints goes to the log, and so cannot garble the messages.
        self._pipe = os.dup(1)
        os.dup2(2, 1)
        threading.Thread(target=self._end_with_agent, daemon=True).start()

    def send(self, **message: object) -> None:
        os.write(self._pipe, json.dumps(message).encode() + b"\n")

    def _end_with_agent(self) -> None:
        for line in self._stdin:
            if line.endswith(b"\n"):
                self.later_requests.put(json.loads(line))
        # Repeated, since a signal that lands just before a blocking read does not wake it.
        for _ in range(round(_CLEAN_UP_SECONDS / POLL_SECONDS)):
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
            time.sleep(POLL_SECONDS)
        os._exit(1)
