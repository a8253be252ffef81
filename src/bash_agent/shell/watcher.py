"""Someone who watches a command as it runs, and may type into it."""

from collections.abc import Callable

from bash_agent.shell.process import Listening, Stream


class Watcher:
    """With this base class nobody watches: output is only captured, and stdin is empty."""

    keyboard: int | None = None
    """A terminal whose keys go to the command."""
    full_screen = False
    """Whether the command's stdout and stderr are its terminal too, as editors and pagers need."""

    def begin(self, listening: Callable[[], Listening] | None) -> int | None:
        """Called first. Returns where the command's keys are read from. `listening` needs a terminal."""
        return self.keyboard

    def tick(self) -> None:
        """Called at each poll while the command runs."""

    def lets_go(self) -> bool:
        """Whether the command is to go on as a background job."""
        return False

    def __enter__(self) -> "Watcher":
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def output(self, stream: Stream, data: bytes) -> None:
        """Raw and unmasked, as it arrives."""

    def as_text(self, output: str) -> str:
        """Captured output without what only a terminal would understand."""
        return output

    def silent(self) -> None:
        """The command has printed nothing for a while. Called at most once."""
