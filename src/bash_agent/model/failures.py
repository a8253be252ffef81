"""Turning whatever an endpoint says went wrong into a kind of failure."""

import json
import re
import time
from email.utils import parsedate_to_datetime
from typing import Any

from bash_agent.errors import AgentError

# For an error inside a 200 that gives no status of its own.
_STATUS_BY_WORDS = {
    429: "rate.limit",
    401: "authentication|unauthorized|api.key",
    402: "insufficient_quota",
    404: "not.found|unexpected endpoint",
    400: "invalid_",
}


class EndpointError(AgentError):
    """Trying again would not help."""


class RetryableError(EndpointError):
    """Worth trying again, after `wait` seconds if the server said so."""

    def __init__(self, message: str, wait: float | None = None, *, rate_limit: bool = False) -> None:
        super().__init__(message)
        self.wait, self.rate_limit = wait, rate_limit


class ContextOverflow(EndpointError):
    def __init__(self, message: str, window: int | None) -> None:
        super().__init__(message)
        self.window = window


class Refusal(Exception):
    """An error body, whether it came with an error status, inside a 200 or as a stream event."""

    def __init__(self, status: int, body: Any, retry_after: str | None = None) -> None:
        self.text = body if isinstance(body, str) else json.dumps(body)
        self.wait = _seconds(retry_after)
        error = _innermost(body)
        codes = [str(error.get(key)) for key in ("code", "status")] if isinstance(error, dict) else []
        inner = next((int(code) for code in codes if code.isdigit() and 400 <= int(code) < 600), None)
        self.status = status if status >= 300 else inner or _status_by_words(self.text)
        if isinstance(error, dict):
            error = error.get("message") or error.get("detail") or error.get("title") or self.text
        self.message = " ".join(str(error).split())[:200].rstrip(".")
        if self.message.startswith("<"):
            self.message = "a web page"


def is_error(body: dict[str, Any]) -> bool:
    bare = isinstance(body.get("status"), int) and body["status"] >= 400
    return bool(body.get("error")) or bare or "error" in (body.get("object"), body.get("type"))


def _innermost(body: Any) -> Any:
    if isinstance(body, str):
        try:
            body = json.loads(body)
        except ValueError:
            return body
    if isinstance(body, list) and body:
        body = body[0]
    return body.get("error") or body if isinstance(body, dict) else body


def _status_by_words(text: str) -> int:
    return next((status for status, words in _STATUS_BY_WORDS.items() if re.search(words, text, re.I)), 500)


def _seconds(retry_after: str | None) -> float | None:
    if not retry_after:
        return None
    try:
        if retry_after.replace(".", "", 1).isdigit():
            return float(retry_after)
        return max(parsedate_to_datetime(retry_after).timestamp() - time.time(), 0)
    except ValueError:
        return None
