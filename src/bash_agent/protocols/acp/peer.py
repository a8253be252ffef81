"""The editor, as the thread of one conversation talks to it."""

import asyncio
import concurrent.futures
import contextlib
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from acp import Client, RequestError, schema

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.errors import AgentError, Interrupted

_Response = TypeVar("_Response")


class Peer:
    def __init__(self, client: Client, cancel: Cancel) -> None:
        self._client, self._cancel, self._loop = client, cancel, asyncio.get_running_loop()
        self.session_id = ""
        self.is_closing = False

    def send(self, update: Any) -> None:
        """Waits until it is written, so that the end of a turn cannot overtake it."""
        if self.session_id and not self.is_closing:
            with contextlib.suppress(Interrupted):
                self._wait(self._client.session_update(self.session_id, update), lambda: self.is_closing)

    def choose(self, call: schema.ToolCallUpdate, options: list[schema.PermissionOption]) -> str:
        """The id of the user's choice."""
        asking = self._client.request_permission(self.session_id, call, options)
        try:
            outcome = self._wait(asking, lambda: self._cancel.requested).outcome
        except (RequestError, ValueError) as error:
            raise AgentError(f"Not run, because the editor did not ask you: {error}") from None
        if not isinstance(outcome, schema.AllowedOutcome):
            self._cancel.request()
        self._cancel.check()
        return getattr(outcome, "option_id", "")

    def _wait(self, call: Coroutine[Any, Any, _Response], gives_up: Callable[[], bool]) -> _Response:
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        with contextlib.suppress(ConnectionError, concurrent.futures.CancelledError):
            while not gives_up():
                with contextlib.suppress(TimeoutError):
                    return future.result(POLL_SECONDS)
        future.cancel()
        self._cancel.request()
        raise Interrupted
