"""`bash-agent serve` and `bash-agent worker`."""

import re
import socket
from argparse import Namespace

from bash_agent.config.values import Config
from bash_agent.errors import ExitCode, UsageError
from bash_agent.frontend.settings import model_settings
from bash_agent.origin import require_extra
from bash_agent.service.credentials import DATABASE_VARIABLE, WORKER_NAME, take_credentials


def serve(args: Namespace) -> int:
    require_extra("serve", "dbos", "fastapi", "uvicorn")
    if not 0 <= args.port <= 65535 or args.max_backlog < 1:
        raise UsageError("--port must be from 0 to 65535, and --max-backlog at least 1.")
    credentials = take_credentials(args.database, args.environment)
    # With the built-in database the name is fixed, so that tasks survive a change of the host name.
    settings = _settings(args, socket.gethostname() if credentials.database else "local")
    from bash_agent.service.server import run_server  # noqa: PLC0415 (an optional extra)

    run_server(args, settings, credentials)
    return ExitCode.OK


def worker(args: Namespace) -> int:
    require_extra("serve", "dbos")
    credentials = take_credentials(args.database, args.environment)
    if not credentials.database:
        raise UsageError(f"Give the server's database as --database URL, or in {DATABASE_VARIABLE}.")
    settings = _settings(args, socket.gethostname())
    from bash_agent.service.worker import run_worker  # noqa: PLC0415 (an optional extra)

    run_worker(args, settings, credentials)
    return ExitCode.OK


def _settings(args: Namespace, usual_name: str) -> Config:
    args.name = args.name or usual_name
    if not re.fullmatch(WORKER_NAME, args.name):
        raise UsageError(
            "Give the worker a --name of up to 55 letters, digits, dots, hyphens and underscores."
        )
    if not all(1 <= limit <= 256 for limit in (args.jobs, args.max_calls) if limit is not None):
        raise UsageError("--jobs and --max-calls must be from 1 to 256.")
    settings = model_settings(args)
    if settings.no_save:
        raise UsageError("A task goes on from its saved transcript, so --no-save cannot be used here.")
    if settings.target != "local":
        raise UsageError(f"A worker works on its own machine. Start bash-agent worker on {settings.target}.")
    return settings.model_copy(update={"resume": None})
