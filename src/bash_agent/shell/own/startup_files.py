"""Finding out what the user's startup files define, by starting their shell as a terminal would."""

import contextlib
import os
import shlex
import threading
import time
from dataclasses import replace

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.errors import AgentError, Interrupted
from bash_agent.shell.bash import Bash
from bash_agent.shell.own import describer
from bash_agent.shell.state import ShellState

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
