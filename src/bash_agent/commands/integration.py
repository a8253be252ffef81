"""`bash-agent init` and `bash-agent suggest`: a hotkey and tab completion in the user's own shell."""

import json
import re
import shlex
import sys
from argparse import Namespace
from importlib import resources

from bash_agent.commands.arguments import COMMANDS, MAIN
from bash_agent.config.options import OPTIONS
from bash_agent.errors import AgentError, ExitCode, UsageError
from bash_agent.ui.text import exact, harmless

_CASE = {"fish": "        case {}\n            set words {}", "": "        {}) words='{}' ;;"}


def _flags(arguments: object) -> list[str]:
    assert isinstance(arguments, dict)
    return [name for names in arguments for name in names.split() if name.startswith("--")]


def init(args: Namespace) -> int:
    shared = ["--help", "--config", *(option.flag for option in OPTIONS.values())]
    values = {
        option.flag: re.split("[|,]", option.value) for option in OPTIONS.values() if option.value.islower()
    }
    values |= {"--model": ["nemotron", "local", "local:tiny"], "init": ["bash", "zsh", "fish"]}
    own = {name: _flags(command.arguments) for name, command in COMMANDS.items()} | {
        "'*'": _flags(MAIN.arguments)
    }
    if args.shell != "fish":
        own["*"] = own.pop("'*'")
    case = _CASE.get(args.shell, _CASE[""])
    fields = {
        # By full path, because the program is often in a virtual environment that is not active.
        "PROGRAM": shlex.join([sys.executable, "-P", "-m", "bash_agent"]),
        "COMMANDS": " ".join(COMMANDS),
        "SHARED": " ".join(shared),
        "VALUES": "\n".join(case.format(name, " ".join(words)) for name, words in values.items()),
        "FLAGS": "\n".join(case.format(name, " ".join(words)) for name, words in own.items()),
    }
    script = resources.files(__package__).joinpath(f"init.{args.shell}").read_text(encoding="utf-8")
    print(re.sub(r"@([A-Z]+)@", lambda match: fields[match[1]], script), end="")
    return ExitCode.OK


def suggest(args: Namespace) -> int:
    import contextlib

    from bash_agent.app import Session
    from bash_agent.cancel import Cancel
    from bash_agent.commands import setup
    from bash_agent.events import Event, Notice
    from bash_agent.model import prompt
    from bash_agent.model.connect import connect
    from bash_agent.model.responder import Responder
    from bash_agent.tools.registry import BASH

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
        responder = Responder(endpoint, [BASH.schema()], warn, cancel)
        responder.system = prompt.SUGGEST.format(
            cwd=session.bash.cwd, system=session.bash.system, shell=args.shell
        )
        reply = responder.respond([{"role": "user", "content": args.request}])
        if calls := reply.get("tool_calls"):
            cmd = json.loads(calls[0]["function"]["arguments"])["cmd"].strip()
        else:
            block = re.search(r"```\w*\n(.*?)\n?```", reply["content"], re.DOTALL)
            cmd = block[1] if block else re.sub(r"^`([^`]*)`$", r"\1", reply["content"])
        judgement = session.executor.judge(cmd)
    if exact(cmd) != cmd:
        raise AgentError(f"The model's command holds hidden characters, so it is not offered: {exact(cmd)}")
    if judgement.verdict == "denied" and (judgement.parses or args.shell == "bash"):
        raise AgentError(f"The model's command is denied ({judgement.reason}): {cmd}")
    print(cmd)
    return ExitCode.OK
