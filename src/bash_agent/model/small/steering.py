"""Steering a small model: a grammar for its next reply, and objections to its usual mistakes.

Left alone it answers without looking, explains a failure instead of mending it, or claims a success.
"""

import json
import re

from bash_agent.events import ATTACHMENT_START, Message
from bash_agent.model.call_styles import Objection
from bash_agent.model.history import Attempt, command_of, result_of
from bash_agent.model.prompt import Prompt

PEEK_BYTES = 500
PEEK = f"head -c {PEEK_BYTES} "
READ_FIRST = "That depends on what the file holds, so I read it first."
ONLY_THE_START = "That is only the start of the file."
JUST_TALK = "General question. "
"""How a reply that runs no command must begin."""

_MAX_FAILURES = 3
_SEARCHES = re.compile(r"\b(find|grep|rg|awk|sed|jq|for|xargs)\b")
_PARSES = re.compile(r"\b(awk|jq|cut|sed)\b|<<")
_PRINTS_FILE = re.compile(r"^(head|tail|cat|nl) [^|<>]*$")
# Only names that need no quoting, so that one can be put into a command as it is.
_TEXT_FILE = (
    r"(?<![\w./*-])(?:\./)?\w[\w./-]*"
    r"\.(?:txt|md|log|[ct]sv|jsonl?|xml|ini|conf|cfg|toml|ya?ml|py|sh|js)(?![\w.])"
)
_CLAIMS_A_CHANGE = re.compile(
    r"\bI(?: have|'ve)? "
    r"(?:created|made(?! sure)|wrote|written|saved|deleted|removed|moved|renamed|copied|replaced)\b"
    r"|已(?:创建|生成|删除|移动|重命名|复制|替换|保存)"
)
_ONLY_READS = re.compile(r"(head|tail|cat|nl|ls|grep|wc) [^|<>;&\n]*")
_HAN = r"\u4e00-\u9fff"
_HINTS = {
    r"missing argument to `-exec'": "End -exec with \\; instead: + works only right after {}.",
    r"(?m)^(mv|cp): .*( to |create |target ).*directory$": "Make the target folder first, with mkdir -p.",
    r"\A\s*\d+ total\s*\Z": "That line is the sum of all the files, not one of them.",
}
# In llama.cpp's GBNF. Other servers ignore the field, or refuse it and get the request without.
# A fence may have newlines after it, because one token holds both; without that the model cannot close it.
# A block cannot start with a prompt sign, after which a model goes on to make up the output.
_RULES = rf"""
peek ::= "{READ_FIRST}\n```bash\n{PEEK}" path "\n" fence
path ::= [^ \n'"|;&<>]{{1,120}} | "'" [^\n']{{1,120}} "'" | "\"" [^\n"]{{1,120}} "\""
talk ::= "{JUST_TALK}" answer
call ::= [A-Z] [^\n]{{0,200}} "\n" (block | action)
first ::= "I " [^\n]{{0,200}} "\n" (block | action)
block ::= "```bash\n" "`"? [^`\n$] [^\n]* "\n" (code? "\n")* fence
fence ::= "```" "\n"? "\n"?
code ::= "`"? [^`\n] [^\n]*
answer ::= opening [^\n]* ("\n" prose?)*
words ::= opening [^\n]* ("\n" code?)*
prose ::= code | "```" ("text" | "json" | "python")?
"""


def grammar(
    listing: str,
    messages: list[Message],
    attempts: list[Attempt],
    *,
    rejected: int,
    one_call: bool,
    other_tools: bool,
) -> str:
    failures = sum(attempt.failed or _found_nothing(attempt) for attempt in attempts)
    if one_call:
        root = "first"
    elif not attempts:
        root = "first | peek | talk"
    elif rejected > 1 or (failures > _MAX_FAILURES and not attempts[-1].changed_files):
        root = "words"
    elif _found_nothing(attempts[-1]) and (
        name := _unread_file(command_of(attempts[-1].function), messages, listing)
    ):
        return _only_peek(name)
    else:
        root = "call" if _is_unfinished(attempts) else "call | answer"
    # One of the examples is in Chinese, and the model is apt to carry on in that.
    in_chinese = any(re.search(f"[{_HAN}]", each["content"]) for each in messages if each["role"] == "user")
    return grammar_with_root(root, other_tools=other_tools, banned_first="" if in_chinese else _HAN)


