"""Deciding whether a reply may be acted on. Nothing is ever guessed or repaired."""

import contextlib
import json
import os
import re
from collections.abc import Container
from typing import Any, NamedTuple

from bash_agent.events import Message
from bash_agent.model import text_calls
from bash_agent.model.call_styles import NativeCalls, Schemas
from bash_agent.model.draft import OUT_OF_ROOM, STUCK, Draft, DraftCall

CUT_OFF = (*OUT_OF_ROOM, "content_filter", "abort")
_PYTHON_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "array": (list,),
    "object": (dict,),
}


class BadReply(Exception):
    """Its message completes "The reply was unusable: ..." for both the user and the model."""


class Checked(NamedTuple):
    message: Message
    reasoning: str
    cut_off: bool


def check(draft: Draft, tools: Schemas, style: NativeCalls, used_ids: Container[str]) -> Checked:
    if draft.finish_reason == STUCK:
        raise BadReply("it kept repeating itself, and was cut short")
    inline, text = text_calls.split_reasoning(draft.content)
    calls, cut_off = draft.calls, draft.finish_reason in CUT_OFF
    if cut_off and text.strip() == draft.reasoning.strip():  # as `force_nonempty_content` has it
        text = ""
    if tools and not calls:
        try:
            text, calls = style.calls_in(text, tools)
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


def _no_constants(name: str) -> None:
    raise ValueError(name)


def _parsed(text: str) -> Any:
    return json.loads(text, object_pairs_hook=_no_repeats, parse_constant=_no_constants)


def _arguments(call: DraftCall, tools: Schemas) -> dict[str, Any]:
    schemas = {tool["name"]: tool.get("parameters") or {} for tool in tools}
    if call.name not in schemas:
        raise BadReply(f"there is no tool {call.name[:60]!r}; the tools are: {', '.join(schemas) or 'none'}")
    try:
        given = _parsed(call.arguments or "{}")
    except (ValueError, RecursionError):
        raise BadReply("the call's arguments are not valid JSON") from None
    if not isinstance(given, dict):
        raise BadReply("the call's arguments are not a JSON object")
    return checked_arguments(given, schemas[call.name])


def checked_arguments(given: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Checks the top level only. What is nested is for the tool itself to judge."""
    properties = schema.get("properties") or {}
    is_open = schema.get("additionalProperties", "properties" not in schema) is not False
    arguments = {name: value for name, value in given.items() if is_open and name not in properties}
    for name, details in properties.items():
        # Of a union, or a reference, nothing is checked.
        kind = str(details.get("type")) if isinstance(details, dict) else ""
        if kind in _PYTHON_TYPES and given.get(name) is not None:
            arguments[name] = _typed(name, given[name], kind)
        elif kind not in _PYTHON_TYPES and name in given:
            arguments[name] = given[name]
        elif name in schema.get("required", ()):
            raise BadReply(f"the call lacks the argument {name!r}")
    if re.search("[\ud800-\udfff]", json.dumps(arguments, ensure_ascii=False)):
        raise BadReply("an argument holds a character that is not text")
    return arguments


def _typed(name: str, value: Any, kind: str) -> Any:
    if kind == "string" and name != "cmd" and type(value) in (int, float):
        return str(value)
    # Calls written as tags hold every value as text.
    if kind != "string" and isinstance(value, str):
        with contextlib.suppress(ValueError, RecursionError):
            value = _parsed(value)
    # For JSON Schema, 5.0 is an integer. A larger float has lost digits.
    if kind == "integer" and type(value) is float and value.is_integer() and abs(value) < 2**53:
        return int(value)
    if type(value) not in _PYTHON_TYPES[kind]:
        raise BadReply(f"the argument {name!r} is not of type {kind}")
    if kind == "string" and "\0" in value:
        raise BadReply(f"the argument {name!r} holds a character that is not text")
    if name == "cmd" and kind == "string" and not value.strip():
        raise BadReply("the command is empty")
    return value
