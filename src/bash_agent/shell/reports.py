"""Telling what the wrapper scripts report from the command's own output.

A report is one line: a separator byte, `__END__`, a random nonce, the report's name, a space and its
data. Each is short enough to be written atomically, so a background job's output cannot split one.
"""

import os
import re
import shlex
from enum import StrEnum

from bash_agent.shell.state import ShellState, Variable

_ESCAPE = re.compile(rb"\\([0-7]{3}|.)", re.DOTALL)
_ESCAPED = dict(zip(b"abEefnrtv", b"\a\b\x1b\x1b\f\n\r\t\v", strict=True))
_CARRIED_OPTION = re.compile(r"shopt -s |set -o |umask ")


class Report(StrEnum):
    STARTED = "started"
    """Bash is running on the target."""
    NO_FOLDER = "no-folder"
    """The current folder could not be entered, so the command did not run."""
    STATE = "state"
    """A piece of the shell's state after the command."""
    EXIT = "exit"
    """The command has ended, with this status."""
    JOBS_ENDED = "jobs-ended"
    """No background job of the command is left."""


class Splitter:
    """Takes the reports out of one output stream."""

    def __init__(self, nonce: str) -> None:
        self._mark = b"\x1e__END__" + nonce.encode()
        self._held = b""
        self.reports: dict[str, bytearray] = {}
        """By name; the data of repeated reports is joined."""

    def feed(self, data: bytes) -> bytes:
        """Return the command's own output. Empty `data` means end of file."""
        pending, output = self._held + data, []
        while (start := pending.find(self._mark)) >= 0 and (end := pending.find(b"\n", start)) >= 0:
            name, _, content = pending[start + len(self._mark) : end].partition(b" ")
            self.reports.setdefault(name.decode("latin-1"), bytearray()).extend(content)
            output.append(pending[:start])
            pending = pending[end + 1 :]
        if start < 0:
            start = pending.rfind(self._mark[:1], -len(self._mark))
            if start < 0 or not data or not self._mark.startswith(pending[start:]):
                start = len(pending)
        self._held = pending[start:]
        return b"".join([*output, pending[:start]])


def _unescape(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return bytes([int(code, 8) if len(code) == 3 else _ESCAPED.get(code[0], code[0])])


def read_state(quoted: bytes, nonce: str) -> ShellState | None:
    """Decode the joined `STATE` reports, which hold one `$'...'` string. None if that was cut short."""
    sections = os.fsdecode(_ESCAPE.sub(_unescape, quoted[2:-1])).split(nonce)
    if sections[-1] != "end":
        return None
    cwd = name = value = ""
    variables, functions, aliases, options, pushed = {}, {}, {}, [], []
    for section in sections:
        kind, _, text = section.partition(" ")
        if kind == "cwd":
            cwd = text.removesuffix("\n")
        elif kind == "value":
            name, _, value = text.partition("=")
        elif kind == "variable":
            variables[name] = Variable(value, text)
        elif kind == "tables":  # Bash leaves an empty associative array out of its list of variables.
            for empty in re.finditer(r"(?m)^declare -A (\w+)\n", text):
                variables.setdefault(empty[1], Variable("", empty[0]))
        elif kind == "function":
            flags, name, source = text.split(" ", 2)
            if name != "builtin":  # the scripts around every later command would call it
                functions[name] = source
            if "x" in flags:
                options.append(f"builtin export -f {shlex.quote(name)}\n")
        elif kind == "pushed":
            pushed.append(text)
        elif kind == "aliases":
            aliases = {
                key: body for word in shlex.split(text) if "=" in word for key, body in [word.split("=", 1)]
            }
        elif kind == "options":
            options += [f"builtin {line}\n" for line in text.splitlines() if _CARRIED_OPTION.match(line)]
    return ShellState(cwd, variables, functions, aliases, "".join(options), tuple(pushed)) if cwd else None
