"""OpenAI's Responses protocol, in terms of the same messages and drafts as chat completions."""

from collections.abc import Iterable, Iterator
from typing import Any

from bash_agent.events import Message, Notice
from bash_agent.model.draft import Draft, DraftCall
from bash_agent.model.failures import Refusal
from bash_agent.model.progress import Progress

PATH = "/responses"
FIELD_NAMES = {"max_tokens": "max_output_tokens", "reasoning_effort": "reasoning", "summary": "reasoning"}
"""By their names in chat completions, which has no `summary`."""


def request(messages: list[Message], tools: list[dict[str, Any]], fields: dict[str, Any]) -> dict[str, Any]:
    fields = dict(fields)
    reasoning = {"effort": fields.pop("reasoning_effort", None), "summary": fields.pop("summary", None)}
    if any(reasoning.values()):
        fields["reasoning"] = {name: value for name, value in reasoning.items() if value}
    if isinstance(choice := fields.get("tool_choice"), dict) and "function" in choice:
        fields = fields | {"tool_choice": {"type": "function", **choice["function"]}}
    return {
        **{FIELD_NAMES.get(name, name): value for name, value in fields.items()},
        "input": [item for message in messages for item in _items(message)],
        "tools": [{"type": "function", "strict": False, **tool} for tool in tools],
        # Nothing is stored there, so the reasoning travels with the conversation.
        "store": False,
        "include": ["reasoning.encrypted_content"],
    }


def _items(message: Message) -> Iterator[dict[str, Any]]:
    if message["role"] == "tool":
        yield {
            "type": "function_call_output",
            "call_id": message["tool_call_id"],
            "output": message["content"],
        }
        return
    yield from message.get("reasoning_items", [])
    content, phases = message["content"], message.get("phases")
    if images := message.get("images"):
        text = [{"type": "input_text", "text": content}] if content else []
        pictures = [{"type": "input_image", "image_url": url, "detail": "auto"} for url in images]
        yield {"role": message["role"], "content": text + pictures}
    elif phases:
        # If the text has been edited or shortened since, what the model first wrote must not go back.
        intact = _joined(_shown(phases, "tool_calls" in message)) == content
        parts = phases if intact else [phases[-1] | {"content": content}]
        yield from ({"role": "assistant", **part} for part in parts if part["content"])
    elif content:
        yield {"role": message["role"], "content": content}
    for call in message.get("tool_calls", []):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def read(events: Iterable[dict[str, Any] | None], progress: Progress) -> Draft:
    writing = None
    for event in filter(None, events):
        match event.get("type"):
            case "response.output_text.delta":
                index = event.get("output_index", 0)
                progress.text(("" if writing in (None, index) else "\n\n") + event["delta"])
                writing = index
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                progress.text(event["delta"], reasoning=True)
            case "response.function_call_arguments.delta":
                progress.arguments(event["delta"])
            case "response.failed":
                raise Refusal(200, {"error": event["response"].get("error") or "the response failed"})
            case "response.completed":
                return _draft(event["response"], "stop", progress)
            case "response.incomplete":
                return _draft(event["response"], _why_incomplete(event["response"]), progress)
            case None if event.get("object") == "response":
                return _draft(
                    event, "stop" if event["status"] == "completed" else _why_incomplete(event), progress
                )
    return Draft()


def _why_incomplete(response: dict[str, Any]) -> str:
    is_filtered = (response.get("incomplete_details") or {}).get("reason") == "content_filter"
    return "content_filter" if is_filtered else "length"


def _draft(response: dict[str, Any], finish_reason: str, progress: Progress) -> Draft:
    draft = Draft(finish_reason=finish_reason)
    draft.count(response.get("usage") or {})
    parts = []
    for item in response["output"]:
        if item["type"] == "message":
            text = "".join(part.get("text") or part.get("refusal", "") for part in item["content"])
            parts.append({"content": text} | ({"phase": item["phase"]} if item.get("phase") else {}))
        elif item["type"] == "function_call":
            draft.calls.append(DraftCall(item["call_id"], item["name"], item["arguments"]))
        elif item["type"] == "reasoning":
            draft.reasoning += "".join(
                part["text"] for part in item.get("summary") or item.get("content") or []
            )
            draft.echo.setdefault("reasoning_items", []).append(item)
    shown = _shown(parts, bool(draft.calls))
    draft.content = _joined(shown)
    if commentary := _joined([part for part in parts if part not in shown]):
        progress.emit(Notice(commentary))
    if any("phase" in part for part in parts):
        draft.echo["phases"] = parts
    return draft


def _shown(parts: list[dict[str, str]], has_calls: bool) -> list[dict[str, str]]:
    """The parts that make up the message's text. An answer leaves out the commentary that led to it."""
    answer = [part for part in parts if part.get("phase") != "commentary" and part["content"].strip()]
    return parts if has_calls or not answer else answer


def _joined(parts: list[dict[str, str]]) -> str:
    return "\n\n".join(filter(None, (part["content"].strip() for part in parts)))
