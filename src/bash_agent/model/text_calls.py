"""Reasoning and calls that a model wrote into its text."""

import json
import re
from typing import Any

from bash_agent.events import Message
from bash_agent.model.draft import DraftCall

_TAGS = {"<tool_call>": "</tool_call>", "<TOOLCALL>": "</TOOLCALL>", "[TOOL_REQUEST]": "[END_TOOL_REQUEST]"}
OPENER = re.compile("|".join(map(re.escape, _TAGS)))
_FUNCTION = re.compile(r"\s*<function=([\w.-]+)>(.*)</function>\s*", re.DOTALL)
_PARAMETER = re.compile(r"\s*<parameter=([\w.-]+)>\n?(.*?)\n?</parameter>\s*", re.DOTALL)
_THOUGHT = re.compile(r"\s*<think>(.*?)(?:</think>|\Z)", re.DOTALL)
_FENCE = re.compile(r"^ {0,3}(?:```|~~~)", re.MULTILINE)
_ACTION = re.compile(r'(?:^[ \t]*```\w*\s*|^[ \t]*|(?<=[.:!。：]) *)(\{\s*"\w+"\s*:)', re.MULTILINE)
_EXAMPLE = re.compile(
    r"(\b(example|for instance|e\.g|looks like( this)?:|look like|like (this|so)|such as|(format|syntax) is"
    r"|(would|could|might) (write|be|look|send|emit|use|call))(?!\w)|例如|示例|比如)[^.。\n]*[.。]?$",
    re.IGNORECASE,
)


class MalformedCall(Exception):
    """The model clearly began a call, but did not write a whole one."""


def _quoted(before: str) -> bool:
    """Whether text that follows `before` stands in code, in a quotation or in a sentence."""
    line = before.rpartition("\n")[2]
    in_code = len(_FENCE.findall(before)) % 2 or line.count("`") % 2 or line.startswith(("    ", "\t", ">"))
    in_sentence = line.strip() and not line.rstrip().endswith((*".:!。：！",))
    return bool(in_code or in_sentence or _EXAMPLE.search(before.rstrip()[-200:]))


def split_reasoning(content: str) -> tuple[str, str]:
    """Reasoning and the rest. A template may have written the opening tag itself."""
    thoughts, end = [], 0
    while thought := _THOUGHT.match(content, end):
        thoughts.append(thought[1])
        end = thought.end()
    if thoughts:
        return "".join(thoughts).strip(), content[end:].lstrip()
    before, tag, rest = content.partition("</think>")
    opened = re.search(r"(?m)^<think>", before)
    # Only a mention: in code, or inside the argument of a call.
    mentioned = before.endswith("`") or len(_FENCE.findall(before)) % 2 or _inside_call(before)
    if (
        opened
        and not len(_FENCE.findall(before[: opened.start()])) % 2
        and not _inside_call(before[: opened.start()])
    ):
        return before[opened.end() :].strip(), (before[: opened.start()] + rest).lstrip()
    if tag and not mentioned and "<think>" not in before:
        return before.strip(), rest.lstrip()
    return "", content


def _inside_call(before: str) -> bool:
    begun = before.lstrip()
    unclosed = any(begun.startswith(opener) and closer not in begun for opener, closer in _TAGS.items())
    return unclosed or begun.startswith('{"')


def visible_so_far(content: str) -> str:
    """What is safe to show of a reply that is still arriving."""
    text = split_reasoning(content)[1]
    if call := OPENER.search(text) or re.search(r'(?m)^(```json\s*)?\{\s*"(tool|name)"', text):
        return text[: call.start()]
    for tag in ("<think>", "</think>", *_TAGS):
        for length in range(len(tag) - 1, 0, -1):
            if text.endswith(tag[:length]):
                return text[:-length]
    return text


def tagged_calls(text: str) -> tuple[str, list[DraftCall]]:
    """The prose, and the calls that end it. A call that is quoted, or followed by prose, is an example."""
    for opener in OPENER.finditer(text):
        if not _quoted(text[: opener.start()]) and (bodies := _bodies(text[opener.start() :])):
            return text[: opener.start()].rstrip(), [call for body in bodies for call in _calls_in(body)]
    return text, []


def _bodies(rest: str) -> list[str]:
    bodies = []
    while rest := rest.lstrip():
        if not (opener := OPENER.match(rest)):
            return []
        body, closer, rest = rest[opener.end() :].partition(_TAGS[opener[0]])
        if not closer:
            if body.strip() and not body.lstrip().startswith(("{", "[", "<")):
                return []
            raise MalformedCall("the call has no closing tag")
        bodies.append(body)
    return bodies


def _calls_in(body: str) -> list[DraftCall]:
    if function := _FUNCTION.fullmatch(body):
        if _PARAMETER.sub("", function[2]).strip():
            raise MalformedCall("a parameter is not closed")
        return [DraftCall(name=function[1], arguments=json.dumps(dict(_PARAMETER.findall(function[2]))))]
    try:
        parsed = json.loads(body)
    except (ValueError, RecursionError):
        raise MalformedCall("the call is not valid JSON") from None
    return [_call(item) for item in (parsed if isinstance(parsed, list) else [parsed])]


def _call(item: Any) -> DraftCall:
    if not isinstance(item, dict):
        raise MalformedCall("the call is not a JSON object")
    name = next((item[key] for key in ("tool", "name", "action") if key in item), "")
    arguments = next(
        (item[key] for key in ("arguments", "parameters", "args", "action_input") if key in item), item
    )
    return DraftCall(
        name=str(name), arguments=arguments if isinstance(arguments, str) else json.dumps(arguments)
    )


def json_action(text: str, names: list[str]) -> tuple[str, list[DraftCall]]:
    """For `--tool-calls text`: the prose, and the JSON actions that end it, fenced or not."""
    for start in _ACTION.finditer(text):
        before, rest, calls = text[: start.start()], text[start.start(1) :], []
        if _quoted(before):
            continue
        while rest.startswith("{"):
            try:
                item, end = json.JSONDecoder().raw_decode(rest)
            except (ValueError, RecursionError):
                if re.match(r'\{\s*"tool"', rest) or any(name in rest[:60] for name in names):
                    raise MalformedCall("the action is not valid JSON") from None
                break
            if "tool" not in item and _call(item).name not in names:
                break
            calls.append(_call(item))
            rest = re.sub(r"^(\s|```\w*)*", "", rest[end:])
        if calls and not rest:
            return before.rstrip(), calls
    return text, []


def describe_tools(tools: list[dict[str, Any]]) -> str:
    listing = "\n".join(json.dumps(tool, ensure_ascii=False) for tool in tools)
    return (
        "\n\nTo use a tool, end your reply with one JSON object on a line of its own, and stop:\n"
        '{"tool": "exec_bash_command", "arguments": {"cmd": "ls"}}\n'
        f"To answer the user, write no such object. The tools:\n{listing}"
    )


def as_text(message: Message) -> Message:
    """The message for a server that knows neither calls nor the tool role."""
    if message["role"] == "tool":
        return {"role": "user", "content": f"Tool result: {message['content']}"}
    if "tool_calls" not in message:
        return message
    functions = [call["function"] for call in message["tool_calls"]]
    actions = [f'{{"tool": "{each["name"]}", "arguments": {each["arguments"]}}}' for each in functions]
    return {"role": "assistant", "content": "\n".join(filter(None, [message["content"], *actions]))}
