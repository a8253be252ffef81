"""Trust is in a command as the user knew it. It lifts no sandbox for what may have been rewritten since."""

import os
from collections.abc import Iterator

from bash_agent.changes import places
from bash_agent.core import Judgement
from bash_agent.gate.confinement import Confinement
from bash_agent.gate.saving import Saving
from bash_agent.policy.allowlist import DEFAULT_ALLOWLIST, names
from bash_agent.sandbox import guards
from bash_agent.shell import unvouched
from bash_agent.shell.bash import Bash

_RUNS_NO_PROJECT_CODE = DEFAULT_ALLOWLIST | names("curl wget ssh scp rsync gh ping dig kill pkill systemctl")
_MOST_NAMED = 6


class Trust:
    def __init__(self, bash: Bash, confinement: Confinement, saving: Saving) -> None:
        self._bash, self._confinement, self._saving = bash, confinement, saving
        self._agreed: dict[str, tuple[int, list[str]]] = {}
        """For a command, how things stood when the user last let it run outside."""

    def inherited(self, cmd: str) -> list[str]:
        """For the question about any command that runs outside the sandbox."""
        found = unvouched.bearing_on(cmd, self._bash.state)
        more = f" and {len(found) - _MOST_NAMED} more" * (len(found) > _MOST_NAMED)
        return [f"it inherits what sandboxed commands set: {', '.join(found[:_MOST_NAMED])}{more}"] * bool(
            found
        )

    def doubts(self, cmd: str, judgement: Judgement) -> Iterator[str]:
        """Why a trusted command needs a yes to run outside the sandbox."""
        step, inherited = self._agreed.get(cmd, (0, []))
        if not {*unvouched.bearing_on(cmd, self._bash.state)} <= {*inherited}:
            yield "it is trusted, but sandboxed commands have changed the shell"
        if not self._may_run_project_code(judgement):
            return
        if self._saving.store.last_unasked_change(cmd) > step:
            yield "it is trusted, but an unasked command may have rewritten what it runs"
        elif (sandbox := self._confinement.sandbox) and sandbox.keeper.others() and cmd not in self._agreed:
            yield "it is trusted, but a sandboxed job could rewrite what it runs"

    def agree(self, cmd: str) -> None:
        inherited = unvouched.bearing_on(cmd, self._bash.state)
        self._agreed[cmd] = self._saving.store.last_unasked_change(cmd), inherited

    def _may_run_project_code(self, judgement: Judgement) -> bool:
        if judgement.altered or not _RUNS_NO_PROJECT_CODE.issuperset(judgement.programs):
            return True
        folders = (self._bash.cwd, *places.ancestors(self._bash.cwd)) if "git" in judgement.programs else ()
        repository = next(filter(os.path.isdir, (f"{folder}/.git" for folder in folders)), None)
        # A hook is guarded, but what it starts, such as the tests, is not.
        hooks = filter(os.path.isdir, guards.git_settings(repository)) if repository else ()
        return any(not name.endswith(".sample") for folder in hooks for name in os.listdir(folder))
