"""The interface through which `Bash` runs a local command in a sandbox."""

from collections.abc import Callable, Mapping, Sequence
from subprocess import Popen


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
