"""The entry point. Everything but the arguments is imported only by the command that needs it."""

import contextlib
import importlib
import io
import os
import signal
import sys
from argparse import Namespace
from typing import NoReturn, TextIO

from bash_agent import startup
from bash_agent.commands.arguments import parse
from bash_agent.errors import AgentError, ExitCode, Interrupted
from bash_agent.ui.text import harmless


def _far_end(argv: list[str]) -> Namespace | None:
    """`bash-agent gate`, which `--target` starts on the other machine. The help does not list it."""
    return Namespace(entry="remote.far_end:main", version=argv[1:]) if argv[:1] == ["gate"] else None


def _run(argv: list[str]) -> int:
    try:
        args = _far_end(argv) or parse(argv)
        args.environment = startup.take_environment()
        module, _, function = args.entry.partition(":")
        return int(getattr(importlib.import_module(f"bash_agent.{module}"), function)(args))
    except SystemExit as stop:
        return int(stop.code or 0)
    except (Interrupted, KeyboardInterrupt):
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except (AgentError, OSError) as error:
        with contextlib.suppress(OSError):
            print(harmless(str(error)), file=sys.stderr)
        return error.exit_code if isinstance(error, AgentError) else ExitCode.FAILURE


def _line_buffered(stream: TextIO) -> TextIO:
    """Without a buffer, as under PYTHONUNBUFFERED, a signal drops the rest of a long write."""
    if not isinstance(stream, io.TextIOWrapper):
        return stream
    stream.flush()
    return open(
        stream.fileno(), "w", buffering=1, encoding=stream.encoding, errors="backslashreplace", closefd=False
    )


def main() -> NoReturn:
    startup.expect_imports()
    sys.stdout, sys.stderr = _line_buffered(sys.stdout), _line_buffered(sys.stderr)
    code = _run(sys.argv[1:])
    for stream in filter(None, (sys.stdout, sys.stderr)):  # None if it was closed at the start
        with contextlib.suppress(OSError):
            stream.flush()
    # Every command has closed what it opened, and taking the interpreter apart would cost 0.3 s.
    os._exit(code)
