"""What a caller can give to `Bash.run`: a `Wall` that confines the command, and a `Watcher` of its output."""

from collections.abc import Callable, Mapping, Sequence
from subprocess import Popen
from typing import Literal, NamedTuple


class Wall:
    """A way to confine a command. This base class confines nothing."""

    is_sandbox = False
    """The shell state that the command reports is then untrusted, and is vetted."""

    def prefix(self, cwd: str) -> Sequence[str]:
        """A program and arguments that start the command's bash, such as `bwrap ... --`.

        It must keep the process group, the controlling terminal and inherited descriptors.
        """
        return ()

    def variables(self, cmd: str) -> Mapping[str, str]:
        """Variables exported for this command only. It is called before `prefix`."""
        return {}

    def on_disk(self, path: str) -> str:
        """The real location of a path as the command sees it, such as one in a private /tmp."""
        return path

    def spawn(self, start: Callable[[], Popen[bytes]], tty: str | None) -> Popen[bytes]:
        """Call `start`, under whatever limits a child inherits. `tty` names a terminal it opens."""
        return start()


Stream = Literal["stdout", "stderr", "tty"]


class Listening(NamedTuple):
    """The signs, on its terminal, that a command is waiting for keys."""

    hides_typing: bool = False
    takes_every_key: bool = False
    is_reading: bool = False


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

    def wants_background(self) -> bool:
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
