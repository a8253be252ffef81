"""A server's process, as a transport for the SDK's client.

The SDK's own stdio transport holds a line of any length, and leaves behind whatever a server has started.
"""

import asyncio
import contextlib
import json
import os
import signal
from collections.abc import AsyncIterator, Callable
from typing import Any

import anyio
from anyio.abc import ObjectReceiveStream, ObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCNotification, jsonrpc_message_adapter

from bash_agent.config.values import McpServer

MESSAGE_BYTES = 16 * 2**20
_MAX_USELESS_LINES = 200_000
"""In a row. Reading without end would slow everything else."""
_HEEDED = (
    "notifications/tools/list_changed",
    "notifications/subscriptions/acknowledged",
    "notifications/cancelled",
)
"""The others are logs and progress, which nothing shows."""
_KEPT_STDERR = 8000
_GRACE_SECONDS = 0.5


class ServerProcess:
    def __init__(self, server: McpServer, on_end: Callable[[str, str], None]) -> None:
        """`on_end` is told why no more messages will come, and the end of stderr."""
        self._server, self._on_end = server, on_end
        self._stderr = b""
        self._is_stopping = False

    @contextlib.asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        server, pipe = self._server, asyncio.subprocess.PIPE
        words = [server.command or "", *server.args]
        process = await asyncio.create_subprocess_exec(
            *(os.path.expanduser(word) if word.startswith("~/") else word for word in words),
            stdin=pipe,
            stdout=pipe,
            stderr=pipe,
            env=get_default_environment() | server.env,
            cwd=os.path.expanduser(server.cwd),
            limit=MESSAGE_BYTES,
            start_new_session=True,  # Ctrl-C is for the call, not for the server
        )
        arrived, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, to_write = anyio.create_memory_object_stream[SessionMessage]()
        jobs = [self._read(process, arrived), _write(process, to_write), self._drain(process)]
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            yield incoming, outgoing
        finally:
            with anyio.CancelScope(shield=True), incoming, outgoing:
                self._is_stopping = True
                await _stop(process)
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)
                # Nothing public closes pipes that were not read to their end.
                process._transport.close()  # type: ignore[attr-defined]

    async def _read(self, process: asyncio.subprocess.Process, arrived: ObjectSendStream[Any]) -> None:
        assert process.stdout and process.stderr
        async with arrived:
            useless = 0
            while useless < _MAX_USELESS_LINES:
                try:
                    line = await process.stdout.readline()
                except ValueError:
                    return self._report_end(f"it sent a message of over {MESSAGE_BYTES >> 20} MB")
                if not line:
                    await _wait_for_exit(process)
                    await _wait_until(process.stderr.at_eof)  # the exit can be noticed before that is read
                    code = process.returncode
                    how = "closed its output" if code is None else f"exited with code {code}"
                    return self._report_end(f"it {how}", self._stderr.decode(errors="replace"))
                useless += 1
                if b'"jsonrpc"' not in line:
                    continue
                with contextlib.suppress(ValueError, RecursionError):
                    # Some servers print a prompt or half a log line in front of a message.
                    text = line[line.index(b"{") :].decode(errors="replace")
                    # pydantic's parser would refuse a whole message for half an emoji in one string.
                    message = jsonrpc_message_adapter.validate_python(json.loads(text), by_name=False)
                    if not isinstance(message, JSONRPCNotification):
                        useless = 0
                    elif message.method not in _HEEDED:
                        continue
                    await arrived.send(SessionMessage(message))
            return self._report_end("it keeps printing without answering")

    def _report_end(self, why: str, stderr: str = "") -> None:
        if not self._is_stopping:
            self._on_end(why, stderr)

    async def _drain(self, process: asyncio.subprocess.Process) -> None:
        assert process.stderr
        while data := await process.stderr.read(2**16):
            self._stderr = (self._stderr + data)[-_KEPT_STDERR:]
            await asyncio.sleep(0.001)  # slows a flood


async def _write(process: asyncio.subprocess.Process, messages: ObjectReceiveStream[SessionMessage]) -> None:
    """Never waits for the server, so that one that has stopped reading cannot hold up a time-out."""
    assert process.stdin
    async with messages:
        async for each in messages:
            if not process.stdin.is_closing():
                process.stdin.write(
                    each.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
                )


async def _stop(process: asyncio.subprocess.Process) -> None:
    assert process.stdin
    process.stdin.close()
    for number in (signal.SIGTERM, signal.SIGKILL):
        await _wait_for_exit(process)
        with contextlib.suppress(OSError):
            os.killpg(process.pid, number)
    await _wait_for_exit(process)


async def _wait_until(is_done: Callable[[], bool]) -> None:
    with anyio.move_on_after(_GRACE_SECONDS):
        while not is_done():
            await asyncio.sleep(0.01)


async def _wait_for_exit(process: asyncio.subprocess.Process) -> None:
    """Not `wait`, which also waits for pipes that the server's children may hold."""
    await _wait_until(lambda: process.returncode is not None)
