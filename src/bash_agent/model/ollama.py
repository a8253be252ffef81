"""Ollama cuts a prompt that is too long and says nothing, so its window and its counts are watched."""

import json
from typing import Any

from bash_agent.events import Message

FINGERPRINT = "fp_ollama"
_IMAGE_BYTES = 768 * 4


def is_process_list(page: Any) -> bool:
    """Whether this is what Ollama answers at /api/ps."""
    return isinstance(page, dict) and isinstance(page.get("models"), list)


def loaded_window(page: Any, model: str) -> int | None:
    """The window that /api/ps gives for `model`, which it lists only while that is loaded."""
    names = {model.lower(), f"{model.lower()}:latest"}
    for entry in page["models"] if is_process_list(page) else []:
        if isinstance(entry, dict) and names & {str(entry.get(key)).lower() for key in ("name", "model")}:
            size = entry.get("context_length")
            return size if isinstance(size, int) and size > 0 else None
    return None


def window_if_cut(prompt_tokens: int) -> int | None:
    """The window that this count implies: a cut prompt is left with half of it, and 2 or 3 tokens more."""
    half = prompt_tokens & ~3
    return 2 * half if prompt_tokens - half >= 2 and half >= 1024 and half % 512 == 0 else None


def prompt_bytes(messages: list[Message], tools: list[dict[str, Any]]) -> int:
    texts = [json.dumps(tools), *(message["content"] for message in messages)]
    texts += [call["function"]["arguments"] for each in messages for call in each.get("tool_calls", ())]
    images = sum(len(message.get("images") or ()) for message in messages)
    return sum(len(text.encode(errors="replace")) for text in texts) + images * _IMAGE_BYTES
