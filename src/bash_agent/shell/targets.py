"""Where commands run. Each target only says how to start a bash there."""

import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

from bash_agent.errors import AgentError, UsageError
from bash_agent.shell.scripts import BOOTSTRAP

_BASH = ["bash", "--norc", "-c", BOOTSTRAP]
# A name never starts with a dash, which the client would read as an option.
_SSH = re.compile(r"ssh://(?P<user>\w[^@/\s]*@)?(?P<host>\w[\w.-]*|\[[\w:.%]+\])(?::(?P<port>\d{1,5}))?/?")
_CONTAINER = re.compile(r"(?P<client>docker|podman)://(?P<container>\w[\w.-]*)")


class TargetError(AgentError):
    """No bash could be started, so nothing ran."""


def _find(program: str) -> str:
    if path := shutil.which(program):
        return path
    raise TargetError(f"{program} is not installed, or not on PATH.")


class Target:
    """This machine."""

    name = "local"
    remote = False

    def argv(self) -> list[str]:
        return [_find("bash"), *_BASH[1:]]

    def connect(self, scratch: Path, env: Mapping[str, str], attended: bool) -> None:
        """Called before every command."""

    def close(self) -> None:
        pass


class Container(Target):
    remote = True

    def __init__(self, client: str, container: str) -> None:
        self.name = f"{client}://{container}"
        self._client, self._container = client, container

    def argv(self) -> list[str]:
        return [_find(self._client), "exec", "-i", self._container, *_BASH]


class Ssh(Target):
    remote = True

    def __init__(self, name: str, destination: str, port: str | None) -> None:
        self.name = name
        self._address = [*(["-p", port] if port else []), "--", destination]
        self._socket: Path | None = None

    def _ssh(self, *options: str) -> list[str]:
        fixed = [f"ControlPath={self._socket}", "RemoteCommand=none", "ConnectTimeout=10", *options]
        return [_find("ssh"), "-T", *(f"-o{option}" for option in fixed)]

    def argv(self) -> list[str]:
        return [*self._ssh("ControlMaster=no", "BatchMode=yes"), *self._address, f"exec {shlex.join(_BASH)}"]

    def connect(self, scratch: Path, env: Mapping[str, str], attended: bool) -> None:
        """Open the shared connection on the user's own terminal, where ssh may ask for a password."""
        self._socket = scratch / "ssh"
        if self._socket.exists():
            return
        options = [
            "ControlMaster=yes",
            "ControlPersist=600",
            "ServerAliveInterval=5",
            "ServerAliveCountMax=3",
        ]
        argv = [*self._ssh(*options, *([] if attended else ["BatchMode=yes"])), *self._address, "true"]
        opened = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, env=env)
        if opened.returncode:
            raise unreachable(self, opened.stderr.decode(errors="replace"))

    def close(self) -> None:
        if self._socket and self._socket.exists():
            subprocess.run(
                [*self._ssh(), "-Oexit", *self._address], stdin=subprocess.DEVNULL, capture_output=True
            )
            self._socket.unlink(missing_ok=True)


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
