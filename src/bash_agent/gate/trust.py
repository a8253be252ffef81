"""Trust is in a command as the user knew it. It lifts no sandbox for what may have been rewritten since."""

import os
from collections.abc import Iterator

from bash_agent.changes import places
from bash_agent.core import Caveat, Judgement
from bash_agent.gate.confinement import Confinement
from bash_agent.gate.decide import CONFINING_MODES, rule_for
from bash_agent.gate.interface import GateContext
from bash_agent.gate.saving import Saving
from bash_agent.policy.allowlist import DEFAULT_ALLOWLIST, names
from bash_agent.sandbox.repositories import Steering
from bash_agent.shell import unvouched

_RUNS_NO_PROJECT_CODE = DEFAULT_ALLOWLIST | names("curl wget ssh scp rsync gh ping dig kill pkill systemctl")


class Trust:
    def __init__(self, context: GateContext, confinement: Confinement, saving: Saving) -> None:
        self._bash, self._settings = context.bash, context.settings
        self._confinement, self._saving = confinement, saving
        self._agreed: dict[str, tuple[int, list[str]]] = {}
        """For a command, how things stood when the user last let it run outside."""

    def doubts(self, cmd: str | None, judgement: Judgement) -> Iterator[Caveat]:
        """Why a trusted command needs a yes to run outside the sandbox."""
        if cmd is None or not self._lifts_the_sandbox(judgement):
            return
        step, inherited = self._agreed.get(cmd, (0, []))
        if not {*unvouched.affecting(cmd, self._bash.state)} <= {*inherited}:
            yield Caveat("asks.shell_changed")
        if not self._may_run_project_code(judgement):
            return
        if self._saving.store.last_unasked_change(cmd) > step:
            yield Caveat("asks.rewritten")
        elif (sandbox := self._confinement.sandbox) and sandbox.holder.members() and cmd not in self._agreed:
            yield Caveat("asks.job")

    def _lifts_the_sandbox(self, judgement: Judgement) -> bool:
        mode = self._settings.approve
        is_trusted = rule_for(judgement, mode) == "grant" and not judgement.only_reads
        confines = mode in CONFINING_MODES or (mode != "all" and self._confinement.sandbox is not None)
        return is_trusted and confines and not self._settings.sandbox

    def agree(self, cmd: str) -> None:
        inherited = unvouched.affecting(cmd, self._bash.state)
        self._agreed[cmd] = self._saving.store.last_unasked_change(cmd), inherited

    def _may_run_project_code(self, judgement: Judgement) -> bool:
        if judgement.altered or not _RUNS_NO_PROJECT_CODE.issuperset(judgement.programs):
            return True
        folders = (self._bash.cwd, *places.ancestors(self._bash.cwd)) if "git" in judgement.programs else ()
        repository = next(filter(os.path.exists, (f"{folder}/.git" for folder in folders)), None)
        # A hook is guarded, but what it starts, such as the tests, is not.
        hooks = filter(os.path.isdir, Steering([repository], []).hook_folders) if repository else ()
        return any(not name.endswith(".sample") for folder in hooks for name in os.listdir(folder))
