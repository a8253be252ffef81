"""How long to wait before a request is sent again, and when to give up."""

import random

from bash_agent.model.failures import EndpointError, RetryableError

_RETRIES = 4
_LONGEST_WAIT_SECONDS = 120
_LONGEST_OWN_WAIT_SECONDS = 10
# Limits are mostly counted by the minute, and another client may take the first places in the next one.
_RATE_LIMIT_SECONDS = 130


class Retries:
    """For one request. All its waits for a rate limit count as one of its retries."""

    def __init__(self) -> None:
        self._used = self._waits = 0
        self._limited_seconds = 0.0

    def after(self, error: RetryableError) -> tuple[float, str]:
        """The seconds to wait and a line that says so, or an `EndpointError` if it is time to give up."""
        own = min(0.5 * 2**self._waits, _LONGEST_OWN_WAIT_SECONDS) * random.uniform(1, 1.2)
        # A server that keeps naming too short a time is not asked hundreds of times.
        wait = max(error.wait or own, own if self._waits >= _RETRIES else 0)
        self._waits += 1
        self._used += not (error.rate_limit and self._limited_seconds)
        if error.rate_limit:
            spent = self._limited_seconds >= _RATE_LIMIT_SECONDS
            left = f"for up to {_RATE_LIMIT_SECONDS - self._limited_seconds:.0f} s more"
            self._limited_seconds += wait
        else:
            spent, left = self._used > _RETRIES, f"{self._used} of {_RETRIES}"
        if spent or wait > _LONGEST_WAIT_SECONDS:
            later = f"in {error.wait:.0f} s" if error.wait else "later"
            raise EndpointError(f"{error}. Gave up; try again {later}.")
        return wait, f"{error}. Retrying in {wait:.1f} s ({left})."
