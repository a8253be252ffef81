"""Signing in to an HTTP server. The SDK runs OAuth, and this gives it a user and a place for tokens."""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

from mcp.client import oauth

from bash_agent.config.values import McpServer
from bash_agent.paths import make_private_dir, sign_ins_dir, write_private
from bash_agent.policy.secret_tokens import learn_tokens
from bash_agent.programs import own_path

FORMAT_VERSION = 1


class Unfinished(oauth.OAuthError):
    """Its message says why there is no sign-in, and what to do."""


class SignIn:
    """For one server. It outlives a connection."""

    def __init__(self, server: McpServer, *, at_terminal: bool, no_save: bool) -> None:
        self.is_running = False
        self.link = ""
        """Where the user is to go. Whoever shows it takes it."""
        self.completed = 0
        self._server, self._at_terminal, self._no_save = server, at_terminal, no_save
        self._store = _Store(server.url or "", no_save=no_save)

    def auth(self, new_client: Callable[[], Any]) -> oauth.UserAuth | None:
        if any(name.lower() == "authorization" for name in self._server.headers):
            return None
        app = oauth.OAuthApp(
            "bash-agent",
            store=self._store,
            authorization_handler=self._authorize,
            steps=_Steps(self._server.client_id),
            http_client_factory=new_client,
        )
        return app.auth(self._server.url or "", user_id="local")

    async def _authorize(self, auth: oauth.UserAuth, challenge: oauth.Challenge | None) -> None:
        async def offer(link: str) -> None:
            self.link = link

        # A server that only wants a key in a header answers 401 too.
        doubt = "it answered HTTP 401; check its headers. " if challenge and not challenge.params else ""
        if not self._at_terminal:
            how = "leave out --no-save, and " if self._no_save else ""
            raise Unfinished(
                f"{doubt}{'To' if doubt else 'to'} sign in, {how}run bash-agent -p hi in a terminal"
            )
        self.is_running = True
        try:
            await oauth.authorize_in_browser(auth, challenge, open_url=offer)
            self.completed += 1
        except oauth.PreRegistrationRequiredError as error:
            address = re.sub(r":\d+/", "/", error.redirect_uri, count=1)
            raise Unfinished(f"set client_id to that of an app with the redirect URI {address}") from None
        except oauth.OAuthError as error:
            if error.reason == "access_denied":
                raise Unfinished("the sign-in was denied") from None
            raise Unfinished(f"{doubt}{'The' if doubt else 'the'} sign-in failed: {error}") from None
        finally:
            self.is_running, self.link = False, ""


def open_browser(link: str) -> None:
    """In another process, since a browser may print and block. Without TERM, no text browser is chosen."""

    def run() -> None:
        with contextlib.suppress(OSError):
            subprocess.run(
                [sys.executable, "-I", "-m", "webbrowser", link],
                env={name: value for name, value in os.environ.items() if name != "TERM"}
                | {"PATH": own_path()},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    threading.Thread(target=run, daemon=True).start()


class _Steps(oauth.OAuthSteps):
    def __init__(self, client_id: str | None) -> None:
        self._client_id = client_id

    async def get_client(
        self, ctx: oauth.StepContext, discovery: oauth.Discovery, scopes: Sequence[str], /
    ) -> oauth.RegisteredClient:
        """The SDK's own setting for a client also wants its issuer, which discovery has just found."""
        if not self._client_id:
            return await super().get_client(ctx, discovery, scopes)
        return oauth.RegisteredClient(issuer=discovery.authorization_server.issuer, client_id=self._client_id)


class _Store(oauth.InMemoryOAuthStore):
    """Only the tokens go in the server's file. A sign-in that is under way ends with the process."""

    def __init__(self, url: str, *, no_save: bool) -> None:
        super().__init__()
        host = re.sub(r"[^\w.-]", "_", urlsplit(url).hostname or "", flags=re.ASCII)[:100]
        self._path = sign_ins_dir() / f"{host}-{hashlib.sha256(url.encode()).hexdigest()[:16]}.json"
        # Nor is the file read then: a renewal that is not stored would void the tokens in it.
        self._saved_kinds = () if no_save else ("tokens",)

    async def get(self, key: oauth.StoreKey) -> str | None:
        return self._read() if key.kind in self._saved_kinds else await super().get(key)

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        learn_tokens(value or "")
        if key.kind not in self._saved_kinds:
            return await super().compare_and_set(key, expected, value, ttl)
        try:
            with contextlib.ExitStack() as stack:
                # The file itself is replaced, so the lock is on its folder.
                stack.callback(os.close, folder := os.open(make_private_dir(self._path.parent), os.O_RDONLY))
                os.fchmod(folder, 0o700)
                fcntl.flock(folder, fcntl.LOCK_EX)
                if self._read() != expected:
                    return False
                document = {"version": FORMAT_VERSION, "record": json.loads(value or "null")}
                write_private(self._path, json.dumps(document, indent=2).encode() + b"\n")
                return True
        except OSError as error:
            raise oauth.OAuthError(f"cannot write in {self._path.parent}: {error.strerror}") from None

    def _read(self) -> str | None:
        """A damaged file counts as none, and the next sign-in replaces it."""
        try:
            document = json.loads(self._path.read_bytes())
            if document["version"] > FORMAT_VERSION:
                raise Unfinished(f"{self._path} is from a newer bash-agent. Upgrade, or delete it")
            record = document["record"]
        except (OSError, ValueError, TypeError, KeyError):
            return None
        if record is None:
            return None
        learn_tokens(text := json.dumps(record, ensure_ascii=False, separators=(",", ":")))
        return text
