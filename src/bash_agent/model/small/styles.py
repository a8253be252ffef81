"""The call styles for small models, `--tool-calls fenced` and `single`.

Inside JSON such models break quotes and backslashes, while a code block is what they write unprompted.
"""

import itertools
import json
import re
from typing import Any

from bash_agent.core import BASH_TOOL
from bash_agent.events import Message, own_words
from bash_agent.model import text_calls
from bash_agent.model.call_styles import Objection, Schemas, TextCalls
from bash_agent.model.context import shorten
from bash_agent.model.draft import DraftCall
from bash_agent.model.history import Attempt, Unchanged, command_of
from bash_agent.model.prompt import Prompt
from bash_agent.model.small import steering
from bash_agent.model.small.examples import EXAMPLES, ONE_COMMAND_EXAMPLES, UNCHANGED_IN_EXAMPLES
from bash_agent.policy import syntax

_HOW = """
To run a command, say in one sentence what you will do, write the command in a ```bash block, and stop. \
Its result comes back to you. Keep commands short and plain, and touch only the files asked for. \
Let commands do all counting, sorting and arithmetic, on plain numbers. Neither ls nor * reaches into \
subfolders: use find for those. If you do not know which file holds something, search with grep -ri. \
When the work is done, answer in words, with no such block."""
_OTHER_TOOLS = (
    '\nTo use one of these tools instead, end your reply with {"tool": NAME, "arguments": {...}} on a line '
    "of its own:\n"
)
_OPENING_FENCE = re.compile(r"^(`{3,})(?:bash|sh|shell)[ \t]*\r?\n", re.MULTILINE)
_PROMPT_SIGN = re.compile(r"[ \t]*(?:[\w.-]+@[\w.-]+:[^\s$#]*[$#]|[$%])[ \t]+")
_FILE_NAME = re.compile(r"\w\.[A-Za-z]{2,5}\b", re.ASCII)
_REMINDER = "\n(If this depends on what a file holds, read that file first.)"
# A small model reads slowly, and loses the question behind a long output.
_OUTPUT_CHARS = 1200
_RECALLED_CHARS = 300
_RETRY_TEMPERATURE = 0.8
_MOST_WAITS = 5


class FencedCalls(TextCalls):
    """A command is a bash code block, and its result is plain text."""

    is_for_small_models = True

    def opening(self, prompt: Prompt, tools: Schemas) -> list[Message]:
        system = prompt.instructions + _HOW + _other_tools(tools)
        return self._opening(system, EXAMPLES if prompt.multi_step else [], prompt.briefing)

    def _opening(self, system: str, examples: list[Message], briefing: str) -> list[Message]:
        messages = [{"role": "system", "content": system}, *self.written(examples, UNCHANGED_IN_EXAMPLES)]
        return [*messages, {"role": "user", "content": briefing}] if briefing else messages

    def written(self, messages: list[Message], unchanged: Unchanged) -> list[Message]:
        functions: dict[str, dict[str, str]] = {}
        written, request = [], ""
        for before, message in itertools.pairwise([{"role": ""}, *messages]):
            text, calls = message["content"], message.get("tool_calls", ())
            functions |= {call["id"]: call["function"] for call in calls}
            if message["role"] == "tool":
                attempt = Attempt.of(functions[message["tool_call_id"]], message, unchanged)
                written.append({"role": "user", "content": self._reported(attempt, request)})
            elif message["role"] != "assistant":
                request = _request(message) if message["role"] == "user" else request
                written.append({**message, "content": self._asked(message)})
            elif calls:
                blocks = "\n".join(filter(None, [text, *map(_block, calls)]))
                written.append({"role": "assistant", "content": blocks})
            else:
                answer = self._answered(text, at_once=before["role"] == "user")
                written.append({"role": "assistant", "content": answer})
        return written

    def _asked(self, message: Message) -> str:
        reminder = _REMINDER if _FILE_NAME.search(_request(message)) else ""
        return f"{message['content']}{reminder}"

    def _reported(self, attempt: Attempt, request: str) -> str:
        return "\n".join(filter(None, [_in_words(attempt), steering.hint(attempt)])) + _recalled(request)

    def _answered(self, text: str, *, at_once: bool) -> str:
        return steering.JUST_TALK + text if at_once else text

    def fields(
        self, prompt: Prompt, messages: list[Message], attempts: list[Attempt], tools: Schemas, rejected: int
    ) -> dict[str, Any]:
        grammar = steering.grammar(
            prompt.listing,
            messages,
            attempts,
            rejected=rejected,
            one_call=not prompt.multi_step,
            other_tools=bool(_other_tools(tools)),
        )
        # Asked the same way again, a model at temperature 0 would say the same.
        return {"grammar": grammar} | ({"temperature": _RETRY_TEMPERATURE} if rejected == 1 else {})

    def calls_in(self, text: str, tools: Schemas) -> tuple[str, list[DraftCall]]:
        """Only the first block counts: what follows was written without knowing its result."""
        if not (opening := _OPENING_FENCE.search(text)):
            return super().calls_in(text.removeprefix(steering.JUST_TALK), tools)
        fence, rest = opening[1], text[opening.end() :]
        if not (closing := re.search(rf"^{fence}(.*)$", rest, re.MULTILINE)):
            raise text_calls.MalformedCall("the code block is not closed")
        if closing[1].strip() or len(re.findall(rf"(?m)^{fence}", rest)) % 2 == 0:
            raise text_calls.MalformedCall("the command holds a code fence, so put it between longer ones")
        cmd = _without_prompt_signs(rest[: closing.start()].removesuffix("\n").removesuffix("\r"))
        return text[: opening.start()].rstrip(), [
            DraftCall(name=BASH_TOOL, arguments=json.dumps({"cmd": cmd}))
        ]

    def is_pointless(self, earlier_runs: list[Attempt]) -> bool:
        return len(earlier_runs) >= (_MOST_WAITS if earlier_runs and earlier_runs[-1].waited else 1)

    def objection(
        self, prompt: Prompt, messages: list[Message], attempts: list[Attempt], reply: Message
    ) -> Objection | None:
        return steering.objection(reply, messages, attempts, prompt)


