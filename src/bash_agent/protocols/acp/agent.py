"""The methods that an editor calls."""

import asyncio
import contextlib
import os
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any, cast

import acp
from acp import RequestError, schema

from bash_agent.app.record import resumed_settings
from bash_agent.errors import AgentError, Interrupted, UsageError
from bash_agent.frontend.settings import model_settings
from bash_agent.protocols.acp.chat import MODE_OPTION, Chat
from bash_agent.shell.stdio import take_stdio
from bash_agent.transcript import archive
from bash_agent.ui.text import harmless
from bash_agent.version import __version__

_BAD_PARAMETERS, _FAILURE, _NOT_FOUND = -32602, -32603, -32002
_MOST_LISTED = 100
_OFFER_SECONDS = 0.05


@contextlib.contextmanager
def _as_request_error() -> Iterator[None]:
    """Editors show an error's message, which the SDK would replace by the name of its code."""
    try:
        yield
    except (AgentError, OSError) as error:
        code = _BAD_PARAMETERS if isinstance(error, UsageError) else _FAILURE
        raise RequestError(code, harmless(str(error))) from None


async def _streams() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    usual, (reading, writing) = (sys.stdin, sys.stdout), take_stdio()
    sys.stdin, sys.stdout = os.fdopen(reading), os.fdopen(writing, "w")
    try:
        return await acp.stdio_streams()
    finally:
        sys.stdin, sys.stdout = usual


class EditorAgent:
    def __init__(self, args: Namespace) -> None:
        self._args = args
        args.config = args.config and os.path.abspath(os.path.expanduser(args.config))
        self._chats: dict[str, Chat] = {}

    async def serve(self) -> None:
        reader, writer = await _streams()
        # The SDK answers the methods that this class lacks as unknown.
        await acp.run_agent(cast(acp.Agent, self), writer, reader)

    async def close(self) -> None:
        chats, self._chats = self._chats, {}
        await asyncio.gather(*(chat.close() for chat in chats.values()))

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    async def initialize(self, **_: Any) -> schema.InitializeResponse:
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="bash-agent", version=__version__),
            auth_methods=[],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
                ),
            ),
        )

    async def new_session(
        self, cwd: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.NewSessionResponse:
        session_id, chat = await self._open(cwd, None, mcp_servers)
        self._offer_commands(chat)
        return schema.NewSessionResponse(session_id=session_id, **chat.modes())

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any] | None = None, **_: Any
    ) -> schema.LoadSessionResponse:
        if not (chat := self._chats.get(session_id)):
            if "/" in session_id or not os.path.isfile(archive.path_of(session_id)):
                raise RequestError(_NOT_FOUND, harmless(f"No conversation has the id {session_id[:80]}."))
            chat = (await self._open(cwd, session_id, mcp_servers))[1]
        with contextlib.suppress(Interrupted):
            await chat.worker.do(chat.replay)
        self._offer_commands(chat)
        return schema.LoadSessionResponse(**chat.modes())

    async def _open(self, cwd: str, resume: str | None, servers: Sequence[Any] | None) -> tuple[str, Chat]:
        with _as_request_error():
            if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
                raise UsageError(f"{cwd[:300]} is not the absolute path of a folder.")
            # It becomes the launch folder, whose `.env` counts. Open conversations keep their own.
            os.chdir(cwd)
            settings = model_settings(self._args)
            place = {"workspace": Path(cwd)} if settings.target == "local" else {}
            chat = Chat(
                self._client, resumed_settings(settings.model_copy(update={"resume": resume, **place}))
            )
            try:
                session_id = await chat.worker.do(lambda: chat.open(self._args.environment))
            except BaseException:
                await chat.close()
                raise
        if servers:
            names = ", ".join(server.name for server in servers)
            chat.unsaid.append(f"The editor's MCP servers ({names}) are not used. Name them in config.toml.")
        self._chats[session_id] = chat
        return session_id, chat

    def _offer_commands(self, chat: Chat) -> None:
        """After the response, since an editor drops updates for a session that it does not know yet."""

        def offer() -> None:
            if chat in self._chats.values():
                chat.worker.later(chat.offer_commands)

        asyncio.get_running_loop().call_later(_OFFER_SECONDS, offer)

    def _chat(self, session_id: str) -> Chat:
        if session_id not in self._chats:
            raise RequestError(
                _NOT_FOUND, harmless(f"No conversation with the id {session_id[:80]} is open.")
            )
        return self._chats[session_id]

    async def list_sessions(self, cwd: str | None = None, **_: Any) -> schema.ListSessionsResponse:
        folder = cwd and os.path.realpath(cwd)
        saved = (
            each for each in archive.summaries([]) if each.workspace and folder in (None, each.workspace)
        )
        return schema.ListSessionsResponse(
            sessions=[
                schema.SessionInfo(
                    session_id=each.id,
                    cwd=harmless(cwd or each.workspace),
                    title=harmless(each.title),
                    updated_at=datetime.fromtimestamp(each.time, UTC).isoformat(),
                )
                for each in await asyncio.to_thread(lambda: [*islice(saved, _MOST_LISTED)])
            ]
        )

    async def close_session(self, session_id: str, **_: Any) -> None:
        chat = self._chat(session_id)
        del self._chats[session_id]
        await chat.close()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        with _as_request_error():
            self._chat(session_id).set_mode(mode_id)

    async def set_config_option(
        self, session_id: str, config_id: str, value: object, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        chat = self._chat(session_id)
        with _as_request_error():
            if config_id != MODE_OPTION:
                raise UsageError(f"The only option is {MODE_OPTION}.")
            chat.set_mode(value)
        return schema.SetSessionConfigOptionResponse(config_options=chat.modes()["config_options"])

    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> schema.PromptResponse:
        chat = self._chat(session_id)
        with _as_request_error(), contextlib.suppress(Interrupted):
            return await chat.worker.do(lambda: chat.prompt(prompt))
        return schema.PromptResponse(stop_reason="cancelled")

    async def cancel(self, session_id: str, **_: Any) -> None:
        if chat := self._chats.get(session_id):
            chat.worker.stop()
