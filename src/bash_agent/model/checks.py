"""Deciding whether a reply may be acted on. Nothing is ever guessed or repaired."""

import json
import os
import re
from collections.abc import Container
from typing import Any, NamedTuple

from bash_agent.events import Message
from bash_agent.model import text_calls
from bash_agent.model.draft import Draft, DraftCall

_CUT_OFF = ("length", "max_tokens", "content_filter", "abort")


class BadReply(Exception):
    """Its message completes "The reply was unusable: ..." for both the user and the model."""


class Checked(NamedTuple):
    message: Message
    reasoning: str
    cut_off: bool


def check(draft: Draft, tools: list[dict[str, Any]], *, text_mode: bool, used_ids: Container[str]) -> Checked:
    inline, text = text_calls.split_reasoning(draft.content)
    calls, cut_off = draft.calls, draft.finish_reason in _CUT_OFF
    if tools and not calls:
        try:
            text, calls = text_calls.tagged_calls(text)
            if text_mode and not calls:
                text, calls = text_calls.json_action(text, [tool["name"] for tool in tools])
        except text_calls.MalformedCall as error:
            raise BadReply("the call was cut off" if cut_off else str(error)) from None
    if calls and cut_off:
        raise BadReply("the call was cut off")
    if not calls and not text.strip():
        raise BadReply(
            "it was cut off while reasoning" if cut_off else "it was empty, with neither text nor a call"
        )
    message: Message = {"role": "assistant", "content": text.strip().encode(errors="replace").decode()}
    ids: list[str] = []
    for call in calls:
        # Nine letters and digits suit the strictest servers.
        ids.append(
            call.id if call.id and call.id not in used_ids and call.id not in ids else os.urandom(5).hex()[:9]
        )
        arguments = json.dumps(_arguments(call, tools), ensure_ascii=False)
        entry = {"id": ids[-1], "type": "function", "function": {"name": call.name, "arguments": arguments}}
        extra = {"extra_content": call.extra_content} if call.extra_content else {}
        message.setdefault("tool_calls", []).append(entry | extra)
    return Checked(message, draft.reasoning + inline, cut_off)


def _no_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(unique := dict(pairs)) != len(pairs):
        raise ValueError
    return unique


def _arguments(call: DraftCall, tools: list[dict[str, Any]]) -> dict[str, Any]:
    schemas = {tool["name"]: tool["parameters"] for tool in tools}
    if call.name not in schemas:
        raise BadReply(f"there is no tool {call.name[:60]!r}; the tools are: {', '.join(schemas) or 'none'}")
    try:
        given = json.loads(call.arguments or "{}", object_pairs_hook=_no_repeats)
    except (ValueError, RecursionError):
        raise BadReply("the call's arguments are not valid JSON") from None
    if not isinstance(given, dict):
        raise BadReply("the call's arguments are not a JSON object")
    arguments = {}
    for name, schema in schemas[call.name]["properties"].items():
        if given.get(name) is not None:
            arguments[name] = _typed(name, given[name], schema["type"])
        elif name in schemas[call.name]["required"]:
            raise BadReply(f"the call lacks the argument {name!r}")
    return arguments


def _typed(name: str, value: Any, kind: str) -> str | int:
    # Calls written as tags have no types.
    if kind == "integer" and re.fullmatch(r"-?[0-9]{1,12}", str(value).strip()):
        return int(value)
    if kind == "string" and name != "cmd" and type(value) in (int, float):
        return str(value)
    if kind != "string" or not isinstance(value, str):
        raise BadReply(f"the argument {name!r} is not of type {kind}")
    if re.search("[\0\ud800-\udfff]", value):
        raise BadReply(f"the argument {name!r} holds a character that is not text")
    if name == "cmd" and not value.strip():
        raise BadReply("the command is empty")
    return value
