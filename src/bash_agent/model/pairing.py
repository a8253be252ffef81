"""Servers refuse a conversation in which a call has no result, or a result no call."""

import json
from typing import Any

from bash_agent.events import Message


def result_message(call_id: str, content: dict[str, Any]) -> Message:
    return {"role": "tool", "tool_call_id": call_id, "content": json.dumps(content)}


def paired(messages: list[Message], why: str) -> list[Message]:
    """Each call followed by one result, in order, with `why` as the error of a call that has none.

    Calls at the very end may still get their results, so they stay open.
    """
    whole: list[Message] = []
    results: dict[str, Message | None] = {}
    for message in messages:
        if message["role"] != "tool":
            for call_id, result in results.items():
                whole.append(result or result_message(call_id, {"error": why}))
            whole.append(message)
            results = {call["id"]: None for call in message.get("tool_calls", ())}
        elif results.get(message["tool_call_id"], message) is None:
            results[message["tool_call_id"]] = message
    return [*whole, *filter(None, results.values())]
