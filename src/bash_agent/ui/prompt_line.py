"""The REPL's prompt, and the plainest way to read at it."""

import select
from collections.abc import Callable

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.errors import Interrupted
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.text import clipped, harmless, one_line, short_path


class SteppedAside(Exception):
    """The prompt has made way, as `pause_when` asked. What was typed so far comes back with the next one."""


class PromptLine:
    """For a dumb terminal, which edits the line itself. `LineEditor` is for all others."""

    def __init__(self, terminal: Terminal, cancel: Cancel, cwd: str) -> None:
        self.cwd = cwd
        self.status: Callable[[str], str] = lambda folder: folder
        """Puts the folder into the line above the prompt."""
        self.on_clear: Callable[[], None] = lambda: None
        """Called on Ctrl-L."""
        self._terminal, self._cancel = terminal, cancel

    def _status_line(self) -> str:
        width = self._terminal.width
        folder, room = short_path(self.cwd), max(width - 1 - len(self.status("")), 12)
        return clipped(
            one_line(self.status(folder if len(folder) <= room else "..." + folder[3 - room :])), width - 1
        )

    def _prompt(self) -> str:
        return clipped(short_path(self.cwd).rpartition("/")[2] or "/", self._terminal.width // 3) + "> "

    def offer(self, text: str) -> None:
        """Leave `text` in the next prompt. A dumb terminal can only show it."""
        print(harmless(text), flush=True)

    def take_draft(self) -> str:
        """What the next prompt would start with."""
        return ""

    def remember(self, line: str) -> None:
        """For Up and Ctrl-R, a line that was entered elsewhere."""

    def echo(self, line: str) -> None:
        """Show a line as if it had been typed here."""
        self.remember(line)
        print(self._prompt() + harmless(line), flush=True)

    def read(self, pause_when: Callable[[], bool]) -> str:
        """Raises `EOFError` on Ctrl-D, `KeyboardInterrupt` on Ctrl-C, and `SteppedAside`."""
        print(f"{self._status_line()}\n{self._prompt()}", end="", flush=True)
        lines: list[str] = []
        try:
            # Lines that arrive together were pasted.
            while (ready := select.select([self._terminal.descriptor], [], [], POLL_SECONDS)[0]) or not lines:
                self._cancel.check()
                if ready and (line := self._terminal.read_line(self._cancel)) is not None:
                    lines.append(line)
                elif ready:
                    raise EOFError
                elif pause_when():
                    raise SteppedAside
        except Interrupted:
            self._cancel.reset()
            raise KeyboardInterrupt from None
        finally:
            print(end="" if lines else "\n")
        return "\n".join(lines)
