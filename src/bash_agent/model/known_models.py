"""A model's window and prices where the server tells neither, from the tables inside `genai-prices`."""

import re
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from bash_agent.config.choice import is_loopback
from bash_agent.model.draft import Billed, dollars

Price = Callable[[Billed], float]

# Nobody else can run these, so on an unknown server they are the maker's, behind a gateway.
_CLOSED_MODEL = re.compile(r"gpt-\d|o\d\b|claude-|gemini-|grok-|deepseek-(chat|reasoner)")
# For those that the tables lack. Nemotron's are from NVIDIA's settings for agents.
_WINDOWS = {
    r"nemotron-3[\d.]*-(ultra|super)": 1_000_000,
    r"nemotron-3": 262_144,
    r"^gemini-(?!.*(image|tts|audio))": 1_048_576,
}


class Known(NamedTuple):
    window: int | None = None
    price: Price | None = None


@cache
def look_up(model: str, url: str) -> Known:
    name = model.lower().rpartition("/")[2]
    window = next((tokens for pattern, tokens in _WINDOWS.items() if re.search(pattern, name)), None)
    # NVIDIA has no list prices.
    is_vendor = url.startswith("https:") and not is_loopback(url) and ".nvidia.com" not in url
    found = _in_tables(model, url) if is_vendor else None
    found = found or (_in_tables(name, None) if _CLOSED_MODEL.match(name) else None)
    return Known(found.window or window, found.price) if found else Known(window)


def _in_tables(model: str, url: str | None) -> Known | None:
    from genai_prices import Usage, calc_price  # noqa: PLC0415 (0.15 s, which one's own server can do without)

    def price(billed: Billed) -> float:
        usage = Usage(
            input_tokens=billed.prompt,
            output_tokens=billed.output,
            cache_read_tokens=billed.cached,
            cache_write_tokens=billed.written,
        )
        return float(calc_price(usage, model, provider_api_url=url).total_price)

    try:
        return Known(calc_price(Usage(), model, provider_api_url=url).model.context_window, price)
    except LookupError:
        return None


def listed_price(entry: dict[str, Any]) -> Price | None:
    """From a model list such as OpenRouter's, which has dollars a token."""
    pricing = entry["pricing"] if isinstance(entry.get("pricing"), dict) else {}
    prompt, output, cached, written = (
        dollars(pricing.get(key)) for key in ("prompt", "completion", "input_cache_read", "input_cache_write")
    )
    if prompt is None or output is None:
        return None
    return lambda billed: (
        (billed.prompt - billed.cached - billed.written) * prompt
        + billed.cached * (prompt if cached is None else cached)
        + billed.written * (written or prompt)
        + billed.output * output
    )
