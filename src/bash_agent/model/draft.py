"""A reply as the server sent it, before it has been checked."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bash_agent.events import Usage

_TICKS_A_DOLLAR = 10**10
STUCK = "repetition"
"""The finish reason of a reply that `Progress` has cut short."""
OUT_OF_ROOM = ("length", "max_tokens")


class Billed(NamedTuple):
    """Tokens. The prompt includes those that were read from the cache, and `written` to it."""

    prompt: int = 0
    output: int = 0
    cached: int = 0
    written: int = 0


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
    billed: Billed = field(default_factory=Billed)
    fingerprint: str = ""
    """How the server names itself."""

    def count(self, usage: dict[str, Any]) -> None:
        """Take the server's counts, under whichever names it gives them."""
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details") or {}
        prompt = _first_count(usage, "prompt_tokens", "input_tokens")
        output = _first_count(usage, "completion_tokens", "output_tokens")
        cached = _first_count(details, "cached_tokens") or _first_count(
            usage, "prompt_cache_hit_tokens", "cached_tokens", "num_cached_tokens", "cache_read_input_tokens"
        )
        written = _first_count(usage | details, "cache_write_tokens", "cache_creation_input_tokens")
        cached = min(cached, prompt)
        self.usage = Usage(prompt, output, prompt + output, cached, _cost(usage))
        # xAI and Gemini count reasoning only in the total.
        with_reasoning = max(output, _first_count(usage, "total_tokens") - prompt)
        self.billed = Billed(prompt, with_reasoning, cached, min(written, prompt - cached))

    def raw(self) -> dict[str, Any]:
        calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in self.calls]
        parts = {"reasoning": self.reasoning, "content": self.content, "tool_calls": calls}
        return {key: value for key, value in parts.items() if value} | {"finish_reason": self.finish_reason}


def _first_count(table: dict[str, Any], *names: str) -> int:
    return max(next((int(table[name]) for name in names if table.get(name)), 0), 0)


def dollars(value: Any) -> float | None:
    """None for anything but an amount. OpenRouter lists a price that varies as -1."""
    try:
        amount = float(value)
    except (TypeError, ValueError):
        return None
    return amount if math.isfinite(amount) and amount >= 0 else None


def _cost(usage: dict[str, Any]) -> float | None:
    if ticks := dollars(usage.get("cost_in_usd_ticks")):  # xAI
        return ticks / _TICKS_A_DOLLAR
    cost = usage.get("cost")
    cost = dollars(cost.get("total_cost") if isinstance(cost, dict) else cost)
    if cost is not None and usage.get("is_byok"):  # OpenRouter's figure is then only its fee
        return cost + (dollars((usage.get("cost_details") or {}).get("upstream_inference_cost")) or 0)
    return cost
