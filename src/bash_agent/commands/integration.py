"""`bash-agent init`: the hotkeys and tab completion in the user's own shell."""

import re
import shlex
import sys
from argparse import Namespace
from importlib import resources

from bash_agent.commands.arguments import MAIN, TYPED, own_flags
from bash_agent.config.values import OPTIONS
from bash_agent.errors import ExitCode
from bash_agent.shell.own import describer

_FISH_CASE = "        case {}\n            set words {}"
_SH_CASE = "        {}) words='{}' ;;"


def init(args: Namespace) -> int:
    shared = ["--help", "--config", *(option.flag for option in OPTIONS.values())]
    values = {
        option.flag: re.split("[|,]", option.value) for option in OPTIONS.values() if option.value.islower()
    }
    values |= {"--model": ["nemotron", "local", "local:small", "local:tiny"], "init": ["bash", "zsh", "fish"]}
    own = {name: own_flags(command) for name, command in TYPED.items()}
    case, default = (_FISH_CASE, "'*'") if args.shell == "fish" else (_SH_CASE, "*")
    own[default] = own_flags(MAIN)
    fields = {
        # By full path, because the program is often in a virtual environment that is not active.
        "PROGRAM": shlex.join([sys.executable, "-P", "-m", "bash_agent"]),
        "DESCRIBER": describer(args.shell).strip(),
        "COMMANDS": " ".join(TYPED),
        "SHARED": " ".join(shared),
        "VALUES": "\n".join(case.format(name, " ".join(words)) for name, words in values.items()),
        "FLAGS": "\n".join(case.format(name, " ".join(words)) for name, words in own.items()),
    }
    script = resources.files(__package__).joinpath(f"init.{args.shell}").read_text(encoding="utf-8")
    print(re.sub(r"@([A-Z]+)@", lambda match: fields[match[1]], script), end="")
    return ExitCode.OK
