"""`bash-agent apply`, `discard` and `drafts`."""

import json
from argparse import Namespace

from bash_agent.commands.undo import open_reports
from bash_agent.errors import ExitCode
from bash_agent.frontend.draft_report import title_of
from bash_agent.wording.drafts import draft_json


def apply(args: Namespace) -> int:
    with open_reports(args, search=False) as opened:
        only = [opened.report.store.resolve(path, opened.here) for path in args.path or ()]
        applied = opened.drafts.apply(opened.drafts.named(args.id), only, force=args.force)
    return ExitCode.OK if applied.outcome.complete else ExitCode.FAILURE


def discard(args: Namespace) -> int:
    with open_reports(args, search=False) as opened:
        opened.drafts.discard(opened.drafts.named(args.id))
    return ExitCode.OK


def listing(args: Namespace) -> int:
    with open_reports(args, search=False) as opened:
        if not args.json:
            opened.drafts.list_all()
        for draft in opened.drafts.drafts.waiting() if args.json else ():
            about = {
                "workspace": draft.workspace,
                "conversation": draft.conversation or None,
                "time": draft.time,
            }
            print(json.dumps(draft_json(draft) | about | {"request": title_of(draft)}))
    return ExitCode.OK
