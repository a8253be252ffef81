"""The tools on the wire, and how a question reaches the person under each version of the protocol."""

import json
import os
from collections.abc import Callable, Mapping
from functools import partial
from typing import Annotated, Any, cast

from mcp import MCPError, types
from mcp.server.mcpserver import Context, MCPServer
from mcp.server.request_state import RequestStateSecurity
from pydantic import Field

from bash_agent.config.values import Config
from bash_agent.errors import INTERRUPTED, AgentError, Interrupted
from bash_agent.gate.interface import NotWaiting
from bash_agent.protocols.mcp.shell import Fields, OpenQuestion, ShellTools, YesOrNo
from bash_agent.protocols.worker import ShellWorker
from bash_agent.version import __version__

_ASKS_BY_RETRY = "2026-07-28"
"""From this version a server sends no request. It returns its question, and the call is made again."""
_FIELD = "approve"
# With no default, some clients preselect true, and Enter would approve.
_FORM = {"type": "object", "properties": {_FIELD: {"type": "boolean", "title": "Go ahead", "default": False}}}
_OPEN_SECONDS = 7 * 86_400
_MOST_OPEN = 64
_INSTRUCTIONS = (
    "A bash shell that keeps its folder and variables between calls, and saves files for undo. "
    "Where a command needs approval, run shows its effect to the user and asks them, so do not ask first."
)

_Cmd = Annotated[str, Field(description="A bash command; it may have several lines")]
_Step = Annotated[
    int | None, Field(description="A number from changes; the last if not given", ge=1, lt=2**62)
]
_Outcome = types.CallToolResult | types.InputRequiredResult
_Work = Callable[[ShellTools, YesOrNo | None], Fields | OpenQuestion]


def _can_ask(context: Context[Any, Any]) -> bool:
    offer = context.client_capabilities.elicitation if context.client_capabilities else None
    # An empty offer dates from when forms were the only kind.
    return offer is not None and (offer.form is not None or offer.url is None)


def _is_yes(answer: object) -> bool:
    is_accepted = isinstance(answer, types.ElicitResult) and answer.action == "accept"
    return is_accepted and (getattr(answer, "content", None) or {}).get(_FIELD) is True


def _result(fields: Fields) -> types.CallToolResult:
    text = types.TextContent(type="text", text=json.dumps(fields, ensure_ascii=False))
    return types.CallToolResult(content=[text], structured_content=fields, is_error="error" in fields)


class ShellServer:
    def __init__(self, settings: Config, environment: Mapping[str, str]) -> None:
        self._settings, self._environment, self._worker = settings, environment, ShellWorker()
        self._shell: ShellTools | None = None
        self._open: dict[str, OpenQuestion] = {}

    async def serve(self) -> None:
        server: MCPServer[Any] = MCPServer(
            "bash-agent",
            version=__version__,
            instructions=_INSTRUCTIONS,
            log_level=None,
            request_state_security=RequestStateSecurity.ephemeral(ttl=_OPEN_SECONDS),
        )
        for tool in (self.run, self.preview, self.changes, self.undo):
            only_looks = tool in (self.preview, self.changes)
            hints = types.ToolAnnotations(read_only_hint=only_looks, open_world_hint=tool == self.run)
            server.add_tool(tool, description=" ".join((tool.__doc__ or "").split()), annotations=hints)
        # It points descriptors 0 and 1 elsewhere, so no child gets the protocol's.
        await server.run_stdio_async()

    async def close(self) -> None:
        for key in [*self._open]:
            self._drop(key)
        await self._worker.close()

    async def run(self, cmd: _Cmd, context: Context[Any, Any]) -> _Outcome:
        """Run a bash command. Gives its output, its exit code and what it changed in files.

        Its stdin is empty. If the user declines it, do not try another way to the same end.
        """
        return await self._call(context, lambda shell, reply: shell.run(cmd, reply))

    async def preview(self, cmd: _Cmd, context: Context[Any, Any]) -> _Outcome:
        """List the files that a bash command would create, change, move or delete. Changes nothing."""
        return await self._call(context, lambda shell, _: shell.preview(cmd))

    async def changes(self, context: Context[Any, Any]) -> _Outcome:
        """List the latest steps in this workspace, oldest first. A step is a command that changed files."""
        return await self._call(context, lambda shell, _: shell.changes())

    async def undo(self, context: Context[Any, Any], step: _Step = None) -> _Outcome:
        """Take back what one step did to files. Later steps and the user's own edits stay."""
        return await self._call(context, lambda shell, reply: shell.undo(step, reply))

    async def _call(self, context: Context[Any, Any], work: _Work) -> _Outcome:
        """The SDK's resolvers ask once, but a command whose effect has changed is asked about again."""
        try:
            reply = self._reply_in(context)
            while True:
                outcome = await self._worker.do(partial(self._try, context, work, reply))
                if not isinstance(outcome, OpenQuestion):
                    return _result(outcome)
                key = self._keep(outcome)
                if str(context.protocol_version) >= _ASKS_BY_RETRY and _can_ask(context):
                    form = types.ElicitRequestFormParams(
                        message=self._open[key].message, requested_schema=_FORM
                    )
                    question = types.ElicitRequest(params=form)
                    return types.InputRequiredResult(input_requests={key: question}, request_state=key)
                reply = await self._elicit(context, key)
        except (AgentError, OSError, Interrupted) as error:
            fields = {"status": "failed", "error": str(error) or INTERRUPTED}
            return _result(self._shell.masked(fields) if self._shell else fields)

    def _try(self, context: Context[Any, Any], work: _Work, reply: YesOrNo | None) -> Fields | OpenQuestion:
        if self._shell is None:
            self._shell = ShellTools(
                self._settings, self._environment, self._worker.cancel, _can_ask(context)
            )
            self._worker.resources.enter_context(self._shell.session)
        self._shell.session.learn_secrets()
        outcome = work(self._shell, reply)
        return outcome if isinstance(outcome, OpenQuestion) else cast(Fields, self._shell.masked(outcome))

    def _reply_in(self, context: Context[Any, Any]) -> YesOrNo | None:
        """The SDK has checked that the state is ours, and that it was given for these very arguments."""
        if (key := context.request_state) is None:
            return None
        if not (asking := self._open.pop(key, None)):
            raise NotWaiting
        return YesOrNo(asking.about, _is_yes((context.input_responses or {}).get(key)))

    async def _elicit(self, context: Context[Any, Any], key: str) -> YesOrNo:
        asking = self._open[key]
        try:
            answer = await context.session.elicit_form(asking.message, _FORM, context.request_id)
        except BaseException as error:
            self._drop(key)
            if isinstance(error, MCPError | ValueError):
                raise AgentError(f"Not done, because the client did not ask the user: {error}") from None
            raise
        if not self._open.pop(key, None):
            raise NotWaiting
        return YesOrNo(asking.about, _is_yes(answer))

    def _keep(self, asking: OpenQuestion) -> str:
        """A client need not come back with an answer, so the oldest questions make room."""
        if len(self._open) >= _MOST_OPEN:
            self._drop(next(iter(self._open)))
        self._open[key := os.urandom(12).hex()] = asking
        return key

    def _drop(self, key: str) -> None:
        if (asking := self._open.pop(key, None)) and (shell := self._shell):
            self._worker.later(lambda: shell.withdraw(asking))
