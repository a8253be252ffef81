"""Aliases, functions and variables of the user's shell, in the form in which bash can use them."""

import contextlib
import os
import re
import shlex
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import NamedTuple

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.errors import AgentError, Interrupted
from bash_agent.shell.bash import Bash
from bash_agent.shell.own import describer
from bash_agent.shell.own.foreign import Foreign
from bash_agent.shell.reports import read_state
from bash_agent.shell.scripts import OWN_VARIABLES
from bash_agent.shell.state import ShellState, Variable

# What belongs to a prompt, or to the process that was asked.
_NOT_TAKEN = re.compile(
    OWN_VARIABLES.replace("*", ".*")
    + r"|PS\d|PROMPT_\w+|HIST[A-Z]+|COMP_\w+|READLINE_\w+|BASH_\w+|OLDPWD|COLUMNS|LINES|MAILCHECK|TMOUT|IFS"
    + r"|_*bash_agent\w*|agent-run|command_not_found_handler?|ZSH_\w+|TTY|argv|CMD_DURATION"
)
_RECORD = re.compile(r"\0(\w+)\n([^\n\0]*)\n([^\0]*)")
_WORD = re.compile(r"[\w.:+@-]+")


class Definitions(NamedTuple):
    state: ShellState
    """Its `cwd` is not used."""
    foreign: Foreign | None = None
    """None if the shell is bash."""

    @property
    def names(self) -> list[str]:
        """Those that can be typed as commands."""
        return sorted(
            name for name in {*self.state.aliases, *self.state.functions} if not name.startswith("_")
        )

    def as_bash(self, line: str) -> str:
        return self.foreign.as_bash(line) if self.foreign else line

    def over(self, state: ShellState) -> ShellState:
        """`state` with these added. On a clash its variables win, and its aliases and functions lose."""
        return replace(
            state,
            variables=self.state.variables | state.variables,
            functions=state.functions | self.state.functions,
            aliases={name: text for name, text in state.aliases.items() if name not in self.state.functions}
            | self.state.aliases,
        )


def read_definitions(shell: str, described: bytes, takes: Callable[[str, str], bool]) -> Definitions | None:
    """None if the description was cut short. `takes` chooses variables by name and value."""
    if not described.endswith(b"\0end"):
        return None
    if shell != "bash":
        records = [
            (kind, name, text)
            for kind, name, text in _RECORD.findall(os.fsdecode(described))
            if not _NOT_TAKEN.fullmatch(name) and (kind not in ("export", "variable") or takes(name, text))
        ]
        used = _in_use(
            {name: text for kind, name, text in records if kind in ("function", "variable", "alias")}
        )
        foreign = Foreign(
            shell, [each for each in records if each[0] not in ("function", "variable") or each[1] in used]
        )
        return Definitions(foreign.state(), foreign)
    nonce = os.urandom(12).hex()
    state = read_state(described.replace(b"\\", b"\\\\").replace(b"\0", nonce.encode()), nonce, None)
    if state is None:
        return None
    variables = {name: each for name, each in state.variables.items() if takes(name, each.value)}
    texts = {name: each.declaration for name, each in variables.items()} | state.functions | state.aliases
    used = _in_use({name: text for name, text in texts.items() if not _NOT_TAKEN.fullmatch(name)})
    return Definitions(
        replace(
            state,
            variables={name: each for name, each in variables.items() if name in used},
            functions={name: source for name, source in state.functions.items() if name in used},
        )
    )


def _in_use(texts: Mapping[str, str]) -> set[str]:
    """A name that starts with `_` counts only if another refers to it. Most serve tab completion."""
    used = {name for name in texts if not name.startswith("_")}
    unread = [*used]
    while unread:
        text = texts[unread.pop()]
        found = {*_WORD.findall(text), *re.findall(r"\w+", text)}.intersection(texts) - used
        used |= found
        unread += found
    return used


def exported(variables: Mapping[str, Variable]) -> dict[str, str]:
    return {
        name: each.value
        for name, each in variables.items()
        if re.match(r"declare -[b-z]*x[b-z]* \w+=", each.declaration) and not _NOT_TAKEN.fullmatch(name)
    }


_MOST_SECONDS = 60
_NO_HISTORY = {"bash": "unset HISTFILE", "zsh": "unset HISTFILE", "fish": ""}


class StartupFiles:
    """They are read in the background, with no terminal, and what they print is dropped."""

    def __init__(self, shell: str, state: ShellState) -> None:
        self.shell = shell
        self.described = b""
        """For `read_definitions`."""
        self._cancel = Cancel()
        self._thread = threading.Thread(target=self._read, args=(state,), daemon=True)
        self._thread.start()

    def wait(self, seconds: float, cancel: Cancel) -> bool:
        """Whether the reading has ended."""
        deadline = time.monotonic() + seconds
        while self._thread.is_alive() and time.monotonic() < deadline:
            cancel.check()
            self._thread.join(POLL_SECONDS)
        return not self._thread.is_alive()

    def stop(self) -> None:
        self._cancel.request()
        self._thread.join()

    def _read(self, state: ShellState) -> None:
        environment = {"PATH": state.value("PATH") or os.defpath}
        with Bash(env=environment) as bash, contextlib.suppress(AgentError, Interrupted, OSError):
            bash.state, file = replace(state, functions={}, aliases={}), bash.scratch / "described"
            script = f"{describer(self.shell)}\n_bash_agent_describe >{shlex.quote(str(file))}"
            start = shlex.join([self.shell, "-i", "-c", f"{_NO_HISTORY[self.shell]}\n{script}"])
            bash.run(f"{start} >/dev/null 2>&1", timeout=_MOST_SECONDS, cancel=self._cancel)
            self.described = file.read_bytes()
