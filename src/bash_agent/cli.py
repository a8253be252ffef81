"""The entry point. Everything but the arguments is imported only by the command that needs it."""

import contextlib
import importlib
import io
import os
import sys
from typing import NoReturn

from bash_agent import startup
from bash_agent.commands.arguments import parse
from bash_agent.errors import AgentError, ExitCode, Interrupted


def _run(argv: list[str]) -> int:
    try:
        args = parse(argv)
        args.environment = startup.take_environment()
        module, _, function = args.entry.partition(":")
        return int(getattr(importlib.import_module(f"bash_agent.{module}"), function)(args))
    except SystemExit as stop:
        return int(stop.code or 0)
    except (Interrupted, KeyboardInterrupt):
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        return 141
    except (AgentError, OSError) as error:
        from bash_agent.ui.text import harmless

        with contextlib.suppress(OSError):
            print(harmless(str(error)), file=sys.stderr)
        return error.exit_code if isinstance(error, AgentError) else ExitCode.FAILURE


def main() -> NoReturn:
    startup.expect_imports()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    code = _run(sys.argv[1:])
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    # Every command has closed what it opened, and taking the interpreter apart would cost 0.3 s.
    os._exit(code)
