"""The REPL, once it is loaded."""

import contextlib
import os
import re
import sys
import threading
from argparse import Namespace
from collections.abc import Mapping, Sequence

from bash_agent import startup
from bash_agent.app import Conversation
from bash_agent.app.conversation import import_loop
from bash_agent.app.record import resumed_settings
from bash_agent.cancel import Cancel
from bash_agent.config.choice import is_embedded
from bash_agent.config.settings import Settings
from bash_agent.errors import INTERRUPTED, AgentError, ExitCode, Interrupted
from bash_agent.frontend import attachments, setup
from bash_agent.frontend.screen_session import Frontend
from bash_agent.repl.slash import SlashCommands
from bash_agent.repl.slash_names import SUMMARIES
from bash_agent.transcript import typed_lines
from bash_agent.ui.prompt_line import Paused, PromptLine
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.text import clipped, counted, one_line
from bash_agent.ui.watchers import FullScreen, LiveOutput


def _is_slash_command(word: str) -> bool:
    """A request may begin with a path, such as /etc."""
    return (
        word in SUMMARIES or word == "/" or bool(re.fullmatch(r"/[\w?-]+", word) and not os.path.exists(word))
    )


class Repl:
    def __init__(
        self, frontend: Frontend, editor: PromptLine, settings: Settings, environment: Mapping[str, str]
    ) -> None:
        assert frontend.terminal and frontend.asker
        self._terminal, self._screen, self._cancel = frontend.terminal, frontend.screen, frontend.cancel
        self._editor = editor
        with contextlib.ExitStack() as stack:
            stack.enter_context(frontend)
            self._session = stack.enter_context(frontend.session(settings, environment))
            self._conversation = stack.enter_context(contextlib.closing(Conversation(self._session)))
            setup.start_embedded(self._conversation, frontend.asker)
            self.close = stack.pop_all().close
        self._slash = SlashCommands(self._conversation, self._screen, self._turn, editor.offer)
        self._update_status()

    @classmethod
    def quietly(
        cls, args: Namespace, terminal: Terminal, editor: PromptLine, cancel: Cancel
    ) -> "Repl | None":
        settings = setup.settings_if_settled(args)
        if not settings or is_embedded(settings.model) or settings.resume or settings.target != "local":
            return None
        return cls(Frontend(sys.stdout, terminal, cancel), editor, settings, args.environment)

    @classmethod
    def in_foreground(cls, args: Namespace, terminal: Terminal, editor: PromptLine, cancel: Cancel) -> "Repl":
        frontend = Frontend(sys.stdout, terminal, cancel)
        repl = cls(frontend, editor, resumed_settings(setup.settle(args, frontend.asker)), args.environment)
        if repl._session.settings.resume:
            repl._recap()
        threading.Thread(target=repl.warm_up, daemon=True).start()
        return repl

    def warm_up(self) -> None:
        """Import what the first turn will need, while the user types."""
        import_loop(self._session.settings.loop)
        import bash_agent.ui.markdown  # noqa: F401

        startup.imports_done()

    def run(self, first: str | None) -> int:
        try:
            line = first
            while not self._cancel.exit_code and line not in ("/exit", "/quit", "exit", "quit"):
                if line:
                    self._handle(line)
                line = self._read()
        finally:
            with contextlib.suppress(OSError):  # the terminal may have hung up
                self.close()
        return self._cancel.exit_code

    def _read(self) -> str | None:
        self._cancel.reset()
        if self._cancel.exit_code:
            return None
        self._update_status()
        try:
            return self._editor.read(lambda: bool(self._cancel.exit_code)).strip()
        except (KeyboardInterrupt, Paused):
            return None
        except EOFError:
            return "/exit"

    def _handle(self, line: str) -> None:
        session = self._session
        self._cancel.reset()
        if not session.settings.no_save:
            typed_lines.append(session.mask(line))
        try:
            with self._terminal.mode("quiet"):
                if line.startswith("!"):
                    self._own_command(line[1:])
                elif _is_slash_command(line.split()[0]):
                    self._slash.run(line)
                else:
                    self._turn(*attachments.attach_mentioned(line, session))
        except Interrupted:
            self._screen.error(INTERRUPTED)
        except AgentError as error:
            self._screen.error(str(error))
        except Exception as error:
            # A fault of ours must not cost the user their shell and conversation.
            if not self._cancel.exit_code:
                self._screen.error(f"bash-agent failed: {type(error).__name__}: {error}")
        if not self._cancel.exit_code:
            self._screen.print("")

    def _turn(self, request: str | None, images: Sequence[str] = ()) -> None:
        if self._conversation.turn(request, images).exit_code in (ExitCode.FAILURE, ExitCode.STEP_LIMIT):
            self._screen.say("Your request is kept: /retry goes on with it.")

    def _own_command(self, cmd: str) -> None:
        remote = self._session.bash.target.remote
        watcher = (
            LiveOutput(self._screen, self._terminal, self._session.masker, remote=True)
            if remote
            else FullScreen(self._terminal)
        )
        self._screen(self._conversation.run_own(cmd, watcher))

    def _update_status(self) -> None:
        settings, bash = self._session.settings, self._session.bash
        tokens, window = self._conversation.context_used
        parts = [
            f"approve {settings.approve}",
            *(name for name in ("sandbox", "strict") if getattr(settings, name)),
        ]
        parts.append(f"context {100 * tokens // window}%" if window else f"context {tokens / 1000:.1f}k")
        if jobs := sum(job.running for job in bash.jobs):
            parts.append(counted(jobs, "job"))
        model = clipped(self._conversation.model.rpartition("/")[2], 28)
        where = f"{bash.target.name}:" if bash.target.remote else ""
        self._editor.cwd = bash.cwd
        self._editor.status = lambda folder: " | ".join([model, where + folder, *parts])

    def _recap(self) -> None:
        record = self._conversation.record
        requests = [request.text for request in record.timeline.requests()]
        answers = [each["text"] for each in record.timeline.records if each["type"] == "answer"]
        self._screen.say(f"Resumed {record.id} after {counted(len(requests), 'request')}.")
        for label, texts in (("you", requests), ("agent", answers)):
            for text in texts[-1:]:
                self._screen.say(
                    clipped(f"{label}: {one_line(text[:300])}", self._screen.console.width - 2), indent=2
                )
