"""The chat-completions protocol."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from bash_agent.events import Message
from bash_agent.model.draft import Draft, DraftCall
from bash_agent.model.failures import Refusal
from bash_agent.model.progress import Progress
from bash_agent.model.providers import REASONING_FIELDS

PATH = "/chat/completions"
_NOT_SENT = {"images", "reasoning_items", "phases"}
_LONGEST_NAME = 200
# Added to the reply's size for each call or reasoning block, so that endless empty ones reach the limit too.
_PART_CHARACTERS = 100


def request(messages: list[Message], tools: list[dict[str, Any]], fields: dict[str, Any]) -> dict[str, Any]:
    body = {**fields, "messages": list(map(_message, messages)), "stream_options": {"include_usage": True}}
    return body | ({"tools": [{"type": "function", "function": tool} for tool in tools]} if tools else {})


def _message(message: Message) -> Message:
    if _NOT_SENT.isdisjoint(message):
        return message
    sent = {name: value for name, value in message.items() if name not in _NOT_SENT}
    if images := message.get("images"):
        text = [{"type": "text", "text": message["content"]}] if message["content"] else []
        sent["content"] = [*text, *({"type": "image_url", "image_url": {"url": url}} for url in images)]
    return sent


def with_cache_marks(body: dict[str, Any]) -> dict[str, Any]:
    """The prompt is cached up to each mark: the system's part, the last request's end, and this one's."""
    messages = list(body["messages"])
    last_reply = max((at for at, each in enumerate(messages) if each["role"] == "assistant"), default=1)
    for at in {0, max(last_reply - 1, 0), len(messages) - 1}:
        if content := messages[at]["content"]:
            *parts, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
            marked = last | {"cache_control": {"type": "ephemeral"}}
            messages[at] = messages[at] | {"content": [*parts, marked]}
    return body | {"messages": messages}


def read(events: Iterable[dict[str, Any] | None], progress: Progress) -> Draft:
    """Assemble stream chunks, or one whole completion. None stands for the server's end mark."""
    draft = Draft()
    texts: dict[str, list[str]] = defaultdict(list)
    reasoning: list[str] = []
    calls, details = _Calls(progress), _Details(progress)
    for event in events:
        if event is None:
            draft.finish_reason = draft.finish_reason or "stop"
            break
        draft.fingerprint = event.get("system_fingerprint") or draft.fingerprint
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            draft.count(usage)
        for choice in (event.get("choices") or [])[:1]:
            if choice.get("error") or choice.get("finish_reason") == "error":
                raise Refusal(200, choice)
            delta = choice.get("delta") or choice.get("message") or {}
            thoughts = {name: delta[name] for name in REASONING_FIELDS if isinstance(delta.get(name), str)}
            for name, piece in thoughts.items():
                texts[name].append(piece)
            if thought := next(filter(None, thoughts.values()), "") or _thought_in_parts(delta):
                reasoning.append(thought)
                progress.text(thought, reasoning=True)
            if piece := _text(delta.get("content") or delta.get("refusal")):
                texts["content"].append(piece)
                progress.text(piece)
            for detail in delta.get("reasoning_details") or []:
                details.add(detail)
            for fragment in delta.get("tool_calls") or []:
                calls.add(fragment)
            draft.finish_reason = choice.get("finish_reason") or draft.finish_reason
    draft.calls = calls.finish()
    if blocks := details.finish():
        draft.echo["reasoning_details"] = blocks
    draft.content = "".join(texts.pop("content", []))
    draft.echo |= {name: "".join(pieces) for name, pieces in texts.items()}
    draft.reasoning = "".join(reasoning)
    return draft


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return str(content or "")


def _thought_in_parts(delta: dict[str, Any]) -> str:
    """Mistral's reasoning is a part of the content, and some servers have it only in the details."""
    parts = delta["content"] if isinstance(delta.get("content"), list) else []
    thoughts = [_text(part.get("thinking")) for part in parts if part.get("type") == "thinking"]
    details = delta.get("reasoning_details") or []
    return "".join([*thoughts, *(each.get("text") or each.get("summary") or "" for each in details)])


class _Details:
    """Text arrives in pieces that make up one signed block; an encrypted block arrives whole."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._blocks: list[tuple[dict[str, Any], str, list[str]]] = []

    def add(self, piece: dict[str, Any]) -> None:
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(piece.get("type", ""), "")
        last = self._blocks[-1][0] if self._blocks else {}
        same = all(last.get(name) == piece.get(name) for name in ("type", "index"))
        if key and same and not last.get("signature"):
            last |= {name: value for name, value in piece.items() if value}
        else:
            self._progress.count(_PART_CHARACTERS)
            self._blocks.append((dict(piece), key, []))
        if text := piece.get(key):
            self._blocks[-1][2].append(text)

    def finish(self) -> list[dict[str, Any]]:
        return [block | {key: "".join(texts)} if texts else block for block, key, texts in self._blocks]


class _Arguments:
    """One call's argument text. Each piece is looked at once at most, however often `is_closed` is asked."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._scanned = self._depth = 0
        self._opened = self._in_string = self._escaped = False

    def is_closed(self) -> bool:
        unread, self._scanned = "".join(self.pieces[self._scanned :]), len(self.pieces)
        for mark in re.findall(r'["{}\\]|[^"{}\\]+', unread):
            if self._escaped or mark == "\\":
                self._escaped = not self._escaped
            elif mark == '"':
                self._in_string = not self._in_string
            elif not self._in_string and mark in ("{", "}"):
                self._opened, self._depth = True, self._depth + (1 if mark == "{" else -1)
        return self._opened and not self._depth


class _Calls:
    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._calls: list[tuple[DraftCall, _Arguments]] = []
        self._by_index: dict[int | None, tuple[DraftCall, _Arguments]] = {}

    def add(self, fragment: dict[str, Any]) -> None:
        index, function = fragment.get("index"), fragment.get("function") or {}
        call_id, name = str(fragment.get("id") or ""), function.get("name") or ""
        piece = function.get("arguments") or ""
        call, arguments = self._by_index.get(index) or self._start(index)
        # Some servers give every call the same index, or none: a name after whole arguments starts the next.
        repeats = call_id == call.id and not piece
        if name and call.name and not repeats and arguments.is_closed():
            call, arguments = self._start(index)
        call.id = call.id or call_id
        if name and name != call.name:
            self._progress.count(len(name))
            call.name = (call.name + name)[:_LONGEST_NAME]
        arguments.pieces.append(piece if isinstance(piece, str) else json.dumps(piece))
        self._progress.arguments(arguments.pieces[-1])
        call.extra_content = fragment.get("extra_content") or call.extra_content

    def _start(self, index: int | None) -> tuple[DraftCall, _Arguments]:
        self._progress.count(_PART_CHARACTERS)
        self._by_index[index] = DraftCall(), _Arguments()
        self._calls.append(self._by_index[index])
        return self._calls[-1]

    def finish(self) -> list[DraftCall]:
        return [replace(call, arguments="".join(arguments.pieces)) for call, arguments in self._calls]
