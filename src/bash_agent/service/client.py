"""Talking to a server. It needs none of the extra's packages."""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator
from typing import Any

import httpx2

from bash_agent.errors import AgentError, ExitCode, UsageError
from bash_agent.http_client import Route
from bash_agent.service.credentials import TOKEN_VARIABLE, checked_token

SERVER_VARIABLE = "BASH_AGENT_SERVER"
ENDED = ("done", "failed", "cancelled")
_DEFAULT_SERVER = "http://127.0.0.1:8642"
_PAGE = 1000
Json = dict[str, Any]


class Refused(AgentError):
    def __init__(self, status: int, why: str) -> None:
        super().__init__(why)
        self.status = status
        self.exit_code = ExitCode.USAGE if status in (404, 413, 422) else ExitCode.FAILURE


class Unavailable(AgentError):
    """The server or its database is down, and may come back."""


class Client:
    def __init__(self, server: str | None) -> None:
        server = (server or os.environ.get(SERVER_VARIABLE) or _DEFAULT_SERVER).strip()
        self.url = (server if "://" in server else f"http://{server}").rstrip("/")
        if not (token := checked_token(os.environ.get(TOKEN_VARIABLE, ""))):
            raise UsageError(f"Set {TOKEN_VARIABLE} to the token that bash-agent serve printed.")
        try:
            url = httpx2.URL(self.url)
        except httpx2.InvalidURL:
            url = httpx2.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise UsageError(f"Give --server as a URL such as {_DEFAULT_SERVER}.")
        self._http = Route(str(url)).client(
            base_url=url,
            headers={"Authorization": f"Bearer {token}", "Content-Type": "application/json"},
            timeout=httpx2.Timeout(40, connect=5),
        )

    def get(self, path: str, **query: Any) -> Any:
        with self._explained_errors():
            return self._accepted(self._http.get(path, params=query)).json()

    def post(self, path: str, **fields: Any) -> Any:
        body = json.dumps({name: value for name, value in fields.items() if value is not None})
        with self._explained_errors():
            return self._accepted(self._http.post(path, content=body)).json()

    def all_tasks(self, **query: Any) -> list[Json]:
        """Oldest first."""
        tasks: list[Json] = self.get("/tasks", limit=_PAGE, **query)
        page = tasks
        while len(page) == _PAGE:
            tasks = tasks + (page := self.get("/tasks", limit=_PAGE, before=page[-1]["id"], **query))
        return tasks[::-1]

    def events(self, task: str, *, live: bool, on_away: Callable[[str], None]) -> Iterator[Json]:
        """To the task's end, also across a restart of the server."""
        last, is_away = "0", False
        while True:
            request: Json = {"params": {"live": live}, "headers": {"Last-Event-ID": last}}
            try:
                with (
                    self._explained_errors(),
                    self._http.sse(f"/tasks/{task}/events", max_event_size=None, **request) as stream,
                ):
                    self._accepted(stream.response)
                    is_away = False
                    for event in stream:
                        if event.data:
                            last = event.id or last
                            yield json.loads(event.data)
                return
            except Unavailable as error:
                if not is_away:
                    on_away(str(error))
                is_away = True
                time.sleep(1)

    @contextlib.contextmanager
    def _explained_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.SSEError, ValueError):
            raise AgentError(f"{self.url} is not a bash-agent server. See --server.") from None
        except httpx2.RequestError as error:
            raise Unavailable(f"No answer from {self.url} ({error}). Is bash-agent serve running?") from None

    def _accepted(self, response: httpx2.Response) -> httpx2.Response:
        if response.is_success:
            return response
        response.read()
        try:
            why = str(response.json()["detail"])
        except (ValueError, KeyError, TypeError):
            why = f"{self.url} answered with status {response.status_code}."
        if response.status_code == 401:
            raise UsageError(f"{self.url} refused the token in {TOKEN_VARIABLE}.")
        raise (
            Unavailable(why)
            if response.status_code in (502, 503, 504)
            else Refused(response.status_code, why)
        )
