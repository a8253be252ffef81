"""`bash-agent acp --setup`, which an editor runs in a terminal to sign in."""

import sys
from argparse import Namespace

from bash_agent.cancel import Cancel
from bash_agent.errors import ExitCode
from bash_agent.frontend.screen_session import Frontend
from bash_agent.frontend.settings import check_key
from bash_agent.frontend.setup import settle
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.text import tell


def main(args: Namespace) -> int:
    cancel = Cancel()
    cancel.listen_for_signals()
    with Frontend(sys.stdout, Terminal.find(), cancel) as frontend:
        check_key(settings := settle(args, frontend.asker))
    tell(f"The model is {settings.model}. You can go back to the editor.")
    return ExitCode.OK
