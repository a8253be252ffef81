"""A conversation's calls and their results: pairing them up, and finding what the model has tried."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from bash_agent.events import Message


def result_message(call_id: str, content: dict[str, Any]) -> Message:
    return {"role": "tool", "tool_call_id": call_id, "content": json.dumps(content)}


def result_fields(content: str) -> dict[str, Any] | None:
    """None unless it is a JSON object. Another program's tool may answer with any text."""
    try:
        result = json.loads(content)
    except (ValueError, RecursionError):
        return None
    return result if isinstance(result, dict) else None


def result_of(message: Message) -> dict[str, Any]:
    result = result_fields(message["content"])
    return {"result": message["content"]} if result is None else result


def with_note(content: str, note: str) -> str:
    """A result's content, with something more for the model to know."""
    if (result := result_fields(content)) is None:
        return f"{content}\n{note}"
    return json.dumps(result | {"note": f"{result.get('note', '')} {note}".lstrip()}, ensure_ascii=False)


def command_of(function: dict[str, str]) -> str:
    """Empty for a tool that takes none."""
    return str(json.loads(function["arguments"]).get("cmd", ""))


def paired(messages: list[Message], why: str) -> list[Message]:
    """Each call followed by one result, in order, with `why` as the error of a call that has none.

    Servers refuse anything else. Calls at the very end may still get their results, so they stay open.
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


_MOST_ATTEMPTS = 12
_WAITS = re.compile(r"\b(sleep|wait|inotifywait)\b|--retry\b")


Unchanged = Mapping[str, bool]
"""By id, the calls that were watched and changed no files: whether the watch covered every folder."""


class Attempt(NamedTuple):
    function: dict[str, str]
    """The tool's name and its arguments."""
    result: dict[str, Any]
    changed_files: bool
    surely_unchanged: bool
    """Neither this nor `changed_files` holds if nothing could watch the call, as on a remote target."""

    @classmethod
    def of(cls, function: dict[str, str], message: Message, unchanged: Unchanged) -> "Attempt":
        result, call_id = result_of(message), message["tool_call_id"]
        watched = "changes" in result
        return cls(
            function,
            result,
            changed_files=watched and call_id not in unchanged,
            surely_unchanged=watched and unchanged.get(call_id, False),
        )

    @property
    def waited(self) -> bool:
        """It let time pass, in which a server or a job may have got further."""
        return "error" not in self.result and bool(_WAITS.search(command_of(self.function)))

    @property
    def failed(self) -> bool:
        return "error" in self.result or bool(self.result.get("exit_code"))


def recent_attempts(messages: list[Message], unchanged: Unchanged) -> list[Attempt]:
    """The latest since the user last spoke, oldest first."""
    results: dict[str, Message] = {}
    attempts: list[Attempt] = []
    for message in reversed(messages):
        if message["role"] == "user" or len(attempts) >= _MOST_ATTEMPTS:
            break
        if message["role"] == "tool":
            results[message["tool_call_id"]] = message
        for call in reversed(message.get("tool_calls", ())):
            if call["id"] in results:
                attempts.append(Attempt.of(call["function"], results[call["id"]], unchanged))
    return attempts[::-1]


def fruitless_runs(function: dict[str, str], attempts: list[Attempt]) -> list[Attempt]:
    """The runs of this call since anything happened that could make it turn out differently."""
    runs: list[Attempt] = []
    wanted, keys = _key(function), [_key(attempt.function) for attempt in attempts]
    for number, attempt in enumerate(attempts):
        is_new = keys[number] not in keys[:number]
        if keys[number] == wanted:
            runs.append(attempt)
        elif attempt.waited or (not attempt.failed and (is_new or attempt.changed_files)):
            runs = []
    return runs


def _key(function: dict[str, str]) -> tuple[str, dict[str, Any]]:
    """A space at the end does not make a new command."""
    arguments = json.loads(function["arguments"])
    return function["name"], arguments | {"cmd": str(arguments.get("cmd", "")).strip()}
