"""Following a reply as it arrives."""

from bash_agent.events import Drafting, Emit, Streamed
from bash_agent.model.draft import STUCK, Draft
from bash_agent.model.failures import EndlessReply
from bash_agent.model.repetition import Repetition

# Some 250,000 tokens.
_MOST_CHARACTERS = 1_000_000
_ALWAYS_ALLOWED_CHARACTERS = 32_000
_MOST_CHARACTERS_A_TOKEN = 16


class Stuck(Exception):
    """The reply repeats itself. `draft` is as much as had arrived."""

    def __init__(self, draft: Draft) -> None:
        self.draft = draft


class Progress:
    """Shows a reply as it arrives, and stops one that does not end."""

    def __init__(self, emit: Emit, max_tokens: int | None, window: int | None, repeated_chars: int) -> None:
        self.emit = emit
        self._texts = {reasoning: Repetition(repeated_chars) for reasoning in (False, True)}
        limits = [
            tokens * _MOST_CHARACTERS_A_TOKEN for tokens in (max_tokens, window) if tokens and tokens > 0
        ]
        self._limit = max(min([_MOST_CHARACTERS, *limits]), _ALWAYS_ALLOWED_CHARACTERS)
        self._total = self._drafted = self._next_report = 0

    def count(self, characters: int) -> None:
        self._total += characters
        if self._total > self._limit:
            raise EndlessReply(f"{self._limit:,} characters")

    def text(self, piece: str, *, reasoning: bool = False) -> None:
        self.count(len(piece))
        self.emit(Streamed(piece, reasoning))
        if self._texts[reasoning].is_stuck_after(piece):
            raise Stuck(Draft(self._texts[False].text, self._texts[True].text, finish_reason=STUCK))

    def arguments(self, piece: str) -> None:
        self.count(len(piece))
        self._drafted += len(piece)
        if self._drafted >= self._next_report:
            # Steps of 2% keep the number moving, with a few hundred events for the longest call.
            self._next_report = self._drafted + max(self._drafted // 50, 16)
            self.emit(Drafting(self._drafted))
