"""`bash-agent check`: the guard's verdict. Nothing is run."""

import functools
import json
import os
import sys
from argparse import Namespace
from collections.abc import Iterator
from typing import BinaryIO

from bash_agent import startup
from bash_agent.config.values import Config, workspace_of
from bash_agent.core import Judgement, Verdict
from bash_agent.errors import ExitCode, UsageError
from bash_agent.frontend.settings import read_settings
from bash_agent.gate.decide import may_confine, rule_for, warnings_about
from bash_agent.policy.guard import guard_for
from bash_agent.policy.scope import ShellFacts
from bash_agent.ui.text import one_line

# Room for the longest command that the guard reads, with every character escaped.
_MOST_LINE_BYTES = 8 * 2**20


def _lines(file: BinaryIO) -> Iterator[bytes | None]:
    """None stands for a line that is too long. It comes at once, and the rest of that line is skipped."""
    while line := file.readline(_MOST_LINE_BYTES + 1):
        yield line if len(line) <= _MOST_LINE_BYTES else None
        while len(line) > _MOST_LINE_BYTES and not line.endswith(b"\n"):
            line = file.readline(_MOST_LINE_BYTES + 1)


def _command_in(line: bytes) -> str | None:
    try:
        cmd = json.loads(line)["cmd"]
    except (ValueError, TypeError, KeyError, RecursionError):
        return None
    return cmd if isinstance(cmd, str) else None


def _with_own_definitions(facts: ShellFacts, settings: Config) -> ShellFacts:
    from bash_agent.app.session import Session  # noqa: PLC0415 (loads the gate; only for --aliases)
    from bash_agent.gate.judge import facts_of  # noqa: PLC0415 (likewise)

    with Session(settings, environment=facts.variables) as session:
        for notice in session.start_notices:
            print(notice.text, file=sys.stderr)
        return facts_of(session.bash, str(session.workspace))


def main(args: Namespace) -> int:
    if args.batch == (args.cmd is not None):
        raise UsageError("Give either one command in quotes, or --batch.")
    settings = read_settings(args)
    workspace, mode = workspace_of(settings), settings.approve
    guard, _ = guard_for(settings, str(workspace), args.environment if settings.target == "local" else {})
    facts = ShellFacts(str(workspace), args.environment, remote=settings.target != "local")
    if settings.aliases and not facts.remote:
        facts = _with_own_definitions(facts, settings)

    @functools.cache
    def can_confine() -> bool:
        from bash_agent.sandbox.sandbox import why_no_sandbox  # noqa: PLC0415 (25 ms; only for safe and auto)

        return settings.undo and not (facts.remote or why_no_sandbox(workspace))

    def is_drafted(judgement: Judgement) -> bool:
        from bash_agent.gate.drafting import home_to_draft, unmet_in_a_draft  # noqa: PLC0415 (loads the gate)

        folders = [str(workspace), *(os.path.realpath(os.path.expanduser(each)) for each in settings.add_dir)]
        return not unmet_in_a_draft(judgement.needs, [*folders, *home_to_draft(settings)]) and can_confine()

    def runs_unasked(judgement: Judgement) -> bool:
        if mode == "draft" and judgement.verdict is not Verdict.READ_ONLY:
            return is_drafted(judgement)
        return bool(rule_for(judgement, mode) or (may_confine(judgement, mode) and can_confine()))

    def as_json(cmd: str, judgement: Judgement) -> str:
        is_settled = judgement.verdict is Verdict.DENIED or (
            not warnings_about(cmd, judgement) and runs_unasked(judgement)
        )
        verdict, programs = judgement.verdict.value, list(judgement.programs)
        return json.dumps(
            {"verdict": verdict, "reason": judgement.reason, "programs": programs, "asks": not is_settled}
        )

    if not args.batch:
        judgement = guard.judge(args.cmd, facts)
        print(
            as_json(args.cmd, judgement)
            if args.json
            else f"{judgement.verdict}: {one_line(judgement.reason)}"
        )
        return ExitCode.OK
    startup.imports_done()
    for number, line in enumerate(_lines(sys.stdin.buffer), 1):
        if line is None or line.strip():
            cmd = _command_in(line) if line else None
            problem = 'is not UTF-8 JSON such as {"cmd": "ls"}' if line else "is over 8 MB"
            # A verdict all the same, so that the output stays in step with the input.
            unreadable = Judgement(Verdict.DENIED, f"line {number} {problem}")
            print(as_json(cmd or "", unreadable if cmd is None else guard.judge(cmd, facts)), flush=True)
    return ExitCode.OK
