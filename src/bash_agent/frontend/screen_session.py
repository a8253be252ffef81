"""Putting a session on the screen."""

from collections.abc import Mapping
from typing import TextIO

from bash_agent.app.session import Session
from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.gate.masking import masker_for
from bash_agent.gate.question import Ask
from bash_agent.shell.watcher import Watcher
from bash_agent.ui.question import Asker
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.watchers import LiveOutput


class Frontend:
    def __init__(
        self, file: TextIO, terminal: Terminal | None, cancel: Cancel, answers: TextIO | None = None
    ) -> None:
        self.terminal, self.cancel = terminal, cancel
        self.screen = Screen(file, answers=answers)
        self.asker = Asker(self.screen, terminal, cancel) if terminal else None

    def session(
        self,
        settings: Config,
        environment: Mapping[str, str],
        ask: Ask | None = None,
        output: type[LiveOutput] = LiveOutput,
        watcher: Watcher | None = None,
    ) -> Session:
        """Commands are shown by `watcher`, or else by a new `output`."""
        screen, masker = self.screen, masker_for(settings)
        screen.show_reasoning, screen.verbose = settings.show_reasoning, settings.verbose
        screen.mask = masker.mask
        session = Session(
            settings,
            environment=environment,
            ask=ask or self.asker,
            emit=screen,
            watcher=watcher or output(screen, self.terminal, masker),
            masker=masker,
            cancel=self.cancel,
        )
        screen.workspace, screen.target = session.workspace_on_target, settings.target
        return session

    def __enter__(self) -> "Frontend":
        return self

    def __exit__(self, *_: object) -> None:
        if self.terminal:
            self.terminal.restore()
        self.screen.settle()
