"""Asking the user for a line, or for a yes."""

import contextlib
from collections.abc import Mapping

from rich.text import Text

from bash_agent.cancel import Cancel
from bash_agent.errors import Steered
from bash_agent.ui.pager import paging
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Resumed, Terminal
from bash_agent.ui.text import harmless, one_line

YES = ("y", "yes")


class Asker:
    def __init__(self, screen: Screen, terminal: Terminal, cancel: Cancel) -> None:
        self._screen, self._terminal, self.cancel = screen, terminal, cancel

    def line(self, prompt: str, *, secret: bool = False, hint: str = "") -> str:
        while True:
            with contextlib.suppress(Resumed):
                return self._read(prompt, secret=secret, hint=hint)

    def _read(self, prompt: str, *, secret: bool = False, gives_way: bool = False, hint: str = "") -> str:
        """Whatever was typed before `prompt` appeared is no answer to it.

        With `gives_way`, words that were entered for the model raise `Steered`.
        """
        self._screen.settle()
        typed, listener = None, self._terminal.listener
        if listener:
            listener.wait_for_a_pause()
        resumptions = self.cancel.resumptions
        with self._terminal.mode("quiet" if secret else "line"):
            if gives_way and listener and listener.words():
                raise Steered
            self._terminal.discard_typed_ahead()
            lead = f"({hint}) " if hint and len(hint + prompt) + 6 < self._screen.console.width else ""
            self._screen.print(Text.assemble((lead, "dim"), (harmless(prompt), "bold")), end=" ")
            try:
                typed = self._terminal.read_line(self.cancel, resumptions)
            finally:
                if secret or typed is None:
                    self._screen.print("")
        return typed or ""

    def list_keys(self, keys: Mapping[str, str]) -> None:
        for key, meaning in keys.items():
            self._screen.print(Text.assemble((f"  {key:<4}", "bold"), one_line(meaning)))

    def paging(self, environment: Mapping[str, str]) -> contextlib.AbstractContextManager[None]:
        return paging(self._screen, self._terminal, environment)

    def confirm(self, prompt: str) -> bool:
        return self.line(f"{prompt} [y/N]").lower() in YES
