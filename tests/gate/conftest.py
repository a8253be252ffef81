import contextlib
import os
import tempfile
from pathlib import Path

import pytest
from support.words import remarks, said

from bash_agent import Answer, Settings
from bash_agent.app.session import Session
from bash_agent.sandbox.system import weaknesses


@pytest.fixture
def auto(work, need):
    """Starts a session. `.asked` has its questions, and `.seen` the folder's names at each."""
    need("bwrap", "git", "curl")
    about_this_system = [lack.text for lack in weaknesses()]
    with contextlib.ExitStack() as stack:

        def start(*answers, **options):
            answers, asked, seen, notices = list(answers), [], [], []

            def ask(question):
                asked.append(question.proposal)
                seen.append(sorted(os.listdir(session.workspace)))
                choice = answers.pop(0) if answers else "no"
                return Answer(question.approvals[0] if choice == "y" else choice)

            def emit(event):
                if type(event).__name__ == "Notice" and event.text not in about_this_system:
                    notices.append(event.text)

            settings = Settings(**{"approve": "auto", "timeout": 30, **options})
            session = stack.enter_context(Session(settings, ask=ask, emit=emit))
            session.asked, session.seen, session.notices = asked, seen, notices
            session.told = lambda: "; ".join(said(asked[-1].effect.alerts) + remarks(asked[-1].effect))
            return session

        yield start


@pytest.fixture
def outside():
    with tempfile.TemporaryDirectory(dir="/var/tmp") as folder:
        yield Path(folder)


@pytest.fixture
def identity(scratch_home):
    (scratch_home / ".gitconfig").write_text("[user]\nname = n\nemail = e@example.com\n")
