"""The server process: a worker, with the API beside it."""

import contextlib
import ipaddress
import socket
import threading
import time
from argparse import Namespace

import uvicorn

from bash_agent.config.values import Config, workspace_of
from bash_agent.errors import AgentError
from bash_agent.service.access import Hosts, digest_of, saved_digest
from bash_agent.service.api import build_app
from bash_agent.service.board import Board
from bash_agent.service.credentials import TOKEN_VARIABLE, Credentials
from bash_agent.service.database import DOWN
from bash_agent.service.listing import Listing
from bash_agent.service.worker import forget_finished_legs, log, open_database, running_worker, service_folder
from bash_agent.ui.text import short_path

_SHARING_SECONDS, _TIDYING_SECONDS = 3, 3600


def run_server(args: Namespace, settings: Config, credentials: Credentials) -> None:
    workspace, listener = workspace_of(settings), _listen(args.host, args.port)
    address, port = listener.getsockname()[:2]
    is_loopback = ipaddress.ip_address(address).is_loopback
    database, secrets = open_database(credentials, workspace), {*settings.secrets(), *credentials.secrets()}
    file = service_folder(workspace) / "token-digest"
    digest, new_token = (digest_of(credentials.token), None) if credentials.token else saved_digest(file)
    if new_token:
        secrets.add(new_token)
        print(f"Token: {new_token}", flush=True)
        log(f"Keep it: it is shown only once. Clients read it from {TOKEN_VARIABLE}.")
    elif not credentials.token:
        log(f"The token is that of the first start. For a new one, delete\n{short_path(str(file))}")
    with running_worker(args, settings, database, secrets):
        board = Board(database, secrets, args.max_backlog)
        hosts = Hosts(args.host, is_loopback=is_loopback, further=args.allow_host or ())
        app = build_app(board, Listing(database, board), digest, hosts)
        config = uvicorn.Config(
            app, log_level="error", lifespan="off", ws="none", server_header=False, proxy_headers=False
        )
        threading.Thread(target=uvicorn.Server(config).run, args=([listener],), daemon=True).start()
        threading.Thread(target=_tidy, args=(board,), daemon=True).start()
        if not is_loopback:
            log("Warning: the token travels as plain text. Put a proxy with TLS in front.")
        print(f"Serving on http://{f'[{address}]' if ':' in address else address}:{port}", flush=True)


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
