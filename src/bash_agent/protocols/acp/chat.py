"""One conversation in the editor: what ACP calls a session."""

import asyncio
import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from acp import Client, schema

from bash_agent import events
from bash_agent.app.conversation import Conversation
from bash_agent.app.session import Session
from bash_agent.config.values import Config, Mode, checked_mode
from bash_agent.errors import AgentError, ExitCode, Interrupted, UsageError
from bash_agent.frontend import setup
from bash_agent.model.draft import OUT_OF_ROOM
from bash_agent.policy.secrets import masker_for
from bash_agent.protocols.acp.content import request_of, words_of
from bash_agent.protocols.acp.models import MODEL_OPTION, ModelMenu
from bash_agent.protocols.acp.servers import with_servers
from bash_agent.protocols.acp.view import Peer, View
from bash_agent.protocols.worker import ShellWorker
from bash_agent.repl.slash import SlashCommands
from bash_agent.repl.slash_names import SUMMARIES
from bash_agent.ui.outputs import Folded
from bash_agent.ui.page import Page
from bash_agent.ui.text import harmless

_MODE_OPTION = "mode"
_STOP_REASONS: dict[str | None, schema.StopReason] = {
    **dict.fromkeys(OUT_OF_ROOM, "max_tokens"),
    "content_filter": "refusal",
}
_MODES: dict[Mode, str] = {
    "ask": "Ask before every command",
    "reads": "Run commands that only read",
    "safe": "Also run allowlisted commands, in the sandbox and saved for undo",
    "draft": "Run any command in a draft, which changes nothing until you /apply it",
    "auto": "Run any command in the sandbox, saved for undo; ask to go beyond it",
    "all": "Run allowlisted commands without the sandbox; ask about other programs",
}
# The others need the terminal, or would leave the editor showing a conversation that is gone.
_COMMANDS = {
    "/plan": "a request",
    "/apply": "--path PATH",
    "/discard": "",
    "/drafts": "",
    "/undo": "STEP, turn or --path PATH",
    "/redo": "STEP, turn or --path PATH",
    "/diff": "STEP or --stat",
    "/changes": "",
    "/approve": ", ".join(_MODES),
    "/grants": "keep N or revoke N",
    "/add-dir": "a folder, or --project and a folder",
    "/jobs": "stop N",
    "/model": "a profile or a model name",
    "/retry": "",
    "/compact": "what to keep",
    "/usage": "",
}


def _counts(usage: events.Usage) -> dict[str, Any]:
    return {
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        "input_tokens": usage.prompt_tokens,
        "output_tokens": usage.completion_tokens,
        "cached_read_tokens": usage.cached_tokens or None,
    }


