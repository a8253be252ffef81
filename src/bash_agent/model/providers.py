"""How endpoints differ, as data: what is known from a URL, and how each words its refusals."""

import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from bash_agent.model.reasoning import Switch

NEMOTRON_IDS = (
    "nvidia/nemotron-3.5-super-vl-120b-a12b",
    "nvidia/nemotron-3-ultra-550b-a55b",
    "nvidia/nemotron-3.5-lightning-30b-a3b",
)
"""Best first. Ids retire within months, and the model list may still show them."""
NEMOTRON_SAMPLING = {"temperature": 1.0, "top_p": 0.95}
_NOT_FOR_CHAT = re.compile(
    r"embed|rerank|retriev|safety|guard|reward|genrm|decision|parse|ocr|elements|table-struct"
    r"|speech|voice|\b(asr|tts|pii|base)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Provider:
    api: Literal["chat", "responses"] = "chat"
    nemotron_ids: tuple[str, ...] = ()
    """What the alias means here; otherwise the server's model list decides."""
    lists_window: bool = True
    """Whether the model list may tell the context window."""
    self_hosted: bool = False
    """Whether it may be llama-server or Ollama, which tell their windows at /props and /api/ps."""
    runs_weights: bool = False
    """Whether it surely runs the model itself, so that no vendor's window or price applies."""
    switch: Switch = "template"
    needs_limit: bool = False
    """Whether its own limit for a reply is too low for reasoning."""
    silent_seconds: float = 120
    """The default of `--request-timeout`."""
    cache_key: str = ""
    """The field that sends requests with the same start to the same cache."""
    cache_advice: str = ""
    """For a server that never caches."""
    rewrites: frozenset[str] = frozenset()
    """Like `api`, these seed the `Dialect`, which saves one refused request."""
    start_hint: str = "Start the server, or correct --base-url."
    window_hint: str = "Raise the server's context size, or give it as --context-window."


_ONLINE = "Check your network connection."
_BY_HOST = {
    "integrate.api.nvidia.com": Provider(
        nemotron_ids=NEMOTRON_IDS, lists_window=False, needs_limit=True, start_hint=_ONLINE
    ),
    # Its recent models refuse tools together with reasoning on chat completions.
    "api.openai.com": Provider(
        api="responses", lists_window=False, cache_key="prompt_cache_key", start_hint=_ONLINE
    ),
    "api.deepseek.com": Provider(
        switch="thinking", rewrites=frozenset({"always reasoning"}), start_hint=_ONLINE
    ),
    "openrouter.ai": Provider(switch="reasoning", start_hint=_ONLINE),
    "api.anthropic.com": Provider(
        switch="budget",
        lists_window=False,
        needs_limit=True,
        cache_advice="Anthropic's OpenAI-compatible endpoint never caches, so a long task costs several "
        "times as much as through OpenRouter.",
        start_hint=_ONLINE,
    ),
    "generativelanguage.googleapis.com": Provider(switch="effort", start_hint=_ONLINE),
}
OLLAMA = Provider(
    self_hosted=True,
    runs_weights=True,
    switch="effort",
    silent_seconds=1800,  # it sends nothing of a call until all is written
    start_hint="Start Ollama (ollama serve), or correct --base-url.",
    window_hint="Restart Ollama with OLLAMA_CONTEXT_LENGTH=32768, or more.",
)
_BY_PORT = {
    11434: OLLAMA,
    1234: Provider(
        self_hosted=True, runs_weights=True, start_hint="Start LM Studio's server, or correct --base-url."
    ),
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
MARKS_CACHE = re.compile(
    r"(^|[/.])claude-|^~?anthropic/|^qwen/qwen[\d.]*-(coder-)?(max|plus|flash)", re.IGNORECASE
)
"""Models whose prompts a gateway caches only where `cache_control` says so."""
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
EFFORT_REFUSED = re.compile(r"thinking|reasoning|effort", re.IGNORECASE)
"""Servers translate `reasoning_effort`, and refuse it in their own terms."""


def provider_for(url: str) -> Provider:
    parts = urlsplit(url)
    # OpenAI's regions, such as eu.api.openai.com, are subdomains.
    host = re.sub(r".*\.(?=api\.openai\.com$)", "", parts.hostname or "")
    return _BY_HOST.get(host) or _BY_PORT.get(parts.port or 0) or Provider(self_hosted=True)


def is_nemotron(model: str) -> bool:
    return "nemotron" in model.lower()


def nemotron_candidates(served: list[str]) -> list[str]:
    """What the alias means on someone's own server, in the order to try."""
    if not served:
        return ["nemotron", *NEMOTRON_IDS]
    chat_models = [name for name in served if is_nemotron(name) and not _NOT_FOR_CHAT.search(name)]
    # llama-server answers to any name.
    return sorted(chat_models, key=_rank, reverse=True) or ["nemotron"]


def _rank(model: str) -> tuple[object, ...]:
    """The order of `NEMOTRON_IDS`, for any spelling: generation, a large kind, version and size."""
    name = model.lower()
    version = float(found[1]) if (found := re.search(r"nemotron[-_ ]?(\d(\.\d)?)(?![\d.]*b)", name)) else 0
    billions = max(map(float, re.findall(r"(\d+(?:\.\d+)?)b\b", name)), default=0)
    is_large = "ultra" in name or "super" in name
    return name == "nemotron", int(version), is_large, version, "ultra" in name, billions
