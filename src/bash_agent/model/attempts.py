"""What the model has already tried in this turn, so that it can be kept from going round in circles."""

import json
from typing import Any, NamedTuple

from bash_agent.events import NO_CHANGES, Message

_MOST_ATTEMPTS = 12


class Attempt(NamedTuple):
    function: dict[str, str]
    """The tool's name and its arguments."""
    result: dict[str, Any]

    @property
    def failed(self) -> bool:
        return "error" in self.result or bool(self.result.get("exit_code"))

    @property
    def changed_files(self) -> bool:
        return not str(self.result.get("changes", NO_CHANGES)).startswith(NO_CHANGES)


def result_of(message: Message) -> dict[str, Any]:
    """Another program's tool may answer with any text."""
    try:
        result = json.loads(message["content"])
    except (ValueError, RecursionError):
        result = None
    return result if isinstance(result, dict) else {"result": message["content"]}


def recent_attempts(messages: list[Message]) -> list[Attempt]:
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
                attempts.append(Attempt(call["function"], result_of(results[call["id"]])))
    return attempts[::-1]


def fruitless_runs(function: dict[str, str], attempts: list[Attempt]) -> list[Attempt]:
    """The runs of this call since anything happened that could make it turn out differently."""
    runs: list[Attempt] = []
    wanted, keys = _key(function), [_key(attempt.function) for attempt in attempts]
    for number, attempt in enumerate(attempts):
        is_new = keys[number] not in keys[:number]
        if keys[number] == wanted:
            runs.append(attempt)
        elif not attempt.failed and (is_new or attempt.changed_files):
            runs = []
    return runs


def _key(function: dict[str, str]) -> tuple[str, dict[str, Any]]:
    """A space at the end does not make a new command."""
    arguments = json.loads(function["arguments"])
    return function["name"], arguments | {"cmd": str(arguments.get("cmd", "")).strip()}
