"""`bash-agent hotkey`: what the keys of `bash-agent init` call.

Stdin has the shell's definitions, and stdout is for the shell. All that the user sees goes to stderr.
This module imports little, so that the spinner shows and keys are dropped as soon as possible.
"""

import contextlib
import os
import re
from argparse import Namespace

from bash_agent.cancel import Cancel
from bash_agent.errors import ExitCode
from bash_agent.frontend.settings import model_settings, read_settings
from bash_agent.ui.progress_line import ProgressLine, keys_dropped
from bash_agent.ui.terminal import Terminal


def main(args: Namespace) -> int:
    terminal, cancel = Terminal.find(), Cancel()
    cancel.listen_for_signals()
    with open(os.dup(1), "wb") as to_shell:
        os.dup2(2, 1)
        reply, code = (_suggest if args.key == "suggest" else _run)(args, terminal, cancel)
        to_shell.write(os.fsencode(reply))
    return code


def _suggest(args: Namespace, terminal: Terminal | None, cancel: Cancel) -> tuple[str, int]:
    # An Enter typed meanwhile would run a command that the user has not seen.
    with keys_dropped(terminal, cancel) if terminal else contextlib.nullcontext():
        with ProgressLine(terminal, "Thinking") as progress:
            from bash_agent.commands import own_line, suggest  # noqa: PLC0415 (loads behind the spinner)

            # They come as variables, which unlike arguments other users cannot read.
            cmd, status = (args.environment.pop(name, "") for name in ("__ba_last", "__ba_status"))
            if args.shell == "bash":
                cmd = re.sub(r"\A *\d+\*? +", "", cmd)  # as `history` prints it
            last = suggest.LastCommand(cmd, int(status)) if cmd.strip() and status.isdecimal() else None
            settings = suggest.for_own_shell(model_settings(args))
            suggestion = suggest.ask(args, settings, last, progress, cancel)
        own_line.show(suggestion, args, settings, cancel)
    cancel.check()
    return suggestion.cmd, ExitCode.OK


def _run(args: Namespace, terminal: Terminal | None, cancel: Cancel) -> tuple[str, int]:
    from bash_agent.commands import own_line  # noqa: PLC0415 (loads the subcommand)

    return own_line.run(args, read_settings(args), terminal, cancel)
