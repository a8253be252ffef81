"""Telling what the wrapper scripts report from the command's own output.

A report is one line: a separator byte, `__END__`, a random nonce, the report's name, a space and its
data. Each is short enough to be written atomically, so a background job's output cannot split one.
"""

import os
import re
import shlex
from collections.abc import Mapping
from enum import StrEnum
from types import MappingProxyType
from typing import NamedTuple

from bash_agent.shell.state import ShellState, Variable

QUOTED_TEXT = r"""(?:"(?>[^"\\$`]++|\\.)*+"|\$'(?>[^'\\]++|\\.)*+')"""
"""A value as `declare -p` prints it."""
_ELEMENT = re.compile(rf"\[({QUOTED_TEXT}|[^\]]*+)\]=({QUOTED_TEXT}) ?", re.DOTALL)
_ALIAS = re.compile(r"^alias (?:-- )?([^=\n]++)=((?>'[^']*+'|\\')*+)$", re.MULTILINE)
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
    RETURNED = "returned"
    """In place of that, while its bash stays to wait for jobs: the status, `$$` and the jobs' PIDs."""
    JOB_EXIT = "job-exit"
    """The PID and the status of one of those jobs, and a semicolon."""
    MEMBERS = "members"
    """A piece of a list of the command's processes. A dot ends each list, or `?.` where there is no /proc."""
    JOBS_ENDED = "jobs-ended"
    """No background job of the command is left."""


class Background(NamedTuple):
    """What a command has started with `&` and not waited for."""

    status: int | None = None
    """Of the command itself."""
    shell: int = 0
    parts: tuple[int, ...] = ()
    """The PID of each, as `$!` has it."""
    exit_codes: Mapping[int, int] = MappingProxyType({})

    @classmethod
    def read(cls, reports: Mapping[str, bytearray]) -> "Background":
        """Only numbers are taken, since a command can write reports too."""
        returned, exits = (bytes(reports.get(name, b"")) for name in (Report.RETURNED, Report.JOB_EXIT))
        if len(numbers := [*map(int, re.findall(rb"\d{1,9}", returned))]) < 3:
            return cls()
        codes = {int(pid): int(code) for pid, code in re.findall(rb"(\d{1,9}) (\d{1,3});", exits)}
        return cls(numbers[0], numbers[1], tuple(dict.fromkeys(numbers[2:])), codes)


class Splitter:
    """Takes the reports out of one output stream."""

    def __init__(self, nonce: str) -> None:
        self._mark = b"\x1e__END__" + nonce.encode()
        self._held = b""
        self.before_start = b""
        """The end of what came before the command: a login's banner, or why bash did not start."""
        self.reports: dict[str, bytearray] = {}
        """By name; the data of repeated reports is joined."""

    def feed(self, data: bytes) -> bytes:
        """Return the command's own output. Empty `data` means end of file."""
        pending, output, at = self._held + data, [], 0
        while (start := pending.find(self._mark, at)) >= 0 and (end := pending.find(b"\n", start)) >= 0:
            name, _, content = pending[start + len(self._mark) : end].partition(b" ")
            output.append(self._own(pending[at:start]))
            self.reports.setdefault(name.decode("latin-1"), bytearray()).extend(content)
            at = end + 1
        if start < 0:
            start = pending.rfind(self._mark[:1], max(at, len(pending) - len(self._mark)))
            if start < 0 or not data or not self._mark.startswith(pending[start:]):
                start = len(pending)
        self._held = pending[start:]
        return b"".join([*output, self._own(pending[at:start])])

    def _own(self, output: bytes) -> bytes:
        if Report.STARTED in self.reports:
            return output
        self.before_start = (self.before_start + output)[-2000:]
        return b""


def _unescaped(text: bytes) -> str:
    """What `$'text'` stands for. Python reads the same escapes, but for `\\E`."""
    text = text.replace(b"\\\\", b"\\134").replace(b"\\E", b"\\033")
    return os.fsdecode(text.decode("unicode_escape").encode("latin-1"))


def _unquoted(word: str) -> str:
    if word.startswith("$'"):
        return _unescaped(os.fsencode(word[2:-1]))
    if word.startswith('"'):
        return "\\".join(part.replace("\\", "") for part in word[1:-1].split("\\\\"))
    return "'" if word == "\\'" else word[1:-1].replace("'\\''", "'")


def _variable(declaration: str, referent: str | None) -> tuple[str, Variable]:
    head, _, written = declaration.removesuffix("\n").partition("=")
    flags, _, name = head.removeprefix("declare ").partition(" ")
    if referent is not None:
        return name, Variable(referent, declaration)
    if "a" not in flags.lower():
        return name, Variable(_unquoted(written), declaration)
    # Bash before 4.4 puts the whole list in quotes.
    elements, at = _unquoted(written) if written.startswith("'") else written, 1
    while (element := _ELEMENT.match(elements, at)) and element[1] != "0":
        at = element.end()
    return name, Variable(_unquoted(element[2]) if element else "", declaration)


def read_state(reported: bytes, nonce: str, before: ShellState | None) -> ShellState | None:
    """Decode the joined `STATE` reports, which hold the inside of a `$'...'`. None if that was cut short."""
    try:
        text = _unescaped(reported)
        state = (
            _state(text.split(nonce), before.variables if before else {})
            if text.endswith(f"{nonce}end")
            else None
        )
    except UnicodeError:
        return None
    # Only a forged report holds a NUL, which bash would drop, and so read other text than was vetted.
    return (
        None if state is None or "\0" in text + "".join(v.value for v in state.variables.values()) else state
    )


def _state(sections: list[str], earlier: dict[str, Variable]) -> ShellState | None:
    cwd, referent = "", None
    variables, functions, aliases, options, pushed = {}, {}, {}, [], []
    for section in sections:
        kind, _, text = section.partition(" ")
        if kind == "cwd":
            cwd = text.removesuffix("\n")
        elif kind == "referent":
            referent = text
        elif kind == "variable":
            name, variable = _variable(text, referent)
            variables[name], referent = variable, None
        elif kind == "same":
            name, _, flags = text.partition(" ")
            if old := earlier.get(name):
                written = old.declaration.partition("=")[2]
                variables[name] = Variable(old.value, f"declare -{flags or '-'} {name}={written}")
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
            aliases = {name: _unquoted(word) for name, word in _ALIAS.findall(text)}
        elif kind == "options":
            options += [f"builtin {line}\n" for line in text.splitlines() if _CARRIED_OPTION.match(line)]
    return ShellState(cwd, variables, functions, aliases, "".join(options), tuple(pushed)) if cwd else None
