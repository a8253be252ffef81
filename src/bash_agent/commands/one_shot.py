"""`bash-agent -p REQUEST`."""

import contextlib
import sys
from argparse import Namespace
from collections.abc import Sequence

from bash_agent.app.conversation import Conversation
from bash_agent.app.record import resumed_settings
from bash_agent.app.session import Session
from bash_agent.cancel import Cancel
from bash_agent.errors import UsageError
from bash_agent.events import attach
from bash_agent.frontend import attachments, setup
from bash_agent.frontend.piped import read_stdin
from bash_agent.frontend.screen_session import Frontend
from bash_agent.ui.json_events import JsonEvents
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.turn_view import TurnView


def main(args: Namespace) -> int:
    cancel = Cancel()
    cancel.listen_for_signals()
    with contextlib.ExitStack() as stack:
        frontend = None
        if not args.json:
            frontend = stack.enter_context(Frontend(sys.stderr, Terminal.find(), cancel))
        asker = frontend.asker if frontend else None
        settings = resumed_settings(setup.settle(args, asker)).for_one_run()
        piped = read_stdin(cancel, asker.confirm if asker else None)
        if args.prompt.isspace() if args.prompt else piped.is_blank:
            raise UsageError("There is no request. Give one after -p, or start bash-agent in a terminal.")
        if frontend:
            session = frontend.session(
                TurnView(frontend.screen, settings, answers=sys.stdout), args.environment
            )
        else:
            session = Session(settings, environment=args.environment, emit=JsonEvents(), cancel=cancel)
        stack.enter_context(session)
        conversation = stack.enter_context(
            contextlib.closing(Conversation(session, go_on=frontend.go_on if frontend else None))
        )
        images: Sequence[str] = ()
        if args.prompt:
            request, images = attachments.attach_mentioned(args.prompt, session)
            if not piped.is_blank:
                request = attach(request, "stdin", piped.text(session))
        else:
            request = piped.text(session)
        setup.start_embedded(conversation, asker)
        turn = conversation.turn(request, images)
    return cancel.exit_code or turn.exit_code
