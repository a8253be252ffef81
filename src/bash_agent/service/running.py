"""The two processes: a worker, and a worker with the API beside it."""

import contextlib
import hashlib
import ipaddress
import os
import socket
import threading
import time
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy as sa

from bash_agent.app.loop_loading import load_behind
from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.config.workspace import workspace_of
from bash_agent.errors import AgentError, UsageError
from bash_agent.events import Event, Notice
from bash_agent.model.connect import connect
from bash_agent.paths import data_dir
from bash_agent.service.board import Board
from bash_agent.service.credentials import TOKEN_VARIABLE, Credentials
from bash_agent.service.database import DOWN, Database, checked_url
from bash_agent.service.leg import Site
from bash_agent.service.worker import Worker, forget_finished_legs
from bash_agent.tools.toolsets import tools_for
from bash_agent.ui.text import short_path, tell

_SHARING_SECONDS, _TIDYING_SECONDS = 3, 3600


def run_worker(args: Namespace, settings: Config, credentials: Credentials) -> None:
    database = _database(credentials, workspace_of(settings))
    with _working(args, settings, database, {*settings.secrets(), *credentials.secrets()}):
        pass


def run_server(args: Namespace, settings: Config, credentials: Credentials) -> None:
    import uvicorn

    from bash_agent.service.access import Hosts, digest_of, saved_digest
    from bash_agent.service.api import build_app

    workspace, listener = workspace_of(settings), _listen(args.host, args.port)
    address, port = listener.getsockname()[:2]
    is_loopback = ipaddress.ip_address(address).is_loopback
    database, secrets = _database(credentials, workspace), {*settings.secrets(), *credentials.secrets()}
    file = _own_folder(workspace) / "token-digest"
    digest, new_token = (digest_of(credentials.token), None) if credentials.token else saved_digest(file)
    if new_token:
        secrets.add(new_token)
        print(f"Token: {new_token}", flush=True)
        _tell(f"Keep it: it is shown only once. Clients read it from {TOKEN_VARIABLE}.")
    elif not credentials.token:
        _tell(f"The token is that of the first start. For a new one, delete\n{short_path(str(file))}")
    with _working(args, settings, database, secrets):
        board = Board(database, secrets, args.max_backlog)
        app = build_app(
            board, digest, Hosts(args.host, is_loopback=is_loopback, further=args.allow_host or ())
        )
        config = uvicorn.Config(
            app, log_level="error", lifespan="off", ws="none", server_header=False, proxy_headers=False
        )
        threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
        threading.Thread(target=_tidy, args=(board,), daemon=True).start()
        if not is_loopback:
            _tell("Warning: the token travels as plain text. Put a proxy with TLS in front.")
        print(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port}", flush=True)


@contextlib.contextmanager
def _working(args: Namespace, settings: Config, database: Database, secrets: set[str]) -> Iterator[None]:
    """The block runs once the worker has started, and ends when that is told to stop."""
    tools_for(settings)  # a mistake in the config is reported before the first task
    ending, workspace = Cancel(), str(workspace_of(settings))
    ending.listen_for_signals()
    endpoint = connect(settings, _tell_notice, ending, slots=threading.Semaphore(args.max_calls or args.jobs))
    with contextlib.closing(endpoint):
        site = Site(args.name, workspace, settings, args.environment, endpoint, secrets)
        worker = Worker(database, site, args.jobs, _tell)
        worker.start()
        load_behind(settings.loop)
        _tell(
            f"Worker {args.name} takes tasks in {short_path(workspace)}, with --approve {settings.approve}."
        )
        yield
        try:
            worker.watch(ending)
        finally:
            worker.stop()
        worker.sign_off()
        _tell("Stopped. Unfinished tasks go on at the next start.")


def _own_folder(workspace: Path) -> Path:
    return data_dir() / "service" / hashlib.sha256(os.fsencode(workspace)).hexdigest()[:12]


def _database(credentials: Credentials, workspace: Path) -> Database:
    if credentials.database:
        url = checked_url(credentials.database)
        file = Path(url.database or "") if url.drivername == "sqlite" else None
        if file and file.is_relative_to(workspace) and not file.is_relative_to(data_dir().resolve()):
            raise UsageError("Keep the database outside the workspace, where commands could change it.")
        url = url.set(password=url.password or credentials.password or None)
    else:
        url = sa.URL.create("sqlite", database=str(_own_folder(workspace) / "tasks.sqlite"))
    database = Database(url)
    database.prepare()
    return database


def _listen(host: str, port: int) -> socket.socket:
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise AgentError(f"Cannot listen on {host}:{port}: {cause}. See --host, --port.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _tidy(board: Board) -> None:
    due = 0.0
    while True:
        time.sleep(_SHARING_SECONDS)
        with contextlib.suppress(*DOWN):
            board.share_out_again()
            if time.monotonic() >= due:
                board.forget_old()
                forget_finished_legs()
                due = time.monotonic() + _TIDYING_SECONDS


def _tell(text: str) -> None:
    with contextlib.suppress(OSError):  # the terminal may be gone
        tell(text)


def _tell_notice(event: Event) -> None:
    if isinstance(event, Notice):
        _tell(event.text)
