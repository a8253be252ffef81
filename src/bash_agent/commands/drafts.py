"""`bash-agent diff`, `apply`, `discard` and `drafts`."""

import json
from argparse import Namespace

from bash_agent.commands.undo import Opened, open_report
from bash_agent.drafts.store import open_drafts
from bash_agent.errors import ExitCode
from bash_agent.frontend.draft_report import DraftReport, title_of
from bash_agent.ui.pager import paging
from bash_agent.ui.terminal import Terminal
from bash_agent.wording.drafts import draft_json


def _report(opened: Opened) -> DraftReport:
    drafts = opened.far_drafts or open_drafts(opened.settings)
    return DraftReport(drafts, opened.report.screen, "bash-agent ", opened.settings.target, opened.start)


def diff(args: Namespace) -> int:
    with open_report(args) as opened, paging(opened.report.screen, Terminal.find(), args.environment):
        if not _report(opened).diff_if_meant(args.step, is_stat=args.stat):
            opened.announce()
            opened.report.diff(args.step, is_stat=args.stat)
    return ExitCode.OK


def apply(args: Namespace) -> int:
    with open_report(args, search=False) as opened:
        only = [opened.report.store.resolve(path, opened.here) for path in args.path or ()]
        report = _report(opened)
        applied = report.apply(report.named(args.id), only, force=args.force)
    return ExitCode.OK if applied.outcome.complete else ExitCode.FAILURE


def discard(args: Namespace) -> int:
    with open_report(args, search=False) as opened:
        report = _report(opened)
        report.discard(report.named(args.id))
    return ExitCode.OK


def listing(args: Namespace) -> int:
    with open_report(args, search=False) as opened:
        report = _report(opened)
        if not args.json:
            report.list_all()
            return ExitCode.OK
        for draft in report.drafts.waiting():
            about = {
                "workspace": draft.workspace,
                "conversation": draft.conversation or None,
                "time": draft.time,
                "request": title_of(draft),
            }
            print(json.dumps(draft_json(draft) | about))
    return ExitCode.OK