class Chat:
    """`open`, `replay`, `offer_commands` and `prompt` are for the thread of `worker`."""

    def __init__(
        self, client: Client, settings: Config, cwd: str, servers: Sequence[Any], *, tells_tokens: bool
    ) -> None:
        self.servers, self._client, self._tells_tokens = servers, client, tells_tokens
        # Told with the first prompt, since an editor shows nothing before it knows the session.
        settings, self._unsaid = with_servers(settings, servers, cwd)
        self.worker, self._settings, self._masker = ShellWorker(), settings, masker_for(settings)
        self._peer, self._page = Peer(client, self.worker.cancel), Page(settings, self._masker)
        self._view = View(self._peer, self._page, self._masker)
        self._stop_reason: schema.StopReason = "end_turn"
        self._finish_reason: str | None = None
        self._models = ModelMenu(self._masker.mask)
        self.listing = asyncio.create_task(self._models.fetch(settings))
        self._told: dict[str, Any] = {}

    def open(self, environment: Mapping[str, str]) -> str:
        enter, cancel = self.worker.resources.enter_context, self.worker.cancel
        parts: dict[str, Any] = {"ask": self._view.ask, "watcher": self._view.output, "masker": self._masker}
        session = enter(
            Session(self._settings, environment=environment, emit=self._hear, cancel=cancel, **parts)
        )
        self._conversation = enter(contextlib.closing(Conversation(session)))
        self._commands = SlashCommands(self._conversation, self._page, self._turn, lambda _: None, Folded())
        self._peer.session_id = self._conversation.record.id
        return self._peer.session_id

    async def close(self) -> None:
        self._peer.is_closing = True
        self.listing.cancel()
        await asyncio.gather(self.worker.close(), self._models.worker.close())

    def _hear(self, event: events.Event) -> None:
        self._view(event)
        if isinstance(event, events.Sent):
            self._finish_reason = None
        elif isinstance(event, events.Reply):
            self._finish_reason = event.raw.get("finish_reason")
            if self._tells_tokens and event.usage.total_tokens:
                usage = schema.Usage(**_counts(event.usage))
                self._peer.send(schema.SessionUpdateTokenUsage(usage=usage, model=self._conversation.model))

    def replay(self) -> None:
        self._view.replay(self._conversation.record.timeline.records)

    def offer_commands(self) -> None:
        skills = self._commands.skills()
        commands = [
            schema.AvailableCommand(
                name=harmless(name[1:]),
                description=SUMMARIES.get(name) or harmless(self._masker.mask(skills[name])),
                input=schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=hint))
                if hint
                else None,
            )
            for name, hint in (_COMMANDS | dict.fromkeys(skills, "what to apply it to")).items()
        ]
        self._peer.send(
            schema.AvailableCommandsUpdate(
                session_update="available_commands_update", available_commands=commands
            )
        )

    def options(self) -> dict[str, Any]:
        """To send to the editor. The mode is there twice, since editors know either modes or options."""
        now = self._settings.approve
        modes = [schema.SessionMode(id=mode, name=mode, description=text) for mode, text in _MODES.items()]
        values = [
            schema.SessionConfigSelectOption(value=m.id, name=m.id, description=m.description) for m in modes
        ]
        option = schema.SessionConfigOptionSelect(
            id=_MODE_OPTION, name="Approval", category="mode", current_value=now, options=values
        )
        self._told = {
            "modes": schema.SessionModeState(current_mode_id=now, available_modes=modes),
            "config_options": [option, self._models.option(self._conversation.settings)],
        }
        return self._told

    async def follow_options(self) -> None:
        """Tell the editor of those that have changed: now, and when the endpoint has listed its models."""

        async def list_models() -> None:
            if not self._peer.is_closing:
                await self._models.fetch(self._conversation.settings)
                await self._tell_options()

        await self._tell_options()
        self.listing = asyncio.create_task(list_models())

    async def _tell_options(self) -> None:
        before, now, updates = self._told, self.options(), list[Any]()
        if now["modes"] != before.get("modes"):
            updates.append(schema.CurrentModeUpdate(current_mode_id=now["modes"].current_mode_id))
        if now != before:
            updates.append(schema.ConfigOptionUpdate(config_options=now["config_options"]))
        with contextlib.suppress(ConnectionError):
            for update in () if self._peer.is_closing else updates:
                await self._client.session_update(self._peer.session_id, update)

    async def set_option(self, option: str, value: object) -> None:
        if option == _MODE_OPTION:
            self.set_mode(value)
        elif option == MODEL_OPTION:
            await self._set_model(str(value))
        else:
            raise UsageError(f"The options are {_MODE_OPTION} and {MODEL_OPTION}.")

    def set_mode(self, mode: object) -> None:
        """Also during a turn, from its next command."""
        self._settings.approve = checked_mode(mode)

    async def _set_model(self, name: str) -> None:
        """It waits for the end of a turn."""

        def switch() -> None:
            now, *others = self._models.choices(self._conversation.settings)
            if name in others:
                self._commands.run(f"/model {name}")
                self._page.take()
            elif name != now:
                raise UsageError(f"The menu has no {name[:80]}. /model NAME takes any name.")

        if name not in self._models.choices(self._conversation.settings):
            await self._models.fetch(self._conversation.settings)
        with contextlib.suppress(Interrupted):
            await self.worker.do(switch)

    def prompt(self, blocks: Sequence[Any]) -> schema.PromptResponse:
        self._stop_reason, self._finish_reason = "end_turn", None
        self._view.start_turn()
        while self._unsaid:
            self._view.remark(self._masker.mask(self._unsaid.pop(0)))
        words = words_of(blocks)
        try:
            if (name := "".join(words.split()[:1])) in SUMMARIES:
                self._command(name, words)
            else:
                self._turn(*request_of(blocks, self._conversation.session))
        finally:
            self._tell_usage()
        stop_reason = "cancelled" if self.worker.cancel.requested else self._stop_reason
        return schema.PromptResponse(stop_reason=stop_reason)

    def _command(self, name: str, line: str) -> None:
        try:
            if name not in _COMMANDS:
                raise UsageError(f"The commands in an editor are {', '.join(_COMMANDS)}.")
            self._commands.run(line)
        except UsageError as error:
            self._page.error(str(error))
        finally:
            self._view.remark(self._page.take(), "diff" if name == "/diff" else "text")

    def _turn(self, request: str | None, images: Sequence[str] = (), *, is_planned: bool = False) -> None:
        setup.start_embedded(self._conversation, None)
        turn = self._conversation.turn(request, images, is_planned=is_planned)
        if self.worker.cancel.requested:
            return
        is_at_limit = turn.exit_code == ExitCode.STEP_LIMIT
        reason = "max_turn_requests" if is_at_limit else _STOP_REASONS.get(self._finish_reason)
        if turn.error and not reason:
            raise AgentError(turn.error)
        self._view.remark(turn.error)
        self._stop_reason = reason or "end_turn"
        # In ACP a refused request leaves the conversation, but the model must know of what it has run.
        # `undo` is below every undo's number, so that /redo does not bring the request back.
        if reason == "refusal" and not turn.commands_run:
            self._conversation.rewind([turn.trace_id], undo=-1, took_files=False)

    def _tell_usage(self) -> None:
        """The update cannot be sent without the window's size."""
        used, window = self._conversation.context_used
        if used and window:
            total = events.Usage.total(self._conversation.usages)
            cost = None if total.cost is None else schema.Cost(amount=total.cost, currency="USD")
            tokens = schema.CumulativeUsage(**_counts(total)) if total.total_tokens else None
            self._peer.send(schema.UsageUpdate(used=used, size=window, cost=cost, cumulative_usage=tokens))
