"""`bash-agent run` and `bash-agent preview`: one command, with no model."""

import json
import sys
from argparse import Namespace

from bash_agent.cancel import Cancel
from bash_agent.effects.preview import Preview
from bash_agent.errors import ExitCode
from bash_agent.frontend.screen_session import Frontend
from bash_agent.frontend.setup import read_settings
from bash_agent.policy.verdict import Verdict
from bash_agent.tools.protection import Forecast
from bash_agent.tools.question import Answer, Question
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.watchers import PassThrough


def main(args: Namespace) -> int:
    settings, cancel = read_settings(args).for_one_run(), Cancel()
    cancel.listen_for_signals()
    with Frontend(sys.stderr, Terminal.find(), cancel) as frontend:

        def yes(question: Question) -> Answer:
            if question.verdict == "unlisted":
                frontend.screen.say(
                    "--yes does not run an unlisted program; add --allow PROGRAM", "yellow", indent=2
                )
            return Answer("yes")

        with frontend.session(settings, yes if args.yes else None, PassThrough) as session:
            result = session.executor.execute(args.cmd)
    if result.error is not None:
        return ExitCode.DECLINED
    return cancel.exit_code or (ExitCode.FAILURE if result.exit_code is None else result.exit_code)


def preview(args: Namespace) -> int:
    settings, cancel = read_settings(args).model_copy(update={"preview": True}), Cancel()
    cancel.listen_for_signals()
    with (
        Frontend(sys.stderr if args.json else sys.stdout, None, cancel) as frontend,
        frontend.session(settings) as session,
    ):
        judgement, protection = session.executor.judge(args.cmd), session.executor.protection
        if judgement.verdict is Verdict.DENIED:
            forecast = Forecast(Preview(False, f"the command is denied: {judgement.reason}"))
        else:
            forecast = protection.full_forecast(args.cmd, judgement, rehearse=True)
        seen = forecast.preview or Preview(False, protection.why_no_preview() or "")
        if args.json:
            print(json.dumps(seen.to_json(session.workspace, forecast.undoable)))
        else:
            frontend.screen.command(args.cmd)
            frontend.screen(forecast)
            if args.diff:
                frontend.screen.details(seen)
    return ExitCode.OK
