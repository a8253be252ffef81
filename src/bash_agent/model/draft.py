"""A reply as the server sent it, before it has been checked."""

from dataclasses import dataclass, field
from typing import Any

from bash_agent.events import Drafting, Emit, Streamed, Usage
from bash_agent.model.failures import EndlessReply

# Some 250,000 tokens.
_MOST_CHARACTERS = 1_000_000
_ALWAYS_ALLOWED_CHARACTERS = 32_000
_MOST_CHARACTERS_A_TOKEN = 16


@dataclass
class DraftCall:
    id: str = ""
    name: str = ""
    arguments: str = ""
    """The raw text: a lenient parser would close a cut-off string and so invent a command."""
    extra_content: Any = None


@dataclass
class Draft:
    content: str = ""
    reasoning: str = ""
    calls: list[DraftCall] = field(default_factory=list)
    finish_reason: str | None = None
    """None if the stream ended early."""
    echo: dict[str, Any] = field(default_factory=dict)
    """Fields to send back with this message."""
    usage: Usage = field(default_factory=Usage)
    fingerprint: str = ""
    """How the server names itself."""

    def raw(self) -> dict[str, Any]:
        calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in self.calls]
        parts = {"reasoning": self.reasoning, "content": self.content, "tool_calls": calls}
        return {key: value for key, value in parts.items() if value} | {"finish_reason": self.finish_reason}


class Progress:
    """Shows a reply as it arrives, and stops one that does not end."""

    def __init__(self, emit: Emit, max_tokens: int | None, window: int | None) -> None:
        self.emit = emit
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

    def arguments(self, piece: str) -> None:
        self.count(len(piece))
        self._drafted += len(piece)
        if self._drafted >= self._next_report:
            # Steps of 2% keep the number moving, with a few hundred events for the longest call.
            self._next_report = self._drafted + max(self._drafted // 50, 16)
            self.emit(Drafting(self._drafted))


def usage_of(prompt: Any, completion: Any) -> Usage:
    return Usage(int(prompt or 0), int(completion or 0), int(prompt or 0) + int(completion or 0))
