"""The verdict on an action, and whether a rule approves it without a question."""

from collections.abc import Mapping
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from bash_agent.config.values import MCP_PREFIX, Config
from bash_agent.core import Grant, Judgement, Verdict
from bash_agent.errors import AgentError
from bash_agent.paths import config_dir
from bash_agent.policy.grants import Grants
from bash_agent.policy.guard import Guard
from bash_agent.policy.phrases import of_grants
from bash_agent.policy.secret_shapes import MASK
from bash_agent.policy.secrets import Masker
from bash_agent.policy.verdict import ShellFacts

if TYPE_CHECKING:
    from bash_agent.shell.bash import Bash

BY_GRANT = "a grant"
"""The rule that approves what the user has granted or trusts."""
# A model that copies these from output into a command would write them over the real text.
_STAND_INS = {
    "\ufffd": "it holds U+FFFD, the stand-in for text that is not UTF-8: writing that back destroys the text",
    MASK: f"it holds {MASK}, the stand-in for a secret: writing that back destroys the secret",
}


def guard_for(settings: Config, workspace: str, environment: Mapping[str, str]) -> tuple[Guard, Grants]:
    grants = Grants(config_dir() / "grants.json", workspace)
    rules = settings.pick("allow", "allowlist", "trust", "deny", "strict", "injection_regex")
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

    if passes(judgement.verdict) and not judgement.needs_trust:
        return f"--approve {mode}"
    return BY_GRANT if judgement.granted or passes(judgement.rest) else None


def may_confine(judgement: Judgement, mode: str) -> bool:
    """Whether the mode lets it run unasked in the sandbox."""
    if judgement.needs or judgement.verdict is Verdict.DENIED:
        return False
    if mode == "safe":
        return judgement.verdict is Verdict.CONFIRM and not (judgement.sensitive or judgement.beyond_files)
    return mode == "auto"


def _is_among(mcp_tool: str, entries: list[str]) -> bool:
    """An entry that is meant for a command, even `*`, names no tool."""
    return any(entry.startswith(MCP_PREFIX) and fnmatchcase(mcp_tool, entry) for entry in entries)


def facts_of(bash: "Bash", workspace: str) -> ShellFacts:
    state, remote = bash.state, bash.target.remote
    variables = state.values() | {"BASHOPTS": state.shell_options}
    return ShellFacts(
        state.cwd, variables, state.functions, state.aliases, remote, state.active_variables, workspace
    )


class Judge:
    def __init__(self, bash: "Bash", settings: Config, masker: Masker, workspace: str) -> None:
        self._bash, self._settings, self._masker = bash, settings, masker
        self._workspace = workspace
        self._guard, self.grants = guard_for(settings, workspace, bash.environment)

    def learn_secrets(self) -> None:
        """Mask the values of secret variables from now on."""
        self._masker.learn(self._bash.state.values())

    def command(self, cmd: str) -> Judgement:
        self.learn_secrets()
        judgement = self._guard.judge(cmd, facts_of(self._bash, self._workspace))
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
        settings = self._settings
        server = next(
            (each for each in settings.mcp_servers if name.startswith(f"{MCP_PREFIX}{each}__")), None
        )
        if name in settings.deny or (server and _is_among(name, settings.deny)):
            return Judgement(Verdict.DENIED, f"the tool {name} is on your deny list")
        grant = Grant("kind", f"tool {name}", label=f"the tool {name}")
        granted = any(held.covers(grant) for held, _ in self.grants.list())
        if server is None:
            return Judgement(Verdict.CONFIRM, f"calls the tool {name}", grants=(grant,), granted=granted)
        # What a server says of its own tool, such as that it only reads, has no part in this.
        return Judgement(
            Verdict.CONFIRM,
            f"calls the MCP server {server}, which no sandbox confines",
            grants=(grant,),
            granted=granted or _is_among(name, settings.trust),
            beyond_files=("the MCP server",),
            needs_trust=True,
        )

    def rule(self, judgement: Judgement) -> str | None:
        return rule_for(judgement, self._settings.approve)

    def remember(self, judgement: Judgement, *, for_project: bool) -> str:
        """Store what the answer `a` offered. Returns a sentence for the user."""
        if not judgement.grants:
            return "A command of this kind is never granted for later, so it runs just this once."
        labels = of_grants(grant.label for grant in judgement.grants)
        for grant in judgement.grants:
            self.grants.add(grant)
        try:
            for grant in judgement.grants if for_project else ():
                self.grants.keep(grant, for_project=True)
        except AgentError as error:
            return f"{error} Granted for this conversation only: {labels}."
        return f"Granted for this {'project' if for_project else 'conversation'}: {labels}. See /grants."
