"""`bash-agent doctor --fix`: show the commands that this system needs, and run them after a yes."""

import os
import subprocess
import sys
from argparse import Namespace
from typing import NamedTuple

from bash_agent.cancel import Cancel
from bash_agent.commands.system_fixes import Fix, as_root, fixes_for, os_release
from bash_agent.errors import RUN_DOCTOR_FIX, AgentError, ExitCode, UsageError
from bash_agent.frontend.screen_session import Frontend
from bash_agent.model.embedded import runtime
from bash_agent.sandbox.system import lacks
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Terminal


class _Lack(NamedTuple):
    kind: str
    text: str
    blocks: bool


def _lacks() -> list[_Lack]:
    found = [_Lack(*lack) for lack in lacks()]
    try:
        runtime.check()
    except AgentError as error:
        is_openmp = isinstance(error, runtime.NoOpenMP)
        found.append(_Lack("libgomp" if is_openmp else "llama.cpp", str(error), blocks=True))
    return found


def main(args: Namespace, cancel: Cancel) -> int:
    if args.flags.get("target", "local") != "local":
        raise UsageError("--fix changes only the machine that it runs on. Run it on the target itself.")
    terminal, sudo, release = Terminal.find(), as_root(), os_release()
    # The commands must be where the question is, even if stdout goes to a file.
    with Frontend(sys.stderr if terminal else sys.stdout, terminal, cancel) as frontend:
        screen = frontend.screen
        tried: set[str] = set()
        # One fix can uncover the next: only an installed bubblewrap can be found to be refused.
        while True:
            missing = _lacks()
            kinds = {lack.kind for lack in missing} - tried
            fixes = fixes_for(kinds, release, sudo or "")
            _show(screen, fixes)
            if not any(fix.lines for fix in fixes):
                return _conclude(screen, missing, has_run=bool(tried))
            if sudo is None:
                screen.say("Nothing was run: there is no sudo or doas here. Run these as root.", "")
                return ExitCode.FAILURE
            if not (terminal and frontend.asker):
                screen.say("Nothing was run: there is no terminal to ask on. You can run these yourself.", "")
                return ExitCode.DECLINED
            if not frontend.asker.confirm("Run these commands as root?"):
                screen.say("They were not run.", "")
                return ExitCode.DECLINED
            _run(fixes, terminal, cancel)
            tried |= kinds
            screen.print("\nChecking again.", "dim")


def _show(screen: Screen, fixes: list[Fix]) -> None:
    for fix in fixes:
        screen.say(fix.allows, "")
        screen.print("")
        # With no prompt sign or indent, so that they can be pasted into a shell.
        for line in fix.lines:
            screen.print(line.text, "bold", end="\n\n" if line is fix.lines[-1] else "\n")


def _run(fixes: list[Fix], terminal: Terminal, cancel: Cancel) -> None:
    # After a plain `su`, root's PATH lacks the folders that dpkg and apparmor_parser need.
    environment = {**os.environ, "PATH": f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"}
    for line in (line for fix in fixes for line in fix.lines):
        code = subprocess.call(
            ["/bin/sh", "-c", line.text], stdin=terminal.descriptor, cwd="/", env=environment, umask=0o022
        )
        cancel.check()
        if code and not line.may_fail:
            command = line.text.partition("\n")[0]
            raise AgentError(f"This failed with exit code {code}, so nothing more was run:\n{command}")


def _conclude(screen: Screen, missing: list[_Lack], *, has_run: bool) -> ExitCode:
    for lack in missing:
        screen.say(lack.text.replace(RUN_DOCTOR_FIX, "").strip(), "yellow")
    if any(lack.blocks for lack in missing):
        screen.say("--fix can do no more about that. The guard and undo work all the same.", "")
        return ExitCode.FAILURE
    outcome = "Fixed." if has_run else "There is nothing to fix."
    screen.say(f"{outcome} bash-agent doctor checks the rest of the setup.", "")
    return ExitCode.OK
