"""The verdict on an action, and whether a rule approves it without a question."""

import os
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from bash_agent.config.settings import Settings
from bash_agent.errors import AgentError
from bash_agent.paths import config_dir
from bash_agent.policy.grants import Grant, Grants
from bash_agent.policy.guard import Guard
from bash_agent.policy.secrets import MASK, Masker
from bash_agent.policy.verdict import Judgement, ShellFacts, Verdict

if TYPE_CHECKING:
    from bash_agent.shell.bash import Bash

# A model that copies these from output into a command would write them over the real text.
_STAND_INS = {
    "\ufffd": "it holds U+FFFD, the stand-in for text that is not UTF-8: writing that back destroys the text",
    MASK: f"it holds {MASK}, the stand-in for a secret: writing that back destroys the secret",
}


def guard_for(
    settings: Settings, workspace: str = "", environment: Mapping[str, str] = os.environ
) -> tuple[Guard, Grants]:
    grants = Grants(config_dir() / "grants.json", workspace)
    rules = settings.model_dump(include={"allow", "allowlist", "trust", "deny", "strict", "injection_regex"})
    return Guard(**rules, grants=grants, environment=environment), grants


def warnings_about(text: str, judgement: Judgement) -> list[str]:
    """Reasons to ask whatever the mode."""
    if judgement.verdict is Verdict.READ_ONLY:
        return []
    return [warning for stand_in, warning in _STAND_INS.items() if stand_in in text]


def rule_for(judgement: Judgement, mode: str) -> str | None:
    """What approves a command on the verdict alone, if anything does."""

    def passes(verdict: Verdict | None) -> bool:
        return (verdict is Verdict.READ_ONLY and mode != "ask") or (
            verdict is Verdict.CONFIRM and mode == "all"
        )

    if passes(judgement.verdict):
        return f"--approve {mode}"
    return "a grant" if judgement.granted or passes(judgement.rest) else None


def may_confine(judgement: Judgement, mode: str) -> bool:
    """Whether the mode lets it run unasked in the sandbox."""
    if judgement.needs or judgement.verdict is Verdict.DENIED:
        return False
    if mode == "safe":
        return judgement.verdict is Verdict.CONFIRM and not (judgement.sensitive or judgement.beyond_files)
    return mode == "auto"


class Judge:
    def __init__(
        self,
        bash: "Bash",
        settings: Settings,
        masker: Masker,
        *,
        workspace: str = "",
        environment: Mapping[str, str] = os.environ,
    ) -> None:
        self._bash, self._settings, self._masker = bash, settings, masker
        self._workspace = workspace or os.path.realpath(bash.first_folder)
        self._guard, self.grants = guard_for(settings, self._workspace, environment)

    def learn_secrets(self) -> dict[str, str]:
        """Mask the values of secret variables from now on. Returns all the variables."""
        variables = {name: variable.value for name, variable in self._bash.state.variables.items()}
        self._masker.learn(variables)
        return variables

    def command(self, cmd: str) -> Judgement:
        state, variables = self._bash.state, self.learn_secrets()
        variables["BASHOPTS"] = state.shell_options
        remote = self._bash.target.remote
        facts = ShellFacts(
            state.cwd,
            variables,
            state.functions,
            state.aliases,
            remote,
            state.active_variables,
            self._workspace,
        )
        judgement = self._guard.judge(cmd, facts)
        mask = self._masker.mask
        # These may quote what a variable holds.
        return replace(
            judgement,
            reason=mask(judgement.reason),
            altered=tuple(map(mask, judgement.altered)),
            grants=self._worth_offering(judgement.grants),
        )

    def _worth_offering(self, grants: tuple[Grant, ...]) -> tuple[Grant, ...]:
        if any(self._masker.mask(grant.label) != grant.label for grant in grants):
            return ()  # A grant is stored as plain text.
        if self._settings.approve != "ask" and any(grant.sort == "words" for grant in grants):
            return tuple(grant for grant in grants if not grant.subject.startswith("read "))
        return grants

    def tool(self, name: str) -> Judgement:
        """A tool that is not a command, of which nothing is known but its name."""
        if name in self._settings.deny:
            return Judgement(Verdict.DENIED, f"the tool {name} is on your deny list")
        grant = Grant("kind", f"tool {name}", label=f"the tool {name}")
        granted = any(held.covers(grant) for held, _ in self.grants.list())
        return Judgement(Verdict.CONFIRM, f"calls the tool {name}", grants=(grant,), granted=granted)

    def rule(self, judgement: Judgement) -> str | None:
        return rule_for(judgement, self._settings.approve)

    def remember(self, judgement: Judgement, *, for_project: bool) -> str:
        """Store what the answer `a` offered. Returns a sentence for the user."""
        if not judgement.grants:
            return "A command of this kind is never granted for later, so it runs just this once."
        labels = "; ".join(grant.label for grant in judgement.grants)
        for grant in judgement.grants:
            self.grants.add(grant)
        try:
            for grant in judgement.grants if for_project else ():
                self.grants.keep(grant, for_project=True)
        except AgentError as error:
            return f"{error} Granted for this conversation only: {labels}."
        return f"Granted for this {'project' if for_project else 'conversation'}: {labels}. See /grants."
