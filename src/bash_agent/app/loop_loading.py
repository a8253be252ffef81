"""Importing a loop, which for LangChain takes seconds, while something else is waited for."""

import contextlib
import functools
import importlib
import threading
from collections.abc import Callable

from bash_agent import startup
from bash_agent.cancel import POLL_SECONDS
from bash_agent.events import Message
from bash_agent.loops.steps import Loop, Steps


def _import_loop(name: str) -> Callable[[Steps], Loop]:
    make: Callable[[Steps], Loop] = importlib.import_module(f"bash_agent.loops.{name}").loop
    return make


@functools.cache
def load_behind(name: str) -> threading.Event:
    """Starts the import, once. The event is set when it has ended, well or badly."""
    ended = threading.Event()

    def load() -> None:
        with contextlib.suppress(Exception):
            _import_loop(name)
        startup.imports_done()
        ended.set()

    threading.Thread(target=load, daemon=True).start()
    return ended


class LoopBehind:
    """A loop that is imported and built on a thread."""

    def __init__(self, name: str, steps: Steps) -> None:
        self._name, self._steps = name, steps
        self._loop: Loop | None = None
        self._builder = threading.Thread(target=self._build, daemon=True)

    @property
    def is_ready(self) -> bool:
        return self._loop is not None

    def start(self) -> None:
        if self._builder.ident is None:
            self._builder.start()

    def _build(self) -> None:
        load_behind(self._name).wait()
        with contextlib.suppress(Exception):
            self._loop = _import_loop(self._name)(self._steps)

    def run(self, messages: list[Message]) -> None:
        self.start()
        while self._builder.is_alive():
            self._steps.cancel.check()
            self._builder.join(POLL_SECONDS)
        # What failed on those threads fails again here, where it can be reported.
        self._loop = self._loop or _import_loop(self._name)(self._steps)
        self._loop.run(messages)
