"""Someone who watches a command as it runs, and may type into it."""

from bash_agent.shell.process import Stream


class Watcher:
    """With this base class nobody watches: output is only captured, and stdin is empty."""

    keyboard: int | None = None
    """A terminal whose keys go to the command."""
    full_screen = False
    """Whether the command's stdout and stderr are its terminal too, as editors and pagers need."""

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
        """The command has said nothing for a while. Called at most once."""
