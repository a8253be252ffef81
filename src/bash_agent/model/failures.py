"""Turning whatever an endpoint says went wrong into a kind of failure."""

import json
import re
from typing import Any, Literal

from bash_agent.errors import AgentError

# For an error inside a 200 that gives no status of its own.
_STATUS_BY_WORDS = {
    429: "rate.limit",
    401: "authentication|unauthorized|api.key",
    402: "insufficient_quota",
    404: "not.found|unexpected endpoint",
    400: "invalid_",
}
# These repeat the request or the model's words, in which any phrase may occur.
_QUOTED_FIELDS = ("input", "failed_generation", "flagged_input")
_WAIT_IN_BODY = re.compile(r"(?:retryDelay\W{1,8}|(?:retry|try again) in )(\d+(?:\.\d+)?) ?s", re.IGNORECASE)
_TEXT_CHARS, _MESSAGE_CHARS = 20_000, 300


class EndpointError(AgentError):
    """Trying again would not help."""


class RetryableError(EndpointError):
    """Worth trying again, after `wait` seconds if the server said so. An `outage` may last a minute."""

    def __init__(
        self,
        message: str,
        wait: float | None = None,
        *,
        outage: Literal["rate limit", "restart"] | None = None,
    ) -> None:
        super().__init__(message)
        self.wait, self.outage = wait, outage


class Unreachable(EndpointError):
    """No connection was made. The message is the bare reason."""

    def __init__(self, reason: str, fix: str = "") -> None:
        super().__init__(reason)
        self.fix = fix


class EndlessReply(EndpointError):
    def __init__(self, limit: str) -> None:
        super().__init__(
            f"The reply does not end, and was stopped at {limit}. None of it ran. "
            "Ask for less, set --max-tokens, or try another model."
        )


class ContextOverflow(EndpointError):
    def __init__(self, message: str, window: int | None) -> None:
        super().__init__(message)
        self.window = window


class Refusal(Exception):
    """An error body, whether it came with an error status, inside a 200 or as a stream event."""

    def __init__(self, status: int, body: Any, retry_after: float | None = None) -> None:
        body = _parsed(body if isinstance(body, str) else json.dumps(body))
        self.text = (body if isinstance(body, str) else json.dumps(body))[:_TEXT_CHARS]
        in_body = _WAIT_IN_BODY.search(self.text)
        self.wait = retry_after or (float(in_body[1]) if in_body else None)
        error = _innermost(body)
        codes = [str(error.get(key)) for key in ("code", "status")] if isinstance(error, dict) else []
        inner = next((int(code) for code in codes if code.isdigit() and 400 <= int(code) < 600), None)
        self.status = status if status >= 300 else inner or _status_by_words(self.text)
        self.message = " ".join(_message(error)[:_TEXT_CHARS].split())

    def __str__(self) -> str:
        message = self.message[:_MESSAGE_CHARS].rstrip(".")
        return f"HTTP {self.status}: {message}" if message else f"HTTP {self.status}"

    def hide(self, key: str | None) -> None:
        """Some servers repeat the key that they refuse."""
        if key and len(key) >= 8:
            self.message = self.message.replace(key, "[key]")


def is_error(body: dict[str, Any]) -> bool:
    bare = isinstance(body.get("status"), int) and body["status"] >= 400
    return bool(body.get("error")) or bare or "error" in (body.get("object"), body.get("type"))


def _parsed(text: str) -> Any:
    try:
        return json.loads(
            text, object_hook=lambda table: {k: table[k] for k in table if k not in _QUOTED_FIELDS}
        )
    except (ValueError, RecursionError):
        return text


def _message(error: Any) -> str:
    if not isinstance(error, dict):
        return "a web page" if str(error).lstrip().startswith("<") else str(error)
    message = str(error.get("message") or error.get("detail") or error.get("title") or json.dumps(error))
    # OpenRouter says only "Provider returned error", and keeps that provider's words here.
    metadata = error.get("metadata")
    if isinstance(metadata, dict) and (raw := metadata.get("raw")):
        cause = _message(_innermost(_parsed(raw) if isinstance(raw, str) else raw))
        return f"{message.rstrip('.')}: {cause}"
    return message


def _innermost(body: Any) -> Any:
    if isinstance(body, list) and body:
        body = body[0]
    return body.get("error") or body if isinstance(body, dict) else body


def _status_by_words(text: str) -> int:
    return next((status for status, words in _STATUS_BY_WORDS.items() if re.search(words, text, re.I)), 500)
