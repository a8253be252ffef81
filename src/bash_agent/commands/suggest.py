"""`bash-agent suggest`: the command for a request, which the shell hotkey puts on the command line."""

import contextlib
import json
import re
import sys
from argparse import Namespace

from bash_agent.app import Session
from bash_agent.cancel import Cancel
from bash_agent.errors import AgentError, ExitCode, UsageError
from bash_agent.events import Event, Notice
from bash_agent.frontend import setup
from bash_agent.model import prompt
from bash_agent.model.connect import connect
from bash_agent.model.responder import Responder
from bash_agent.tools.registry import BASH
from bash_agent.ui.text import exact, harmless


def main(args: Namespace) -> int:
    def warn(event: Event) -> None:
        if isinstance(event, Notice) and event.warning:
            print(harmless(event.text), file=sys.stderr)

    if not args.request.strip():
        raise UsageError("Type what you want first, then press the key.")
    # The command is for the user's own shell, wherever the agent would run its own.
    settings, cancel = (
        setup.settle(args, None).model_copy(update={"target": "local", "workspace": None}),
        Cancel(),
    )
    cancel.listen_for_signals()
    with Session(settings) as session, contextlib.closing(connect(settings, warn, cancel)) as endpoint:
        told = prompt.SUGGEST.format(cwd=session.bash.cwd, system=session.bash.system, shell=args.shell)
        responder = Responder(endpoint, prompt.Prompt(told), warn, cancel)
        request = {"role": "user", "content": session.mask(args.request)}
        reply = responder.respond([request], [BASH.schema()]).message
        if calls := reply.get("tool_calls"):
            cmd = json.loads(calls[0]["function"]["arguments"])["cmd"].strip()
        else:
            block = re.search(r"```\w*\n(.*?)\n?```", reply["content"], re.DOTALL)
            cmd = block[1] if block else re.sub(r"^`([^`]*)`$", r"\1", reply["content"])
        judgement = session.judge(cmd)
    if exact(cmd) != cmd:
        raise AgentError(f"The model's command holds hidden characters, so it is not offered: {exact(cmd)}")
    if judgement.verdict == "denied" and (judgement.parses or args.shell == "bash"):
        raise AgentError(f"The model's command is denied ({judgement.reason}): {cmd}")
    print(cmd)
    return ExitCode.OK
