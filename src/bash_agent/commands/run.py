"""`bash-agent run` and `bash-agent preview`: one command, with no model."""

import json
import sys
from argparse import Namespace

from bash_agent import startup
from bash_agent.cancel import Cancel
from bash_agent.core import Answer, BlanketYes
from bash_agent.errors import ExitCode
from bash_agent.events import Changed
from bash_agent.frontend.screen_session import Frontend
from bash_agent.frontend.settings import read_settings
from bash_agent.gate.question import Question
from bash_agent.ui.call_view import CallView
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.watchers import PassThrough
from bash_agent.wording.effects import effect_json


def main(args: Namespace) -> int:
    settings, cancel = read_settings(args).for_one_run(), Cancel()
    cancel.listen_for_signals()
    with Frontend(sys.stderr, Terminal.find(), cancel) as frontend:

        def yes(question: Question) -> Answer:
            if question.proposal.is_held:
                view.waits(question.proposal)
            if question.verdict == "unlisted":
                frontend.screen.say(
                    "--yes does not run an unlisted program; add --allow PROGRAM", "yellow", indent=2
                )
            if question.proposal.effect.needs_own_yes:
                frontend.screen.say(
                    "--yes does not cover that; --no-undo runs it without undo", "yellow", indent=2
                )
                return Answer("no")
            return BlanketYes()

        view = CallView(frontend.screen, settings)
        with frontend.session(view, args.environment, yes if args.yes else None, PassThrough) as session:
            confirm, made = session.confirm(), []
            session.listen_first(
                lambda event: made.append(event.held) if isinstance(event, Changed) else None
            )
            startup.imports_done()
            result = confirm.execute(args.cmd)
            view.hosts(result.hosts)
            if result.draft and (draft := session.drafts.read(result.draft)).changes:
                view.draft(draft)
            view.held(sum(made), session.workspace_on_target)
    if result.error is not None or result.refused_by:
        return ExitCode.DECLINED
    return cancel.exit_code or (ExitCode.FAILURE if result.exit_code is None else result.exit_code)


def preview(args: Namespace) -> int:
    settings, cancel = read_settings(args).model_copy(update={"preview": True}), Cancel()
    cancel.listen_for_signals()
    with Frontend(sys.stderr if args.json else sys.stdout, None, cancel) as frontend:
        view = CallView(frontend.screen, settings)
        with frontend.session(view, args.environment) as session:
            effect = session.preview(args.cmd)
        if args.json:
            print(json.dumps(effect_json(effect)))
        else:
            view.command(args.cmd)
            view.effect(effect, in_full=args.diff)
    return ExitCode.OK
