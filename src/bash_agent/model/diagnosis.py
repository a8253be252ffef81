"""What follows a refusal that no other form of the request cures: a retry, or an error that names the fix."""

import random

from bash_agent.config.choice import Address
from bash_agent.model import providers
from bash_agent.model.dialect import Request
from bash_agent.model.failures import ContextOverflow, EndpointError, Refusal, RetryableError

TEXT_CALLS_HINT = "Use --tool-calls text."


def model_is_unavailable(refusal: Refusal) -> bool:
    """Whether another model on the same server might answer."""
    gone = refusal.status in (404, 410) and not providers.TOOLS_REFUSED.search(refusal.text)
    return gone or bool(providers.DEGRADED.search(refusal.text))


def diagnose(
    refusal: Refusal,
    request: Request,
    *,
    address: Address,
    api: str,
    served: list[str],
    window_hint: str,
    has_answered: bool,
) -> EndpointError:
    url, key, key_name = address
    status, text, model = refusal.status, refusal.text, request.model
    if providers.BAD_CALL.search(text):
        return RetryableError(f"The model wrote a call that the endpoint could not read ({refusal})")
    if status == 413 or providers.OVERFLOW.search(text):
        size = providers.WINDOW_IN_OVERFLOW.search(text)
        limit = " A lower --max-tokens leaves more room." if "max_tokens" in request.fields else ""
        problem = f"The request does not fit the model's context ({refusal}). {window_hint}{limit}"
        return ContextOverflow(problem, int(size[1]) if size else None)
    if status in (401, 403) or "API key not valid" in text:
        problem = "refused the API key" if key else "needs an API key"
        return EndpointError(f"{url} {problem} ({refusal}). Set {key_name} or --api-key.")
    if status == 402 or "insufficient_quota" in text:
        return EndpointError(f"The account is out of credit ({refusal}). Add credit, or use another key.")
    if providers.DEGRADED.search(text):
        return EndpointError(f"The model {model} is down ({refusal}). Try again later, or another --model.")
    if api == "chat" and status != 429 and providers.USE_RESPONSES.search(text):
        return EndpointError(f"The endpoint wants the Responses API ({refusal}). Use --api responses.")
    if request.tools and providers.TOOLS_REFUSED.search(text):
        return EndpointError(f"The endpoint refuses tools ({refusal}). {TEXT_CALLS_HINT}")
    if status == 429:
        return RetryableError(f"The endpoint is rate limiting ({refusal})", refusal.wait, outage="rate limit")
    if status == 408 or status >= 500:
        restarts = status in (502, 503) and has_answered
        return RetryableError(
            f"The endpoint failed ({refusal})", refusal.wait, outage="restart" if restarts else None
        )
    about_model = status == 410 or "model" in refusal.message.lower()
    if status in (404, 405) and not about_model:
        if api == "responses":
            fix = "Check --base-url, which on Azure ends in /openai/v1, or use --api chat."
            return EndpointError(f"There is no Responses API at {url} ({refusal}). {fix}")
        if not url.endswith("/v1"):
            return EndpointError(f"Nothing answers at {url} ({refusal}). Try --base-url {url}/v1")
    if status in (404, 410) or (status == 400 and about_model and served and model not in served):
        names = [name[:80] for name in served if name != model]
        fix = (
            f"Use --model with one of: {', '.join(names[:6])}." if names else "Check --model and --base-url."
        )
        problem = "has been retired" if status == 410 else "was not found"
        return EndpointError(f"The model {model} {problem} ({refusal}). {fix}")
    return EndpointError(f"{url} rejected the request ({refusal}). bash-agent doctor checks the setup.")


_RETRIES = 4
_LONGEST_WAIT_SECONDS = 120
_LONGEST_BACKOFF_SECONDS = 10
# Limits are mostly counted by the minute, and another client may take the first places in the next one.
_OUTAGE_SECONDS = {"rate limit": 130, "restart": 90}


class Retries:
    """For one request. All its waits for an outage count as one of its retries."""

    def __init__(self) -> None:
        self._used = self._waits = 0
        self._outage_seconds = 0.0

    def after(self, error: RetryableError) -> tuple[float, str]:
        """The seconds to wait and a line that says so, or an `EndpointError` if it is time to give up."""
        backoff = min(0.5 * 2**self._waits, _LONGEST_BACKOFF_SECONDS) * random.uniform(1, 1.2)
        # A server that keeps naming too short a time is not asked hundreds of times.
        wait = max(error.wait or backoff, backoff if self._waits >= _RETRIES else 0)
        self._waits += 1
        if not (error.outage and self._outage_seconds):
            self._used += 1
        if error.outage:
            seconds_left = _OUTAGE_SECONDS[error.outage] - self._outage_seconds
            spent, left = seconds_left <= 0, f"for up to {seconds_left:.0f} s more"
            self._outage_seconds += wait
        else:
            spent, left = self._used > _RETRIES, f"{self._used} of {_RETRIES}"
        if spent or wait > _LONGEST_WAIT_SECONDS:
            later = f"in {error.wait:.0f} s" if error.wait else "later"
            raise EndpointError(f"{error}. Gave up; try again {later}.")
        return wait, f"{error}. Retrying in {wait:.1f} s ({left})."
