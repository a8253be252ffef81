"""OpenAI's Responses protocol, in terms of the same messages and drafts as chat completions."""

from collections.abc import Iterable, Iterator
from typing import Any

from bash_agent.events import Emit, Message, Streamed
from bash_agent.model.draft import Draft, DraftCall, usage_of
from bash_agent.model.failures import Refusal

PATH = "/responses"


def request(messages: list[Message], tools: list[dict[str, Any]]) -> dict[str, Any]:
    return {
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
    if message["content"]:
        yield {"role": message["role"], "content": message["content"]}
    for call in message.get("tool_calls", []):
        yield {"type": "function_call", "call_id": call["id"], **call["function"]}


def read(events: Iterable[dict[str, Any] | None], emit: Emit) -> Draft:
    for event in filter(None, events):
        match event.get("type"):
            case "response.output_text.delta":
                emit(Streamed(event["delta"]))
            case "response.reasoning_summary_text.delta":
                emit(Streamed(event["delta"], reasoning=True))
            case "response.failed":
                raise Refusal(200, event["response"])
            case "response.completed":
                return _draft(event["response"], "stop")
            case "response.incomplete":
                return _draft(event["response"], "length")
    return Draft()


def _draft(response: dict[str, Any], finish_reason: str) -> Draft:
    usage = response.get("usage") or {}
    draft = Draft(
        finish_reason=finish_reason, usage=usage_of(usage.get("input_tokens"), usage.get("output_tokens"))
    )
    for item in response["output"]:
        if item["type"] == "message":
            draft.content += "".join(part.get("text") or part.get("refusal", "") for part in item["content"])
        elif item["type"] == "function_call":
            draft.calls.append(DraftCall(item["call_id"], item["name"], item["arguments"]))
        elif item["type"] == "reasoning":
            draft.reasoning += "".join(part["text"] for part in item.get("summary", []))
            draft.echo.setdefault("reasoning_items", []).append(item)
    return draft
