"""One conversation in the editor: what ACP calls a session."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args

from acp import Client, schema

from bash_agent.app.conversation import Conversation
from bash_agent.app.session import Session
from bash_agent.config.values import Config, Mode
from bash_agent.errors import AgentError, ExitCode, UsageError
from bash_agent.frontend import setup
from bash_agent.policy.secrets import masker_for
from bash_agent.protocols.acp.content import request_of, words_of
from bash_agent.protocols.acp.view import Peer, View
from bash_agent.protocols.worker import ShellWorker
from bash_agent.repl.slash import SlashCommands
from bash_agent.repl.slash_names import SUMMARIES
from bash_agent.ui.outputs import Folded
from bash_agent.ui.page import Page

MODE_OPTION = "mode"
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
    "/diff": "STEP",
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


class Chat:
    """`open`, `replay` and `prompt` are for the thread of `worker`."""

    def __init__(self, client: Client, settings: Config) -> None:
        self.worker, self._settings, self._masker = ShellWorker(), settings, masker_for(settings)
        self._peer, self._page = Peer(client, self.worker.cancel), Page(settings, self._masker)
        self._view = View(self._peer, self._page)
        self._stop_reason: Literal["end_turn", "cancelled", "max_turn_requests"] = "end_turn"
        self._usage: schema.Usage | None = None
        self.unsaid: list[str] = []
        """Told with the next prompt, since an editor shows nothing before it knows the session."""

    def open(self, environment: Mapping[str, str]) -> str:
        enter, cancel = self.worker.resources.enter_context, self.worker.cancel
        parts: dict[str, Any] = {"ask": self._view.ask, "emit": self._view, "masker": self._masker}
        session = enter(Session(self._settings, environment=environment, cancel=cancel, **parts))
        self._conversation = enter(contextlib.closing(Conversation(session)))
        self._commands = SlashCommands(self._conversation, self._page, self._turn, lambda _: None, Folded())
        self._peer.session_id = self._conversation.record.id
        return self._peer.session_id

    async def close(self) -> None:
        self._peer.is_closing = True
        await self.worker.close()

    def replay(self) -> None:
        self._view.replay(self._conversation.record.timeline.records)

    def offer_commands(self) -> None:
        commands = [
            schema.AvailableCommand(
                name=name[1:],
                description=SUMMARIES[name],
                input=schema.AvailableCommandInput(schema.UnstructuredCommandInput(hint=hint))
                if hint
                else None,
            )
            for name, hint in _COMMANDS.items()
        ]
        self._peer.send(
            schema.AvailableCommandsUpdate(
                session_update="available_commands_update", available_commands=commands
            )
        )

    def modes(self) -> dict[str, Any]:
        """Twice, because options are replacing modes in the protocol, and editors know one or the other."""
        now = self._settings.approve
        modes = [schema.SessionMode(id=mode, name=mode, description=text) for mode, text in _MODES.items()]
        values = [
            schema.SessionConfigSelectOption(value=m.id, name=m.id, description=m.description) for m in modes
        ]
        option = schema.SessionConfigOptionSelect(
            type="select", id=MODE_OPTION, name="Approval", category="mode", current_value=now, options=values
        )
        return {
            "modes": schema.SessionModeState(current_mode_id=now, available_modes=modes),
            "config_options": [option],
        }

    def set_mode(self, mode: object) -> None:
        """Also during a turn, from its next command."""
        if mode not in get_args(Mode):
            raise UsageError(f"The modes are {', '.join(_MODES)}.")
        self._settings.approve = mode  # type: ignore[assignment]

    def prompt(self, blocks: Sequence[Any]) -> schema.PromptResponse:
        self._stop_reason, self._usage = "end_turn", None
        self._view.start_turn()
        while self.unsaid:
            self._view.remark(self.unsaid.pop(0))
        words = words_of(blocks)
        if (name := "".join(words.split()[:1])) in SUMMARIES:
            self._command(name, words)
        else:
            self._turn(*request_of(blocks, self._conversation.session))
        stop_reason = "cancelled" if self.worker.cancel.requested else self._stop_reason
        return schema.PromptResponse(stop_reason=stop_reason, usage=self._usage)

    def _command(self, name: str, line: str) -> None:
        mode = self._settings.approve
        try:
            if name not in _COMMANDS:
                raise UsageError(f"The commands in an editor are {', '.join(_COMMANDS)}.")
            self._commands.run(line)
        except UsageError as error:
            self._page.error(str(error))
        finally:
            self._view.remark(self._page.take(), "diff" if name == "/diff" else "text")
        if (now := self._settings.approve) != mode:
            self._peer.send(
                schema.CurrentModeUpdate(session_update="current_mode_update", current_mode_id=now)
            )
            options = self.modes()["config_options"]
            self._peer.send(
                schema.ConfigOptionUpdate(session_update="config_option_update", config_options=options)
            )

    def _turn(self, request: str | None, images: Sequence[str] = (), *, is_planned: bool = False) -> None:
        setup.start_embedded(self._conversation, None)
        turn = self._conversation.turn(request, images, is_planned=is_planned)
        used, window = self._conversation.context_used
        if window:
            self._peer.send(schema.UsageUpdate(session_update="usage_update", used=used, size=window))
        self._usage = schema.Usage(
            input_tokens=turn.usage.prompt_tokens,
            output_tokens=turn.usage.completion_tokens,
            total_tokens=turn.usage.total_tokens,
            cached_read_tokens=turn.usage.cached_tokens or None,
        )
        if turn.exit_code == ExitCode.STEP_LIMIT:
            self._view.remark(turn.error)
            self._stop_reason = "max_turn_requests"
        elif turn.error and not self.worker.cancel.requested:
            raise AgentError(turn.error)