def _is_unfinished(attempts: list[Attempt]) -> bool:
    last = attempts[-1]
    if "error" in last.result:  # it was refused
        return False
    # "Nothing" can be the true answer, so it is doubted only once.
    doubted = _found_nothing(last) and sum(map(_found_nothing, attempts)) == 1
    return doubted or (last.failed and not _found_nothing(last)) or saw_only_the_start(last)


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
        return ONLY_THE_START
    output = f"{attempt.result.get('stderr', '')}{attempt.result.get('stdout', '')}"
    if advice := next((advice for sign, advice in _HINTS.items() if re.search(sign, output)), None):
        return advice
    return "Nothing matched. Look at what is really there." if _found_nothing(attempt) else ""


def objection(
    reply: Message, messages: list[Message], attempts: list[Attempt], prompt: Prompt
) -> Objection | None:
    said = " ".join(message["content"] for message in messages if message["role"] == "user")
    if "tool_calls" not in reply:
        why = _fault_in_answer(reply["content"], messages, attempts, prompt.briefing)
        return Objection(why, {"grammar": grammar_with_root("call")}) if why else None
    cmd = command_of(reply["tool_calls"][0]["function"])
    if "/path/to" in cmd and "/path/to" not in said:
        return Objection("/path/to is not a real path; use one of the files here", {})
    if re.search(r"\b(find|du)( -\w+)* /(\s|$)", cmd) and not re.search(r"(^|\s)/(\s|$)", said):
        return Objection("it searches the whole system; search the current folder, unless asked for more", {})
    if _PARSES.search(cmd) and (name := _unread_file(cmd, messages, prompt.listing)):
        return Objection(f"it guesses what {name} holds; read that first", {"grammar": _only_peek(name)})
    return None


def _fault_in_answer(
    answer: str, messages: list[Message], attempts: list[Attempt], briefing: str
) -> str | None:
    """Short numbers are let through, since they may have been counted."""
    if not messages or messages[-1]["role"] != "tool" or "error" in result_of(messages[-1]):
        return None
    if _CLAIMS_A_CHANGE.search(answer) and all(map(_surely_changed_nothing, attempts)):
        return "no file has changed yet; do that with a command"
    known = " ".join([briefing, *(json.dumps(message, ensure_ascii=False) for message in messages)])
    code = re.search(r"```python\n(.+)", answer)
    if code and any(word not in known for word in re.findall(r"\w+", code[1])):
        return "code in an answer is neither saved nor run; write it to a file with a here-document"
    for number in re.findall(r"(?<![\d.,])\d{3,}(?![\d,]|\.\d)", answer):
        if number not in known:
            return f"no result shows {number}; find it out with a command"
    return None


def _surely_changed_nothing(attempt: Attempt) -> bool:
    return attempt.surely_unchanged or bool(_ONLY_READS.fullmatch(command_of(attempt.function)))


def _unread_file(cmd: str, messages: list[Message], listing: str) -> str | None:
    """A text file from the folder's listing that `cmd` names, and of which the model has seen nothing."""
    listed = set(re.findall(_TEXT_FILE, listing))
    calls = [command_of(call["function"]) for each in messages for call in each.get("tool_calls", ())]
    shown = [
        *filter(_PRINTS_FILE.search, calls),
        *(each["content"] for each in messages if ATTACHMENT_START.strip() in each["content"]),
    ]
    names = (name.removeprefix("./") for name in re.findall(_TEXT_FILE, cmd))
    return next((name for name in names if name in listed and not any(name in text for text in shown)), None)


def _only_peek(name: str) -> str:
    reply = f"{READ_FIRST}\n```bash\n{PEEK}{name}\n```"
    return f"root ::= {json.dumps(reply, ensure_ascii=False)}\n"


def grammar_with_root(root: str, *, other_tools: bool = False, banned_first: str = "") -> str:
    action = r'"{\"tool\": " [^\n]+' if other_tools else "block"
    opening = rf'"`"? [^`\n{banned_first}]'
    return f"root ::= {root}\naction ::= {action}\nopening ::= {opening}{_RULES}"
