"""The installed program, on pipes or on a terminal."""

import json
import os
import re
import subprocess
import sys
import sysconfig
import time

import pexpect
import pyte

PROGRAM = os.path.join(sysconfig.get_path("scripts"), "bash-agent")
_UNKNOWN_TO_PYTE = re.compile(rb"\x1b\[[?>][\d;]*m")


def bash_agent(*arguments, stdin="", env=None, program=PROGRAM, timeout=120):
    return subprocess.run(
        [program, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        env=os.environ | (env or {}),
        timeout=timeout,
    )


def unrecorded_bash_agent(*arguments):
    """With seccomp's listener taken, so that only a snapshot can serve."""
    return bash_agent(
        os.path.join(os.path.dirname(__file__), "lacking.py"),
        "listener",
        PROGRAM,
        *arguments,
        program=sys.executable,
    )


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


class Terminal:
    """A pseudo-terminal, and the screen that a user would see on it."""

    def __init__(self, *arguments, program=PROGRAM, env=None, size=(40, 100)):
        self.screen = pyte.HistoryScreen(size[1], size[0], history=5000)
        self.raw = b""
        self._stream = pyte.ByteStream(self.screen)
        self.child = pexpect.spawn(
            program, [*map(str, arguments)], env=os.environ | (env or {}), dimensions=size
        )
        self.child.delaybeforesend = None

    def _row(self, cells):
        """Far quicker than pyte's `display`, as it skips what was never written."""
        width = min(max(cells, default=-1) + 1, self.screen.columns)
        return "".join(cells[column].data for column in range(width)).rstrip()

    @property
    def lines(self):
        rows = [self.screen.buffer[row] for row in range(self.screen.lines)]
        return [self._row(cells) for cells in (*self.screen.history.top, *rows)]

    @property
    def text(self):
        return "\n".join(self.lines).rstrip()

    @property
    def cursor_line(self):
        return self._row(self.screen.buffer[self.screen.cursor.y])

    def _read(self, seconds=0.05):
        try:
            data = self.child.read_nonblocking(65536, seconds)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False
        self.raw += data
        self._stream.feed(_UNKNOWN_TO_PYTE.sub(b"", data))
        return True

    def until(self, condition, seconds=60):
        deadline = time.monotonic() + seconds
        alive = True
        while not condition():
            assert alive and time.monotonic() < deadline, f"The screen shows:\n{self.text}"
            alive = self._read()
        return self

    def shows(self, text, times=1):
        return self.until(lambda: self.text.count(text) >= times)

    def send(self, keys):
        self.child.send(keys)
        return self

    def enter(self, line):
        """Type a line, and wait until the cursor has left the line it was on."""
        before = len(self.screen.history.top) + self.screen.cursor.y, self.cursor_line
        self.send(line + "\r")
        return self.until(
            lambda: (len(self.screen.history.top) + self.screen.cursor.y, self.cursor_line) != before
        )

    def prompt(self, seconds=60):
        above = lambda: self._row(self.screen.buffer[self.screen.cursor.y - 1])  # noqa: E731
        self.until(lambda: self.cursor_line.endswith(">") and ("|" in above() or "/" in above()), seconds)
        return self

    def ask(self, request):
        return self.prompt().enter(request)

    def question(self, seconds=60):
        return self.until(lambda: self.cursor_line.endswith("/N]"), seconds)

    def answer(self, key):
        return self.question().enter(key)

    def wait(self, seconds=60):
        deadline = time.monotonic() + seconds
        while self._read():
            assert time.monotonic() < deadline, f"It did not end. The screen shows:\n{self.text}"
        self.child.wait()
        return self.child.exitstatus

    def quit(self):
        return self.prompt().send("\x04").wait()
