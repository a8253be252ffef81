"""The wall that puts a command into the sandbox."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

from bash_agent.core import Need
from bash_agent.sandbox.spec import SandboxSpec
from bash_agent.shell.wall import Wall

if TYPE_CHECKING:
    from bash_agent.sandbox.sandbox import Sandbox


@dataclass(frozen=True)
class Confined(Wall):
    """The wall that puts one run of one command into the sandbox."""

    sandbox: "Sandbox"
    number: int
    spec: SandboxSpec
    cmd: str
    watch: str = ""
    """The folder for its undo monitor, if its changes are saved."""
    is_sandbox = True

    def variables(self, cmd: str) -> Mapping[str, str]:
        return self.sandbox.variables(self)

    def prefix(self, cwd: str) -> Sequence[str]:
        return self.sandbox.launch(self, cwd)

    def on_disk(self, path: str) -> str:
        return self.sandbox.tmp.on_disk(path)

    @cached_property
    def refused(self) -> dict[Need, bool]:
        """Once it has run: what it was refused, each with whether the process that asked then failed."""
        return self.sandbox.log.take_refused(self.number, self.sandbox.ports.refresh().values())
