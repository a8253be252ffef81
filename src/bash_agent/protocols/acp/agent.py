"""The methods that an editor calls."""

import asyncio
import contextlib
import os
import re
import sys
from argparse import Namespace
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import groupby, islice
from pathlib import Path
from typing import Any, cast

import acp
from acp import RequestError, schema

from bash_agent.app.record import resumed_settings
from bash_agent.errors import AgentError, Interrupted, UsageError
from bash_agent.frontend.settings import NotSetUp, check_key, model_settings
from bash_agent.protocols.acp.chat import Chat
from bash_agent.shell.stdio import take_stdio
from bash_agent.transcript import archive
from bash_agent.ui.text import harmless
from bash_agent.version import __version__

_BAD_PARAMETERS, _FAILURE, _AUTH_REQUIRED, _NOT_FOUND = -32602, -32603, -32000, -32002
_PAGE = 100
_CURSOR = re.compile(r"(-?\d+\.\d+) (.+)")
_OFFER_SECONDS = 0.05
_LISTING_SECONDS = 0.5
"""Some clients read the models only from the response, so that waits a moment for the endpoint's list."""
_SETUP = schema.TerminalAuthMethod(
    id="setup",
    name="Choose a model",
    description="An NVIDIA key, your own server or the embedded model",
    args=["--setup"],
)


@contextlib.contextmanager
def _as_request_error() -> Iterator[None]:
    """Editors show an error's message, which the SDK would replace by the name of its code."""
    try:
        yield
    except NotSetUp as error:
        raise RequestError(_AUTH_REQUIRED, harmless(str(error))) from None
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


def _saved_after(place: tuple[float, str] | None, folder: str | None) -> Iterator[archive.Summary]:
    """Newest first. Going on from a time and an id, not a count, loses none when others come or go."""
    saved = (each for each in archive.summaries([]) if each.workspace and folder in (None, each.workspace))
    for _, of_one_time in groupby(saved, lambda each: each.time):
        for each in sorted(of_one_time, key=lambda each: each.id, reverse=True):
            if place is None or (each.time, each.id) < place:
                yield each


