"""Putting a session on the screen."""

from collections.abc import Mapping
from typing import TextIO

from bash_agent.app.session import Session
from bash_agent.cancel import Cancel
from bash_agent.gate.question import Ask
from bash_agent.shell.interfaces import Watcher
from bash_agent.ui.asker import Asker
from bash_agent.ui.call_view import CallView
from bash_agent.ui.question import CallAsker
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.watchers import LiveOutput
from bash_agent.wording.text import counted


class Frontend:
    def __init__(self, file: TextIO, terminal: Terminal | None, cancel: Cancel) -> None:
        self.terminal, self.cancel, self.screen = terminal, cancel, Screen(file)
        self.asker = Asker(self.screen, terminal, cancel) if terminal else None

    def session(
        self,
        view: CallView,
        environment: Mapping[str, str],
        ask: Ask | None = None,
        output: type[LiveOutput] = LiveOutput,
        watcher: Watcher | None = None,
    ) -> Session:
        """With the settings of `view`. Commands are shown by `watcher`, or else by a new `output`."""
        if self.terminal and not ask:
            ask = CallAsker(view, self.terminal, self.cancel)
        return Session(
            view.settings,
            environment=environment,
            ask=ask,
            emit=view,
            watcher=watcher or output(self.screen, self.terminal, view.masker),
            masker=view.masker,
            cancel=self.cancel,
        )

    def go_on(self, steps: int) -> bool:
        """The offer at the step limit."""
        question = f"The model has taken {counted(steps, 'step')}. Go on for {steps:,} more?"
        return bool(self.asker and self.asker.confirm(question))

    def __enter__(self) -> "Frontend":
        return self

    def __exit__(self, *_: object) -> None:
        if self.terminal:
            self.terminal.restore()
        self.screen.settle()
