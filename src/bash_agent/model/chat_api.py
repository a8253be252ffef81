"""The chat-completions protocol."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from bash_agent.events import Emit, Message, Streamed
from bash_agent.model.draft import Draft, DraftCall, usage_of
from bash_agent.model.failures import Refusal
from bash_agent.model.providers import REASONING_FIELDS

PATH = "/chat/completions"


def request(messages: list[Message], tools: list[dict[str, Any]]) -> dict[str, Any]:
    body = {"messages": messages, "stream_options": {"include_usage": True}}
    return body | ({"tools": [{"type": "function", "function": tool} for tool in tools]} if tools else {})


def read(events: Iterable[dict[str, Any] | None], emit: Emit) -> Draft:
    """Assemble stream chunks, or one whole completion. None stands for the server's end mark."""
    draft = Draft()
    texts: dict[str, list[str]] = defaultdict(list)
    by_index: dict[int | None, DraftCall] = {}
    for event in events:
        if event is None:
            draft.finish_reason = draft.finish_reason or "stop"
            break
        if usage := event.get("usage"):
            draft.usage = usage_of(usage.get("prompt_tokens"), usage.get("completion_tokens"))
        for choice in (event.get("choices") or [])[:1]:
            if choice.get("error") or choice.get("finish_reason") == "error":
                raise Refusal(200, choice)
            delta = choice.get("delta") or choice.get("message") or {}
            thoughts = {name: delta[name] for name in REASONING_FIELDS if isinstance(delta.get(name), str)}
            for name, piece in thoughts.items():
                texts[name].append(piece)
            if thought := next(filter(None, thoughts.values()), ""):
                emit(Streamed(thought, reasoning=True))
            if piece := _text(delta.get("content") or delta.get("refusal")):
                texts["content"].append(piece)
                emit(Streamed(piece))
            for detail in delta.get("reasoning_details") or []:
                _add_detail(draft.echo.setdefault("reasoning_details", []), detail)
            for fragment in delta.get("tool_calls") or []:
                _add_fragment(draft.calls, by_index, fragment)
            draft.finish_reason = choice.get("finish_reason") or draft.finish_reason
    draft.content = "".join(texts.pop("content", []))
    draft.echo |= {name: "".join(pieces) for name, pieces in texts.items()}
    draft.reasoning = next((draft.echo[name] for name in texts if draft.echo[name]), "")
    return draft


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return str(content or "")


def _add_detail(details: list[dict[str, Any]], piece: dict[str, Any]) -> None:
    """Text arrives in pieces that make up one signed block; an encrypted block arrives whole."""
    key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""))
    last = details[-1] if details else {}
    if (
        key
        and not last.get("signature")
        and all(last.get(name) == piece.get(name) for name in ("type", "index"))
    ):
        text = (last.get(key) or "") + (piece.get(key) or "")
        last |= {name: value for name, value in piece.items() if value} | {key: text}
    else:
        details.append(dict(piece))


def _add_fragment(calls: list[DraftCall], by_index: dict[int | None, DraftCall], fragment: Any) -> None:
    index, function = fragment.get("index"), fragment.get("function") or {}
    call, call_id, name = by_index.get(index), str(fragment.get("id") or ""), function.get("name") or ""
    arguments = function.get("arguments") or ""
    # Some servers give every call the same index, or none: a name after whole arguments starts the next.
    repeats = call is not None and call_id == call.id and not arguments
    if call is None or (name and call.name and not repeats and _is_whole(call.arguments)):
        call = by_index[index] = DraftCall()
        calls.append(call)
    call.id = call.id or call_id
    if name != call.name:
        call.name += name
    call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
    call.extra_content = fragment.get("extra_content") or call.extra_content


def _is_whole(arguments: str) -> bool:
    try:
        return isinstance(json.loads(arguments), dict)
    except ValueError:
        return False
