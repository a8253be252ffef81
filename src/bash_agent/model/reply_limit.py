"""The `max_tokens` that is sent when the user has set none. A server's own default may be very low."""

import re

USUAL_TOKENS = 32_000
"""As in NVIDIA's own settings for agents."""
NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_MOST_TOKENS = 128_000
_LEAST_TOKENS = 512


class ReplyLimit:
    def __init__(self, tokens: int | None) -> None:
        """With None, the server's default holds until it has cut off a reply."""
        self._tokens, self._ceiling = tokens, _MOST_TOKENS

    def fitted(self, prompt_tokens: int, window: int | None) -> int | None:
        """Many servers refuse a limit that does not fit beside the prompt, whose size is only estimated."""
        if not self._tokens or self._ceiling < _LEAST_TOKENS:
            return None
        room = max((window - prompt_tokens) * 3 // 4, _LEAST_TOKENS) if window else _MOST_TOKENS
        return min(self._tokens, self._ceiling, room)

    def was_reached(self, tokens: int) -> None:
        self._tokens = max(2 * tokens, self._tokens or USUAL_TOKENS)

    def was_refused(self, tokens: int, message: str) -> None:
        """A refusal mostly names the highest limit that is allowed."""
        numbers = map(int, re.findall(r"(?<![\w.-])\d{3,7}\b", message.replace(",", "")))
        allowed = max((each for each in numbers if _LEAST_TOKENS <= each < tokens), default=tokens // 4)
        self._ceiling = min(self._ceiling, allowed)
