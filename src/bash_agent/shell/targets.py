"""Where commands run. Each target only says how to start a bash there."""

import contextlib
import os
import re
import selectors
import shlex
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from bash_agent.errors import AgentError, Interrupted, UsageError
from bash_agent.programs import find_program
from bash_agent.shell import stdio
from bash_agent.shell.scripts import BOOTSTRAP, LOGIN_MARK, block, login

_BASH = ["bash", "--norc", "-c", BOOTSTRAP]
# A name never starts with a dash, which the client would read as an option.
_SSH = re.compile(r"ssh://(?P<user>\w[^@/\s]*@)?(?P<host>\w[\w.-]*|\[[\w:.%]+\])(?::(?P<port>\d{1,5}))?/?")
_CONTAINER = re.compile(r"(?P<client>docker|podman)://(?P<container>\w[\w.-]*)")
# A socket's path holds 103 bytes on macOS, and ssh adds 17 to it for a moment.
_MOST_SOCKET_BYTES = 86
_LOGINS = {"-l -i": 10, "-l": 5}
"""Options, and the seconds allowed. Installers add to the PATH in files that only an interactive shell
reads, but a menu or tmux may never let that shell get to a command."""
_MOST_LOGIN_BYTES = 2**21


class TargetError(AgentError):
    """No bash could be started, so nothing ran."""


def _find(program: str) -> str:
    if path := find_program(program):
        return path
    raise TargetError(f"{program} is not installed, or not on PATH.")


class Target:
    """This machine."""

    name = "local"
    remote = False
    prelude = b""
    """To send to a new bash before anything else."""
    warning = ""
    """For the user, after `connect`."""

    def __init__(self) -> None:
        self._on_close = contextlib.ExitStack()

    def argv(self) -> list[str]:
        return [_find("bash"), *_BASH[1:]]

    def argv_on_terminal(self, command: list[str]) -> list[str]:
        """Runs `command` on a terminal of the target's, joined to the one that this is started on."""
        return command

    def connect(self, scratch: Path, env: Mapping[str, str], attended: bool) -> None:
        """Called before every command."""

    def when_closed(self, end: Callable[[], object]) -> None:
        """Register the cleanup of something that uses the connection. The last one runs first."""
        self._on_close.callback(end)

    def close(self) -> None:
        self._on_close.close()


class Container(Target):
    remote = True

    def __init__(self, client: str, container: str) -> None:
        super().__init__()
        self.name = f"{client}://{container}"
        self._client, self._container = client, container

    def argv(self) -> list[str]:
        return [_find(self._client), "exec", "-i", self._container, *_BASH]

    def argv_on_terminal(self, command: list[str]) -> list[str]:
        # The usual keys for detaching begin with Ctrl-P, which programs need.
        return [_find(self._client), "exec", "-it", "--detach-keys=ctrl-^,ctrl-]", self._container, *command]


class Ssh(Target):
    remote = True

    def __init__(self, name: str, destination: str, port: str | None) -> None:
        super().__init__()
        self.name = name
        self._address = [*(["-p", port] if port else []), "--", destination]
        self._socket: Path | None = None

    def _ssh(self, *options: str) -> list[str]:
        fixed = ["RemoteCommand=none", "ConnectTimeout=10", *options]
        socket = str(self._socket).replace("%", "%%")
        return [_find("ssh"), "-T", "-S", socket, *(f"-o{option}" for option in fixed)]

    def argv(self) -> list[str]:
        return [*self._ssh("ControlMaster=no", "BatchMode=yes"), *self._address, f"exec {shlex.join(_BASH)}"]

    def argv_on_terminal(self, command: list[str]) -> list[str]:
        client = self._ssh("ControlMaster=no", "BatchMode=yes", "EscapeChar=none")
        return [*client, "-tt", *self._address, f"exec {shlex.join(command)}"]

    def connect(self, scratch: Path, env: Mapping[str, str], attended: bool) -> None:
        """Open the shared connection on the user's own terminal, where ssh may ask for a password."""
        if self._socket and self._socket.exists():
            return
        self._socket = self._socket or self._place_socket(scratch)
        options = [
            "ControlMaster=yes",
            "ControlPersist=600",
            "ServerAliveInterval=5",
            "ServerAliveCountMax=3",
        ]
        argv = [*self._ssh(*options, *([] if attended else ["BatchMode=yes"])), *self._address, "true"]
        with stdio.borrow_terminal():
            opened = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env=env)
        if opened.returncode == -signal.SIGINT:
            raise Interrupted
        if opened.returncode:
            raise unreachable(self, opened.stderr.decode(errors="replace"))
        if not (self.prelude or self.warning):
            self._learn_login(env)

    def _learn_login(self, env: Mapping[str, str]) -> None:
        """For a command, sshd reads no profile. So one login runs apart, and each bash gets what it set."""
        for options, seconds in _LOGINS.items():
            if len(parts := self._log_in(options, seconds, env).split(LOGIN_MARK)) > 3 and parts[2]:
                before = {*parts[1].split(b"\n")}
                lines = [line for line in parts[2].split(b"\n") if line not in before and line.isascii()]
                self.prelude = block(b"\n".join([b"{ :", *lines, b"} 2>/dev/null", BOOTSTRAP.encode()]))
                return
        self.warning = (
            f"The login profile on {self.name} fails or hangs, so commands lack its PATH and variables."
        )

    def _log_in(self, options: str, seconds: float, env: Mapping[str, str]) -> bytes:
        """It does not wait for the end of the output, which a program that the profile starts may hold."""
        pipe, said, deadline = subprocess.PIPE, b"", time.monotonic() + seconds
        ssh = subprocess.Popen(self.argv(), 0, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL, env=env)
        with ssh, selectors.DefaultSelector() as output, contextlib.ExitStack() as ending:
            assert ssh.stdin and ssh.stdout
            ending.callback(ssh.kill)
            output.register(ssh.stdout, selectors.EVENT_READ)
            with contextlib.suppress(BrokenPipeError):
                ssh.stdin.write(login(options))
            while said.count(LOGIN_MARK) < 3 and len(said) < _MOST_LOGIN_BYTES:
                if not (output.select(deadline - time.monotonic()) and (data := ssh.stdout.read(2**16))):
                    break
                said += data
        return said

    def _place_socket(self, folder: Path) -> Path:
        if len(os.fsencode(folder / "ssh")) > _MOST_SOCKET_BYTES:
            folder = Path(tempfile.mkdtemp(prefix="bash-agent-", dir="/tmp"))
            self.when_closed(lambda: shutil.rmtree(folder, ignore_errors=True))
        self.when_closed(self._disconnect)
        return folder / "ssh"

    def _disconnect(self) -> None:
        if self._socket and self._socket.exists():
            subprocess.run(
                [*self._ssh(), "-Oexit", *self._address], stdin=subprocess.DEVNULL, capture_output=True
            )
            self._socket.unlink(missing_ok=True)
        self._socket = None


def unreachable(target: Target, stderr: str) -> TargetError:
    cause = " ".join(stderr.strip().splitlines()[-2:]) or "it ended at once"
    return TargetError(f"Could not start bash on {target.name}: {cause}")


def parse_target(name: str) -> Target:
    if name == "local":
        return Target()
    if ssh := _SSH.fullmatch(name):
        return Ssh(name, (ssh["user"] or "") + ssh["host"].strip("[]"), ssh["port"])
    if container := _CONTAINER.fullmatch(name):
        return Container(**container.groupdict())
    raise UsageError(
        f"{name!r} is no target. Use local, ssh://[user@]host[:port], docker://NAME or podman://NAME."
    )