class SingleCall(FencedCalls):
    """One command for each request, then the answer.

    Below a billion parameters, plans, hints and second tries only make a model babble.
    """

    def opening(self, prompt: Prompt, tools: Schemas) -> list[Message]:
        system = f"You turn each request into one bash command, then answer from its result. {prompt.gist}"
        opening = self._opening(system.strip() + _other_tools(tools), ONE_COMMAND_EXAMPLES, prompt.briefing)
        # Joined to the request, the briefing would make that look unlike any of the examples.
        return [*opening, {"role": "assistant", "content": "Noted."}] if prompt.briefing else opening

    def _asked(self, message: Message) -> str:
        return f"Request: {message['content']}"

    def _reported(self, attempt: Attempt, request: str) -> str:
        return f"{_in_words(attempt)}\n\nNow answer in words."

    def _answered(self, text: str, *, at_once: bool) -> str:
        return text

    def fields(
        self, prompt: Prompt, messages: list[Message], attempts: list[Attempt], tools: Schemas, rejected: int
    ) -> dict[str, Any]:
        root = "words" if attempts else "block | action"
        return {"grammar": steering.grammar_with_root(root, other_tools=bool(_other_tools(tools)))}

    def objection(
        self, prompt: Prompt, messages: list[Message], attempts: list[Attempt], reply: Message
    ) -> None:
        return None


def _without_prompt_signs(block: str) -> str:
    """A block that starts with `$ ` shows a terminal, so the lines between its commands are their output."""
    if not _PROMPT_SIGN.match(block.lstrip()):
        return block
    commands: list[str] = []
    is_open = False
    for line in block.strip().split("\n"):
        if is_open:
            commands[-1] += f"\n{line}"
        elif sign := _PROMPT_SIGN.match(line):
            commands.append(line[sign.end() :])
        else:
            continue
        is_open = _is_unfinished(_without_second_prompts(commands[-1]))
    return "\n".join(map(_without_second_prompts, commands))


def _without_second_prompts(cmd: str) -> str:
    return cmd.replace("\n> ", "\n") if cmd.count("\n") == cmd.count("\n> ") else cmd


def _is_unfinished(cmd: str) -> bool:
    try:
        return bool(syntax.parse(cmd).gap and "<<" in cmd) or cmd.endswith("\\")
    except syntax.PARSE_ERRORS:
        return True


def _other_tools(tools: Schemas) -> str:
    """How to call the tools beside bash, if there are any."""
    others = [json.dumps(tool, ensure_ascii=False) for tool in tools if tool["name"] != BASH_TOOL]
    return _OTHER_TOOLS + "\n".join(others) if others else ""


def _request(message: Message) -> str:
    """Its last paragraph. Notes come before that and attachments after, and neither is the user's word."""
    return own_words(message["content"]).rpartition("\n\n")[2]


def _recalled(request: str) -> str:
    """A small model forgets the second half of a request once it has done the first."""
    return f"\n\nThe request was: {request}" if 0 < len(request) <= _RECALLED_CHARS else ""


def _block(call: Message) -> str:
    if call["function"]["name"] != BASH_TOOL:
        return str(text_calls.as_text({"role": "assistant", "content": "", "tool_calls": [call]})["content"])
    cmd = command_of(call["function"])
    fence = "`" * max([3, *(len(inner) + 1 for inner in re.findall("`{3,}", cmd))])
    return f"{fence}bash\n{cmd}\n{fence}"


def _in_words(attempt: Attempt) -> str:
    result = attempt.result
    if "error" in result:
        return f"Not run. {result['error']}"
    if not {"stdout", "stderr", "exit_code"} <= result.keys():
        return f"Result: {json.dumps(result, ensure_ascii=False)}"
    stdout, stderr = str(result["stdout"]).rstrip(), str(result["stderr"]).rstrip()
    lines = stdout.count("\n") + 1
    heading = f"Output ({lines} lines)" if lines > 1 else "Output"
    parts = [
        f"The command failed with exit code {result['exit_code']}." if result["exit_code"] else "",
        f"{heading}:\n{shorten(stdout, _OUTPUT_CHARS)}" if stdout else "",
        f"Errors:\n{shorten(stderr, _OUTPUT_CHARS // 3)}" if stderr else "",
        "" if stdout or stderr else "No output.",
        f"It {result['changes']}." if "changes" in result else "",
        result.get("note", ""),
    ]
    return "\n".join(filter(None, parts))
