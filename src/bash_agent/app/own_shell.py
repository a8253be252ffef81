"""The user's aliases and functions. Their own `!` commands get them, and the model's do with `--aliases`."""

import contextlib
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import TypeVar

from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.events import Emit, Event, Notice, Transient, Waiting
from bash_agent.policy.secret_shapes import is_secret_name
from bash_agent.policy.secrets import without_keys
from bash_agent.shell.bash import Bash
from bash_agent.shell.own import SHELLS
from bash_agent.shell.own.definitions import Definitions, StartupFiles, exported, read_definitions
from bash_agent.shell.state import ShellState

_STARTUP_SECONDS = 5
_SOURCING = re.compile(
    r"""\s*(?:source|\.)\s+(["']?)(?P<file>[^\s"';&]*?(?:\.bashrc|\.zshrc|config\.fish))\1\s*(?:$|&&|[;\n])"""
)
_FILES = {"bash": ".bashrc", "zsh": ".zshrc", "fish": ".config/fish/config.fish"}
_Entry = TypeVar("_Entry")


class _WaitEnded(Transient):
    """Only ends a `Waiting`."""


def variable_filter(settings: Config) -> Callable[[str, str], bool]:
    """Which variables of a startup file to take: never the agent's keys, and with `--aliases` no secret."""

    def takes(name: str, value: str) -> bool:
        is_key = without_keys({name: value}, settings.secrets(), settings.reveal)[1]
        return not (is_key or (settings.aliases and is_secret_name(name) and name not in settings.reveal))

    return takes


class OwnShell:
    def __init__(self, bash: Bash, settings: Config, cancel: Cancel) -> None:
        self._bash, self._settings, self._cancel = bash, settings, cancel
        self.definitions = Definitions(ShellState("/"))
        self._files: StartupFiles | None = None
        self._was_started = False

    def give_to_all(self) -> list[Notice]:
        """Share the definitions with every command. Returns the notices for the user."""
        events: list[Event] = []
        try:
            self._load(events.append)
        finally:
            self.close()  # definitions that came later would change the shell in the middle of a turn
        self._share()
        return [event for event in events if isinstance(event, Notice)]

    @contextlib.contextmanager
    def lent(self, cmd: str, emit: Emit) -> Iterator[str]:
        """Apply the definitions for the block. Yields `cmd` without a leading `source ~/.bashrc`."""
        if self._bash.target.remote:
            yield cmd
            return
        if (sourcing := _SOURCING.match(cmd)) and (shell := self._shell_of(sourcing["file"])):
            # Such a file returns at once unless its shell is interactive, or is not bash at all.
            self._read_again(shell, emit)
            cmd = cmd[sourcing.end() :]
        elif not self._settings.aliases:
            self._load(emit)
        if self._settings.aliases:
            yield cmd
            return
        shared = self._bash.state
        self._bash.state = self.definitions.over(shared)
        try:
            yield cmd
        finally:
            self._take_back(shared, self._bash.state)

    def close(self) -> None:
        if files := self._files:
            self._files = None
            files.stop()

    def _shell_of(self, file: str) -> str | None:
        state = self._bash.state
        home = state.value("HOME")
        path = os.path.join(state.cwd, re.sub(r"^(~|\$HOME|\$\{HOME\})(?=/)", lambda _: home, file))
        known = {os.path.realpath(os.path.join(home, name)): shell for shell, name in _FILES.items()}
        return known.get(os.path.realpath(path)) if os.path.exists(path) else None

    def _load(self, emit: Emit, shell: str = "") -> bool:
        """Whether the definitions have just arrived. Only the first call waits for them."""
        timeout = 0
        if shell or not self._was_started:
            self.close()
            named = os.path.basename(self._bash.environment.get("SHELL", ""))
            shell = shell or (named if named in SHELLS else "bash")
            self._files, self._was_started = StartupFiles(shell, self._bash.state), True
            timeout = _STARTUP_SECONDS
            emit(Waiting(f"Reading your {shell} startup files"))
        if not (files := self._files):
            return False
        missing = "so your aliases and functions are missing"
        has_ended = files.wait(timeout, self._cancel)
        emit(_WaitEnded())
        if not has_ended:
            if timeout:
                emit(
                    Notice(f"Your {files.shell} has not started after {timeout} s, {missing}.", warning=True)
                )
            return False
        self._files = None
        if not (found := read_definitions(files.shell, files.described, variable_filter(self._settings))):
            emit(Notice(f"{files.shell} -i ended early, or is not installed, {missing}.", warning=True))
            return False
        self.definitions = found
        return True

    def _read_again(self, shell: str, emit: Emit) -> None:
        if self._load(emit, shell):
            state = self._bash.state
            exports = exported(self.definitions.state.variables)
            self._bash.state = state.exporting(
                {name: value for name, value in exports.items() if value != state.value(name)}
            )
            if self._settings.aliases:
                self._share()
            emit(
                Notice(
                    f"Read your {shell} startup files. Aliases and functions: {len(self.definitions.names)}."
                )
            )

    def _share(self) -> None:
        self._bash.state = self.definitions.over(self._bash.state)
        self._bash.run(":")  # so that the state holds them as bash prints them, and none seems changed later

    def _take_back(self, shared: ShellState, after: ShellState) -> None:
        """Remove the user's definitions from the shared state, but keep variables that the command set."""
        own = self.definitions.state
        unchanged = {
            name for name in own.variables if after.value(name) == own.value(name)
        } - shared.variables.keys()
        hidden = {*own.aliases, *own.functions}

        def as_shared(now: Mapping[str, _Entry], before: Mapping[str, _Entry]) -> dict[str, _Entry]:
            return {name: each for name, each in now.items() if name not in hidden} | {
                name: each for name, each in before.items() if name in hidden
            }

        self._bash.state = replace(
            after,
            variables={name: each for name, each in after.variables.items() if name not in unchanged},
            functions=as_shared(after.functions, shared.functions),
            aliases=as_shared(after.aliases, shared.aliases),
        )
        own = replace(
            own,
            functions={name: each for name, each in after.functions.items() if name in hidden},
            aliases={name: each for name, each in after.aliases.items() if name in hidden},
        )
        self.definitions = self.definitions._replace(state=own)
