"""How endpoints differ, as data: what is known from a URL, and how each words its refusals."""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

NEMOTRON_IDS = (
    "nvidia/nemotron-3.5-super-vl-120b-a12b",
    "nvidia/nemotron-3-ultra-550b-a55b",
    "nvidia/nemotron-3.5-lightning-30b-a3b",
)
"""Best first. Ids retire within months, and the model list may still show them."""
SAMPLING_BY_MODEL = {"nemotron": {"temperature": 1.0, "top_p": 0.95}}


@dataclass(frozen=True)
class Provider:
    api: Literal["chat", "responses"] = "chat"
    nemotron_ids: tuple[str, ...] = ()
    """What the alias means here; otherwise the server's model list decides."""
    lists_window: bool = True
    """Whether the model list may tell the context window."""
    self_hosted: bool = False
    """Whether it may be llama-server or Ollama, which tell their windows at /props and /api/ps."""
    thinking_by_effort: bool = False
    rewrites: frozenset[str] = frozenset()
    """Like `api`, these seed the `Dialect`, which saves one refused request."""
    start_hint: str = "Start the server, or correct --base-url."
    window_hint: str = "Raise the server's context size, or give it as --context-window."


_ONLINE = "Check your network connection."
_BY_HOST = {
    "integrate.api.nvidia.com": Provider(nemotron_ids=NEMOTRON_IDS, lists_window=False, start_hint=_ONLINE),
    # Its recent models refuse tools together with reasoning on chat completions.
    "api.openai.com": Provider(api="responses", lists_window=False, start_hint=_ONLINE),
    "api.deepseek.com": Provider(rewrites=frozenset({"always reasoning"}), start_hint=_ONLINE),
    "openrouter.ai": Provider(start_hint=_ONLINE),
    "generativelanguage.googleapis.com": Provider(thinking_by_effort=True, start_hint=_ONLINE),
}
OLLAMA = Provider(
    self_hosted=True,
    thinking_by_effort=True,
    start_hint="Start Ollama (ollama serve), or correct --base-url.",
    window_hint="Restart Ollama with OLLAMA_CONTEXT_LENGTH=32768, or more.",
)
_BY_PORT = {
    11434: OLLAMA,
    1234: Provider(self_hosted=True, start_hint="Start LM Studio's server, or correct --base-url."),
}

REASONING_FIELDS = ("reasoning_content", "reasoning")
WINDOW_FIELDS = ("max_model_len", "n_ctx", "loaded_context_length", "context_length", "context_window")
OVERFLOW = re.compile(
    "|".join(
        [
            r"max_tokens must be at least 1, got -",  # NVIDIA
            r"maximum context length",  # vLLM, OpenRouter, DeepSeek
            r"context_length_exceeded|exceeds the context window",  # OpenAI
            r"exceed_context_size_error|context size has been exceeded",  # llama-server
            r"greater than the context length",  # LM Studio
            r"exceeds the maximum number of tokens allowed",  # Gemini
            r"longer than the context length|no user query found in messages",  # Ollama
            r"longer than the model.s context length|exceeds the maximum allowed (input )?length",  # SGLang
            r"reduce the length of the messages",  # Groq
            r"prompt is too long",
        ]
    ),
    re.IGNORECASE,
)
WINDOW_IN_OVERFLOW = re.compile(
    r"(?:maximum context length (?:is|of) |n_ctx\W{1,5}|(?:tokens allowed|context length|allowed length) \()"
    r"([1-9]\d{2,8})\b"
)
DEGRADED = re.compile(r"DEGRADED function", re.IGNORECASE)  # NVIDIA
BAD_CALL = re.compile(r"tool_use_failed|output_parse_failed")  # Groq
USE_RESPONSES = re.compile(
    r"\b(use|only|try|via)\b.{0,40}(/responses\b|\bresponses (api|endpoint))", re.IGNORECASE
)
TOOLS_REFUSED = re.compile(
    r"enable-auto-tool-choice|--jinja"
    r"|(not support|unsupported|unknown|unrecognized|no endpoints).{0,60}\btool"
    r"|\b(tools?|tool_choice|function.calling)\b.{0,60}(not supported|unsupported|not allowed|not permitted)",
    re.IGNORECASE,
)
FIELD_REFUSED = re.compile(
    r"unsupported|not support|unknown|unrecognized|not permitted|not allowed|extra_forbidden|\binstead\b",
    re.IGNORECASE,
)
"""An optional field is left out from then on if an error names it and matches this."""
STEERING_FIELDS = ("grammar", "tool_choice")
"""A request can always do without these, so any error that names one is enough to leave it out."""
EFFORT_REFUSED = re.compile(r"thinking|reasoning", re.IGNORECASE)
"""Servers translate `reasoning_effort`, and refuse it in their own terms."""


def provider_for(url: str) -> Provider:
    parts = urlsplit(url)
    # OpenAI's regions, such as eu.api.openai.com, are subdomains.
    host = re.sub(r".*\.(?=api\.openai\.com$)", "", parts.hostname or "")
    return _BY_HOST.get(host) or _BY_PORT.get(parts.port or 0) or Provider(self_hosted=True)


def nemotron_candidates(served: list[str]) -> list[str]:
    """What the alias means on someone's own server, in the order to try."""
    if not served:
        return ["nemotron", *NEMOTRON_IDS]
    preferred = [name for name in ("nemotron", *NEMOTRON_IDS) if name in served]
    others = [name for name in served if "nemotron" in name.lower() and name not in preferred]
    # llama-server answers to any name.
    return preferred + others or ["nemotron"]
