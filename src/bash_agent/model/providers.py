"""How endpoints differ, as data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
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
    has_props: bool = False
    """Whether it may be llama-server, whose /props tells the window and whether tools work."""
    assistant_defaults: Mapping[str, str] = field(default_factory=dict)
    """Fields that every earlier assistant message must have, even if empty."""
    start_hint: str = "Start the server, or correct --base-url."
    window_hint: str = "Raise the server's context size, or give it as --context-window."


_ONLINE = "Check your network connection."
_BY_HOST = {
    "integrate.api.nvidia.com": Provider(nemotron_ids=NEMOTRON_IDS, lists_window=False, start_hint=_ONLINE),
    # Its recent models refuse tools together with reasoning on chat completions.
    "api.openai.com": Provider(api="responses", lists_window=False, start_hint=_ONLINE),
    "api.deepseek.com": Provider(assistant_defaults={"reasoning_content": ""}, start_hint=_ONLINE),
    "openrouter.ai": Provider(start_hint=_ONLINE),
    "generativelanguage.googleapis.com": Provider(start_hint=_ONLINE),
}
_BY_PORT = {
    11434: Provider(
        start_hint="Start Ollama (ollama serve), or correct --base-url.",
        window_hint="Restart Ollama with OLLAMA_CONTEXT_LENGTH=32768, or give its size as --context-window.",
    ),
    1234: Provider(start_hint="Start LM Studio's server, or correct --base-url."),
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
            r"prompt is too long",
        ]
    ),
    re.IGNORECASE,
)
WINDOW_IN_OVERFLOW = re.compile(r'(?:maximum context length is |n_ctx"?: ?|number of tokens allowed \()(\d+)')
TOOLS_REFUSED = re.compile(
    r"enable-auto-tool-choice|--jinja"
    r"|(not support|unsupported|unknown|unrecognized|no endpoints).{0,60}\btool"
    r"|\b(tools?|tool_choice|function.calling)\b.{0,60}(not supported|unsupported|not allowed|not permitted)",
    re.IGNORECASE,
)
OPTIONAL_FIELDS = ("stream_options", "chat_template_kwargs", "temperature", "top_p", *REASONING_FIELDS)
"""Left out from then on if the server's error names one and matches `FIELD_REFUSED`."""
FIELD_REFUSED = re.compile(
    r"unsupported|not support|unknown|unrecognized|not permitted|not allowed", re.IGNORECASE
)


def provider_for(url: str) -> Provider:
    parts = urlsplit(url)
    return _BY_HOST.get(parts.hostname or "") or _BY_PORT.get(parts.port or 0) or Provider(has_props=True)


def nemotron_candidates(served: list[str]) -> list[str]:
    """What the alias means on someone's own server, in the order to try."""
    if not served:
        return ["nemotron", *NEMOTRON_IDS]
    preferred = [name for name in ("nemotron", *NEMOTRON_IDS) if name in served]
    others = [name for name in served if "nemotron" in name.lower() and name not in preferred]
    # llama-server answers to any name.
    return preferred + others or ["nemotron"]
