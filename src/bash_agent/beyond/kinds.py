"""All the kinds, and the rehearsal in which they stand in."""

from collections.abc import Mapping
from pathlib import Path

from bash_agent.beyond.apt import Apt
from bash_agent.beyond.postgres.kind import Postgres
from bash_agent.beyond.pushes.kind import Pushes
from bash_agent.cancel import Cancel
from bash_agent.core import Judgement, SandboxSpec
from bash_agent.sandbox.preview import Previewer, Staged
from bash_agent.shell.state import ShellState

KINDS = (Pushes, Postgres, Apt)


class Kinds:
    def __init__(self, environment: Mapping[str, str], workspace: str) -> None:
        self._environment, self._workspace = environment, workspace
        self.by_name = {each.name: each(environment, workspace) for each in KINDS}

    def named_in(self, judgement: Judgement) -> list[str]:
        return [name for name, kind in self.by_name.items() if kind.is_named(judgement)]

    def rehearse(
        self, cmd: str, state: ShellState, seconds: float, cancel: Cancel, secrets: SandboxSpec | None = None
    ) -> Staged:
        stand_ins = [kind.stand_in(state.cwd) for kind in self.by_name.values()]
        return Previewer(Path(self._workspace), seconds=seconds).stage(cmd, state, stand_ins, cancel, secrets)

    def rehearse_anew(self, cmd: str, cwd: str, seconds: float, cancel: Cancel) -> None:
        """An earlier command, in a shell as the user would start one now."""
        variables = {name: value for name, value in self._environment.items() if name.isidentifier()}
        self.rehearse(cmd, ShellState(cwd).exporting(variables), seconds, cancel)
