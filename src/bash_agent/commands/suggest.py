"""`bash-agent suggest`: the command for a request."""

import contextlib
import json
import os
import re
import sys
from argparse import Namespace
from typing import NamedTuple

from bash_agent.app.session import Session
from bash_agent.cancel import Cancel
from bash_agent.commands.system_fixes import os_release
from bash_agent.config.values import Config
from bash_agent.core import BASH_TOOL, Judgement, Verdict
from bash_agent.errors import AgentError, ExitCode, UsageError
from bash_agent.events import Emit, Event, Message, Notice
from bash_agent.frontend.settings import model_settings
from bash_agent.model import prompt
from bash_agent.model.connect import connect
from bash_agent.model.context import shorten
from bash_agent.model.responder import CALL_STYLES, Responder
from bash_agent.policy.secrets import masker_for
from bash_agent.ui.text import exact, tell

_TOOL = {
    "name": BASH_TOOL,
    "description": "Offer the user a command, which they then run.",
    "parameters": {"type": "object", "properties": {"cmd": {"type": "string"}}, "required": ["cmd"]},
}
_MOST_LAST_CHARS = 2000
_BLOCK = re.compile(r"```\w*\n(.*?)\n?```", re.DOTALL)
_ASKS_WHY = re.compile(r"\s*(why|explain|what (happened|went|failed|did|does|is wrong))\b", re.IGNORECASE)
_SENTENCE = re.compile(r"\A(?![A-Z]\w*=)[^\x00-@\[-~]|[\w`)][.!?。！？]\Z")


class LastCommand(NamedTuple):
    cmd: str
    status: int


class Suggestion(NamedTuple):
    cmd: str
    words: str
    """An explanation. Either part may be empty."""


def main(args: Namespace) -> int:
    def warn(event: Event) -> None:
        if isinstance(event, Notice) and event.warning:
            tell(event.text)

    settings, cancel = for_own_shell(model_settings(args)), Cancel()
    cancel.listen_for_signals()
    cmd, words = ask(args, settings, None, warn, cancel)
    if not cmd:
        raise AgentError(f"The model gave no command: {words}")
    with Session(settings, environment=args.environment) as session:
        refuse_unfit(cmd, session.judge(cmd), args.shell)
    print(cmd)
    return ExitCode.OK


def for_own_shell(settings: Config) -> Config:
    """The command runs in the user's local shell, whatever target and workspace the agent has."""
    return settings.model_copy(update={"target": "local", "workspace": None, "aliases": False})


def refuse_unfit(cmd: str, judgement: Judgement, shell: str) -> None:
    if exact(cmd) != cmd:
        raise AgentError(f"The model's command holds hidden characters, so it is not offered: {exact(cmd)}")
    if judgement.verdict is Verdict.DENIED and (judgement.parses or shell == "bash"):
        raise AgentError(f"The model's command is denied ({judgement.reason}): {cmd}")


def ask(
    args: Namespace, settings: Config, last: LastCommand | None, emit: Emit, cancel: Cancel
) -> Suggestion:
    request = args.request
    if is_empty := not request.strip():
        if not last:
            raise UsageError("Type what you want first, then press the key.")
        request = "Why did that fail, and what should I run?" if last.status else "What should I run next?"
    masker = masker_for(settings)
    masker.learn(args.environment)
    request, gist = masker.mask(request), f"The shell is {args.shell}."
    system = os_release().get("PRETTY_NAME", sys.platform)
    told = prompt.SUGGEST.format(cwd=os.environ.get("PWD") or os.getcwd(), system=system, shell=args.shell)
    if last:
        cmd = shorten(masker.mask(last.cmd), _MOST_LAST_CHARS)
        about = prompt.LAST_COMMAND.format(cmd=cmd, status=last.status)
        told, gist = f"{told}\n\n{about}\n\n{prompt.IF_ASKED_ABOUT_IT}", f"{gist} {about}"
    asks_why = bool(last and _ASKS_WHY.match(args.request))
    with contextlib.closing(connect(settings, emit, cancel)) as endpoint:
        responder = Responder(endpoint, prompt.Prompt(told, gist=gist), emit, cancel)
        # The grammar of these styles would force a command.
        if asks_why and CALL_STYLES[endpoint.options.tool_calls].is_for_small_models:
            return Suggestion("", responder.aside(f"{prompt.WHY.format(shell=args.shell)} {gist}", request))
        reply = responder.respond([{"role": "user", "content": request}], [_TOOL]).message
    return _read(
        reply, expects_words=asks_why or is_empty or bool(last and request.rstrip()[-1] in "?\uff1f")
    )


def _read(reply: Message, *, expects_words: bool) -> Suggestion:
    """Some models write the command instead of calling the tool."""
    text = reply["content"].strip()
    if calls := reply.get("tool_calls"):
        return Suggestion(json.loads(calls[0]["function"]["arguments"])["cmd"].strip(), text)
    if block := _BLOCK.fullmatch(text) or re.fullmatch(r"`([^`]*)`", text):
        return Suggestion(block[1], "")
    if expects_words:
        return Suggestion("", text)
    if block := _BLOCK.search(text):
        return Suggestion(block[1], text.replace(block[0], "", 1).strip())
    return Suggestion("", text) if _SENTENCE.search(text) else Suggestion(text, "")