class EditorAgent:
    def __init__(self, args: Namespace) -> None:
        self._args = args
        args.config = args.config and os.path.abspath(os.path.expanduser(args.config))
        self._chats: dict[str, Chat] = {}
        self._tells_tokens = False

    async def serve(self) -> None:
        reader, writer = await _streams()
        # The SDK answers the methods that this class lacks as unknown.
        await acp.run_agent(cast(acp.Agent, self), writer, reader)

    async def close(self) -> None:
        chats, self._chats = self._chats, {}
        await asyncio.gather(*(chat.close() for chat in chats.values()))

    def on_connect(self, client: acp.Client) -> None:
        self._client = client

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> schema.InitializeResponse:
        can = client_capabilities or schema.ClientCapabilities()
        self._tells_tokens = bool(can.session and can.session.token_usage)
        return schema.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_info=schema.Implementation(name="bash-agent", version=__version__),
            auth_methods=[_SETUP] if can.auth and can.auth.terminal else [],
            agent_capabilities=schema.AgentCapabilities(
                load_session=True,
                mcp_capabilities=schema.McpCapabilities(http=True),
                prompt_capabilities=schema.PromptCapabilities(image=True, embedded_context=True),
                session_capabilities=schema.SessionCapabilities(
                    list=schema.SessionListCapabilities(), close=schema.SessionCloseCapabilities()
                ),
            ),
        )

    async def new_session(self, cwd: str, mcp_servers: Sequence[Any], **_: Any) -> schema.NewSessionResponse:
        session_id, chat = await self._open(cwd, None, mcp_servers)
        self._offer_commands(chat)
        return schema.NewSessionResponse(session_id=session_id, **chat.options())

    async def load_session(
        self, cwd: str, session_id: str, mcp_servers: Sequence[Any], **_: Any
    ) -> schema.LoadSessionResponse:
        is_saved = "/" not in session_id and os.path.isfile(archive.path_of(session_id))
        if is_saved and session_id in self._chats and self._chats[session_id].servers != mcp_servers:
            await self.close_session(session_id)
        if not (chat := self._chats.get(session_id)):
            if not is_saved:
                raise RequestError(_NOT_FOUND, harmless(f"No conversation has the id {session_id[:80]}."))
            chat = (await self._open(cwd, session_id, mcp_servers))[1]
        with contextlib.suppress(Interrupted):
            await chat.worker.do(chat.replay)
        self._offer_commands(chat)
        return schema.LoadSessionResponse(**chat.options())

    async def _open(self, cwd: str, resume: str | None, servers: Sequence[Any]) -> tuple[str, Chat]:
        with _as_request_error():
            if not (os.path.isabs(cwd) and os.path.isdir(cwd)):
                raise UsageError(f"{cwd[:300]} is not the absolute path of a folder.")
            # It becomes the launch folder, whose `.env` counts. Open conversations keep their own.
            os.chdir(cwd)
            check_key(settings := model_settings(self._args))
            place = {"workspace": Path(cwd)} if settings.target == "local" else {}
            settings = resumed_settings(settings.model_copy(update={"resume": resume, **place}))
            chat = Chat(self._client, settings, cwd, servers, tells_tokens=self._tells_tokens)
            try:
                session_id = await chat.worker.do(lambda: chat.open(self._args.environment))
                await asyncio.wait([chat.listing], timeout=_LISTING_SECONDS)
            except BaseException:
                await chat.close()
                raise
        self._chats[session_id] = chat
        return session_id, chat

    def _offer_commands(self, chat: Chat) -> None:
        """After the response, since an editor drops updates for a session that it does not know yet."""

        def offer() -> None:
            if chat in self._chats.values():
                chat.worker.later(chat.offer_commands)
                chat.listing = asyncio.create_task(chat.follow_options())

        asyncio.get_running_loop().call_later(_OFFER_SECONDS, offer)

    def _chat(self, session_id: str) -> Chat:
        if session_id not in self._chats:
            raise RequestError(
                _NOT_FOUND, harmless(f"No conversation with the id {session_id[:80]} is open.")
            )
        return self._chats[session_id]

    async def list_sessions(
        self, cwd: str | None = None, cursor: str | None = None, **_: Any
    ) -> schema.ListSessionsResponse:
        if not (place := _CURSOR.fullmatch(cursor or "")) and cursor:
            raise RequestError(_BAD_PARAMETERS, "That is no cursor from session/list.")
        saved = _saved_after((float(place[1]), place[2]) if place else None, cwd and os.path.realpath(cwd))
        page, more = await asyncio.to_thread(lambda: ([*islice(saved, _PAGE)], next(saved, None)))
        return schema.ListSessionsResponse(
            next_cursor=f"{page[-1].time} {page[-1].id}" if more else None,
            sessions=[
                schema.SessionInfo(
                    session_id=each.id,
                    cwd=harmless(cwd or each.workspace),
                    title=harmless(each.title),
                    updated_at=datetime.fromtimestamp(each.time, UTC).isoformat(),
                )
                for each in page
            ],
        )

    async def close_session(self, session_id: str, **_: Any) -> None:
        chat = self._chat(session_id)
        del self._chats[session_id]
        await chat.close()

    async def set_session_mode(self, session_id: str, mode_id: str, **_: Any) -> None:
        chat = self._chat(session_id)
        with _as_request_error():
            chat.set_mode(mode_id)
        await chat.follow_options()

    async def set_config_option(
        self, session_id: str, config_id: str, value: object, **_: Any
    ) -> schema.SetSessionConfigOptionResponse:
        chat = self._chat(session_id)
        with _as_request_error():
            await chat.set_option(config_id, value)
        await chat.follow_options()
        return schema.SetSessionConfigOptionResponse(config_options=chat.options()["config_options"])

    async def prompt(self, session_id: str, prompt: Sequence[Any], **_: Any) -> schema.PromptResponse:
        chat = self._chat(session_id)
        try:
            with _as_request_error(), contextlib.suppress(Interrupted):
                return await chat.worker.do(lambda: chat.prompt(prompt))
        finally:
            await chat.follow_options()
        return schema.PromptResponse(stop_reason="cancelled")

    async def cancel(self, session_id: str, **_: Any) -> None:
        if chat := self._chats.get(session_id):
            chat.worker.stop()
