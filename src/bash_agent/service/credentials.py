"""A worker's name, the token and the database's URL. With either secret, a command could approve itself."""

import json
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from bash_agent.errors import UsageError
from bash_agent.sandbox.jail import libc

TOKEN_VARIABLE, DATABASE_VARIABLE = "BASH_AGENT_SERVE_TOKEN", "BASH_AGENT_DATABASE"
WORKER_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,54}$"
"""With its prefix it names a Postgres channel, which has at most 63 bytes."""
_PIPE_VARIABLE = "BASH_AGENT_CREDENTIALS_FD"
_MOST_BYTES = 4096
# A shorter secret may be part of any path.
_SHORTEST_WITHHELD = 8
# A shorter secret is a placeholder, and replacing it would damage ordinary text.
_SHORTEST_REDACTED = 12
_Data = TypeVar("_Data")


class Credentials(NamedTuple):
    token: str
    database: str
    password: str
    """From PGPASSWORD."""

    def secrets(self) -> set[str]:
        in_url = self.database.partition("://")[2].rpartition("@")[0].partition(":")[2]
        return {*self, in_url, unquote(in_url)} - {""}


def checked_token(text: str) -> str:
    if not ((token := text.strip()).isascii() and token.isprintable()):
        raise UsageError(f"{TOKEN_VARIABLE} must be plain ASCII, on one line.")
    return token


def take_credentials(database: str | None, environment: dict[str, str]) -> Credentials:
    """Starts this process anew without them, as `ps` and /proc show what a process was started with."""
    if pipe := environment.pop(_PIPE_VARIABLE, None):
        with open(int(pipe), "rb") as file:
            credentials = Credentials(*json.load(file))
    else:
        url = (database or environment.get(DATABASE_VARIABLE, "")).strip()
        password = environment.get("PGPASSWORD", "") if url.startswith("postgres") else ""
        credentials = Credentials(checked_token(environment.get(TOKEN_VARIABLE, "")), url, password)
        if any(credentials):
            _start_again(credentials, environment)
    if sys.platform == "linux":
        libc.forbid_tracing()
    return credentials


def _start_again(credentials: Credentials, environment: Mapping[str, str]) -> None:
    if len(message := json.dumps(credentials).encode()) > _MOST_BYTES:
        raise UsageError("The token and the database's URL are over 4 kB together.")
    reading, writing = os.pipe()
    os.write(writing, message)
    os.set_inheritable(reading, True)
    own = {TOKEN_VARIABLE, DATABASE_VARIABLE}
    if credentials.password:
        own.add("PGPASSWORD")
    # Also DATABASE_URL and the like. But a password such as "postgres" also occurs in harmless values.
    wholes = [each for each in (credentials.token, credentials.database) if len(each) >= _SHORTEST_WITHHELD]
    parts = {each for each in credentials.secrets() if len(each) >= _SHORTEST_WITHHELD and not each.isalpha()}
    kept = {
        name: value
        for name, value in environment.items()
        if name not in own and not any(secret in value for secret in (*wholes, *parts))
    }
    argv = [sys.executable, "-P", "-m", "bash_agent", *_without_database(sys.argv[1:])]
    os.execve(sys.executable, argv, kept | {_PIPE_VARIABLE: str(reading)})


def _without_database(argv: list[str]) -> Iterator[str]:
    words = iter(argv)
    for word in words:
        if word == "--database":
            next(words)
        elif not word.startswith("--database="):
            yield word


def redact(secrets: Collection[str], data: _Data) -> _Data:
    """Only these exact values. A masker would also hide parts of a command from whoever approves it."""
    text = json.dumps(data)
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_REDACTED:
            text = text.replace(json.dumps(secret)[1:-1], "[key]")
    cleaned: _Data = json.loads(text)
    return cleaned
