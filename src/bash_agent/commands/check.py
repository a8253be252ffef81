"""`bash-agent check`: the guard's verdict. Nothing is run."""

import json
import sys
from argparse import Namespace
from typing import Any

from bash_agent import startup
from bash_agent.app.session import workspace_of
from bash_agent.errors import ExitCode, UsageError
from bash_agent.frontend.setup import read_settings
from bash_agent.gate.judge import guard_for
from bash_agent.policy.verdict import Judgement, ShellFacts, Verdict
from bash_agent.ui.text import one_line


def _as_json(judgement: Judgement) -> dict[str, Any]:
    return {
        "verdict": judgement.verdict.value,
        "reason": judgement.reason,
        "programs": list(judgement.programs),
    }


def _command_in(line: bytes) -> str | None:
    try:
        cmd = json.loads(line)["cmd"]
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return cmd if isinstance(cmd, str) else None


def main(args: Namespace) -> int:
    if args.batch == (args.cmd is not None):
        raise UsageError("Give either one command in quotes, or --batch.")
    settings = read_settings(args)
    guard, _ = guard_for(settings)
    facts = ShellFacts(str(workspace_of(settings)), args.environment, remote=settings.target != "local")
    if not args.batch:
        judgement = guard.judge(args.cmd, facts)
        print(
            json.dumps(_as_json(judgement))
            if args.json
            else f"{judgement.verdict}: {one_line(judgement.reason)}"
        )
        return ExitCode.OK
    startup.imports_done()
    for number, line in enumerate(sys.stdin.buffer, 1):
        if line.strip():
            cmd = _command_in(line)
            # A verdict all the same, so that the output stays in step with the input.
            unreadable = Judgement(Verdict.DENIED, f'line {number} is not UTF-8 JSON such as {{"cmd": "ls"}}')
            print(json.dumps(_as_json(unreadable if cmd is None else guard.judge(cmd, facts))), flush=True)
    return ExitCode.OK
