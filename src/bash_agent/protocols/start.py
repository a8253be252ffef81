"""`bash-agent acp` and `bash-agent mcp`."""

import asyncio
import os
import signal
import stat
from argparse import Namespace
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from bash_agent import startup
from bash_agent.config.values import workspace_of
from bash_agent.errors import ExitCode, UsageError
from bash_agent.frontend.settings import read_settings
from bash_agent.origin import require_extra

_SEE = "docs/editors-and-agents.md shows how."


def acp(args: Namespace) -> int:
    require_extra("acp", "acp")
    # asyncio cannot wait on anything else.
    if not all(stat.S_IFMT(os.fstat(each).st_mode) in (stat.S_IFIFO, stat.S_IFSOCK) for each in (0, 1)):
        raise UsageError(f"This speaks ACP on pipes, so have your editor start it.\n{_SEE}")
    from bash_agent.protocols.acp.agent import EditorAgent  # noqa: PLC0415 (an optional extra)

    agent = EditorAgent(args)
    return _run(agent.serve(), agent.close)


def mcp(args: Namespace) -> int:
    require_extra("mcp", "mcp")
    if os.isatty(0):
        raise UsageError(f"This speaks MCP on stdin and stdout, so have an agent start it.\n{_SEE}")
    settings = read_settings(args)
    workspace_of(settings)  # a wrong folder fails now, not at the first call
    from bash_agent.protocols.mcp.server import ShellServer  # noqa: PLC0415 (an optional extra)

    server = ShellServer(settings, args.environment)
    return _run(server.serve(), server.close)


def _run(serving: Coroutine[Any, Any, None], close: Callable[[], Awaitable[None]]) -> int:
    """Serve until the peer hangs up or a signal comes. What runs then is stopped and saved for undo."""
    startup.imports_done()

    async def main() -> int:
        codes: asyncio.Queue[int] = asyncio.Queue()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            loop.add_signal_handler(number, codes.put_nowait, 128 + number)
        served = asyncio.create_task(serving)
        served.add_done_callback(lambda _: codes.put_nowait(ExitCode.OK))
        code = await codes.get()
        await close()
        if code == ExitCode.OK:
            served.result()
        return code

    # Not `asyncio.run`, which would wait for a thread that reads stdin.
    loop = asyncio.new_event_loop()
    return loop.run_until_complete(main())
