"""Keeping a small model on the road: a grammar for its next reply, and objections to its usual slips.

Left alone it answers without looking, explains a failure instead of mending it, or claims a success.
"""

import json
import re

from bash_agent.events import Message
from bash_agent.model.attempts import Attempt

PEEK_BYTES = 500
PEEK = f"head -c {PEEK_BYTES} "
READ_FIRST = "That depends on what the file holds, so I read it first."
JUST_TALK = "General question. "
"""How a reply must begin to get by without a command."""

_MOST_SETBACKS = 3
_SEARCHES = re.compile(r"\b(find|grep|rg|awk|sed|jq|for|xargs)\b")
# In llama.cpp's GBNF. Other servers ignore the field, or refuse it and get the request without.
_RULES = rf"""
peek ::= "{READ_FIRST}\n```bash\n{PEEK}" [^\n|;&<>]+ "\n```"
talk ::= "{JUST_TALK}" answer
call ::= [A-Z] [^\n]{{0,200}} "\n" (block | action)
first ::= "I " [^\n]{{0,200}} "\n" (block | action)
block ::= "```bash\n" code "\n" (code? "\n")* "```"
code ::= "`"? "`"? [^`\n] [^\n]*
answer ::= code ("\n" prose?)*
prose ::= code | "```" ("text" | "json" | "python")?
"""


def grammar(attempts: list[Attempt], *, rejected: int, one_call: bool, other_tools: bool) -> str:
    setbacks = sum(attempt.failed or _found_nothing(attempt) for attempt in attempts)
    if one_call:
        root = "first"
    elif not attempts:
        root = "first | peek | talk"
    elif rejected > 1 or (setbacks > _MOST_SETBACKS and not attempts[-1].changed_files):
        root = "answer"
    else:
        root = "call" if _is_unfinished(attempts) else "call | answer"
    action = r'"{\"tool\": " [^\n]+' if other_tools else "block"
    return f"root ::= {root}\naction ::= {action}{_RULES}"


def _is_unfinished(attempts: list[Attempt]) -> bool:
    last = attempts[-1]
    if "error" in last.result:  # it was refused
        return False
    # "Nothing" can be the true answer, so it is doubted only once.
    doubted = _found_nothing(last) and sum(map(_found_nothing, attempts)) == 1
    return doubted or (last.failed and not _found_nothing(last)) or saw_only_the_start(last)


def command_of(function: dict[str, str]) -> str:
    return str(json.loads(function["arguments"]).get("cmd", ""))


def _found_nothing(attempt: Attempt) -> bool:
    result = attempt.result
    silent = result.get("stdout") == result.get("stderr") == "" and not attempt.changed_files
    return silent and bool(_SEARCHES.search(command_of(attempt.function)))


def saw_only_the_start(attempt: Attempt) -> bool:
    is_peek = command_of(attempt.function).startswith(PEEK)
    return is_peek and len(str(attempt.result.get("stdout")).encode(errors="replace")) >= PEEK_BYTES


def hint(attempt: Attempt) -> str:
    """What the result means, where a small model would not see it."""
    if saw_only_the_start(attempt):
        return "That is only the start of the file."
    return "Nothing matched. Look at what is really there." * _found_nothing(attempt)


def objection(cmd: str, messages: list[Message]) -> str | None:
    """Completes "The reply was unusable: ...", unless the user asked for just that."""
    said = " ".join(message["content"] for message in messages if message["role"] == "user")
    if "/path/to" in cmd and "/path/to" not in said:
        return "/path/to is not a real path; use one of the files here"
    if re.search(r"\b(find|du)( -\w+)* /(\s|$)", cmd) and not re.search(r"(^|\s)/(\s|$)", said):
        return "it searches the whole system; search the current folder, unless I asked for more"
    return None
