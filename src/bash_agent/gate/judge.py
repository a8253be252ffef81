"""The verdict on an action, and the grants that bear on it."""

from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatchcase

from bash_agent.config.values import MCP_PREFIX
from bash_agent.core import Grant, Judgement, Queued, Request, Verdict
from bash_agent.errors import AgentError
from bash_agent.gate.decide import warnings_about
from bash_agent.gate.interface import GateContext
from bash_agent.policy.grants import describe_grants, is_reading_grant
from bash_agent.policy.guard import guard_for
from bash_agent.policy.scope import ShellFacts
from bash_agent.shell.bash import Bash


def _is_among(mcp_tool: str, entries: list[str]) -> bool:
    """An entry that is meant for a command, even `*`, names no tool."""
    return any(entry.startswith(MCP_PREFIX) and fnmatchcase(mcp_tool, entry) for entry in entries)


def facts_of(bash: Bash, workspace: str) -> ShellFacts:
    state, remote = bash.state, bash.target.remote
    variables = state.values() | {"BASHOPTS": state.shell_options}
    return ShellFacts(
        state.cwd, variables, state.functions, state.aliases, remote, state.active_variables, workspace
    )


class Judge:
    def __init__(self, context: GateContext) -> None:
        self._context, self._settings, self._masker = context, context.settings, context.masker
        bash = context.bash
        # On a target, the user's own choice is what their login there has set.
        own = bash.state.values() if bash.target.remote else bash.environment
        self._guard, self.grants = guard_for(context.settings, context.workspace, own)

    def request(self, request: Request) -> Judgement:
        if request.action.touches_nothing:
            return Judgement(Verdict.READ_ONLY, "only computes")
        judgement = self.tool(request.action.tool) if request.cmd is None else self.command(request.cmd)
        return replace(judgement, needs=(*judgement.needs, *request.tried.refused))

    def following(self, calls: Iterable[Queued]) -> list[tuple[Queued, Judgement]]:
        """The later calls that one yes could cover: up to the first that needs a look of its own."""
        found = []
        for each in calls:
            if each.action.cmd is None:
                break
            judgement = self.command(each.action.cmd)
            if judgement.verdict is Verdict.DENIED or warnings_about(each.action.cmd, judgement):
                break
            found.append((replace(each, verdict=judgement.verdict.value, reason=judgement.reason), judgement))
        return found

    def command(self, cmd: str) -> Judgement:
        self._context.learn_secrets()
        judgement = self._guard.judge(cmd, facts_of(self._context.bash, self._context.workspace))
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
            return tuple(grant for grant in grants if not is_reading_grant(grant))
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
        granted = self.grants.covers(grant)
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

    def remember(self, grants: tuple[Grant, ...], *, for_project: bool) -> str:
        """Store what the answer `a` offered. Returns a sentence for the user."""
        if not grants:
            return "A command of this kind is never granted for later, so it runs just this once."
        labels = describe_grants(grants)
        for grant in grants:
            self.grants.add(grant)
        try:
            for grant in grants if for_project else ():
                self.grants.keep(grant, for_project=True)
        except AgentError as error:
            return f"{error} Granted for this conversation only: {labels}."
        return f"Granted for this {'project' if for_project else 'conversation'}: {labels}. See /grants."
