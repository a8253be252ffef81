"""The REPL, once it is loaded."""

import contextlib
import os
import re
import shlex
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence

from bash_agent.app.conversation import Conversation, Inbox
from bash_agent.app.loop_loading import load_behind
from bash_agent.app.record import resumed_settings
from bash_agent.app.session import Session
from bash_agent.cancel import Cancel
from bash_agent.config.choice import is_embedded
from bash_agent.config.sources import load
from bash_agent.config.values import OPTIONS, PICK, Config, Mode, workspace_of
from bash_agent.core import Draft
from bash_agent.errors import INTERRUPTED, AgentError, ExitCode, Interrupted, UsageError
from bash_agent.events import Notice, Usage
from bash_agent.frontend import attachments, setup
from bash_agent.frontend.screen_session import Frontend
from bash_agent.frontend.settings import with_endpoint
from bash_agent.repl.resuming import pick_conversation, recap
from bash_agent.repl.slash import SlashCommands
from bash_agent.repl.slash_names import SUMMARIES
from bash_agent.transcript import archive, typed_lines
from bash_agent.ui.command_window import CommandWindow
from bash_agent.ui.editor import PromptAborted, PromptLine, Status
from bash_agent.ui.keyboard import Keyboard
from bash_agent.ui.keys import SHIFT_TAB
from bash_agent.ui.outputs import Folded
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.text import clipped
from bash_agent.ui.turn_view import TurnView
from bash_agent.ui.watchers import FullScreen
from bash_agent.wording.drafts import say_ways_on
from bash_agent.wording.text import counted, format_dollars

_EXITS = ("/exit", "/quit", "exit", "quit")
_SLOW_COMMANDS = ("/plan", "/retry", "/compact", "/model")
_LONG_TURN_SECONDS = 10


def _next_mode(mode: Mode) -> Mode:
    following: dict[Mode, Mode] = {"draft": "auto", "auto": "ask", "all": "ask"}
    return following.get(mode, "draft")


def _is_slash_command(word: str) -> bool:
    """A request may begin with a path, such as /etc."""
    return (
        word in SUMMARIES or word == "/" or bool(re.fullmatch(r"/[\w?-]+", word) and not os.path.exists(word))
    )


def _is_request(line: str) -> bool:
    first = "".join(line.split(maxsplit=1)[:1])
    return not (first.startswith("!") or _is_slash_command(first) or line in _EXITS)


class _Entered(Inbox):
    """The lines that the user enters for the model during a turn."""

    def __init__(self, keyboard: Keyboard, session: Session, editor: PromptLine) -> None:
        self._keyboard, self._session, self._editor = keyboard, session, editor

    def has_words(self) -> bool:
        return bool(self._keyboard.words())

    def take(self) -> tuple[str, Sequence[str]]:
        """If a file cannot be attached, the turn ends and the line goes back to the prompt."""
        line = self._keyboard.words()[0]
        attached = attachments.attach_mentioned(line, self._session)
        self._keyboard.entered.remove(line)
        self._editor.remember(line)
        _add_to_history(line, self._session)
        return attached


def _add_to_history(line: str, session: Session) -> None:
    if not session.settings.no_save:
        typed_lines.append(session.mask(line))


class Repl:
    def __init__(self, frontend: Frontend, editor: PromptLine, settings: Config, args: Namespace) -> None:
        assert frontend.terminal and frontend.asker
        self._terminal, self._screen, self._cancel = frontend.terminal, frontend.screen, frontend.cancel
        self._editor, self._args = editor, args
        self._asker, self._has_failed = frontend.asker, False
        self._shown_draft = self._next_line = ""
        self._mode_after_turn = settings.approve
        self._keyboard = Keyboard(
            self._screen, self._terminal, self._cancel, _is_request, self._take_news, self._queue_next_mode
        )
        folded = Folded()
        window = CommandWindow(self._screen, self._terminal, self._keyboard, folded)
        with contextlib.ExitStack() as stack:
            stack.enter_context(frontend)
            watcher = window if self._screen.live_region.is_possible else None
            self._view = view = TurnView(self._screen, settings)
            self._session = stack.enter_context(frontend.session(view, args.environment, watcher=watcher))
            self._session.listen_first(window.hear)
            conversation = Conversation(
                self._session, inbox=_Entered(self._keyboard, self._session, editor), go_on=frontend.go_on
            )
            self._conversation = stack.enter_context(contextlib.closing(conversation))
            if is_embedded(settings.model):
                with self._listening():
                    setup.start_embedded(conversation, frontend.asker)
            self.close = stack.pop_all().close
        self._slash = SlashCommands(conversation, self._screen, self._turn, editor.offer, folded, self._asker)
        editor.complete_skills(self._slash.skills)
        self._screen.rows_written += 1  # the greeting
        self._update_status()

    @classmethod
    def quietly(
        cls, args: Namespace, terminal: Terminal, editor: PromptLine, cancel: Cancel
    ) -> "Repl | None":
        """Start without printing or asking anything. Where that is not possible, None or an error."""
        loaded = load(args.flags, args.config)
        settings = with_endpoint(loaded)
        if loaded.notices or is_embedded(settings.model) or settings.resume or settings.target != "local":
            return None
        return cls(Frontend(sys.stdout, terminal, cancel), editor, settings, args)

    @classmethod
    def in_foreground(cls, args: Namespace, terminal: Terminal, editor: PromptLine, cancel: Cancel) -> "Repl":
        frontend = Frontend(sys.stdout, terminal, cancel)
        settings = setup.settle(args, frontend.asker)
        if settings.resume == PICK:
            saved, here = archive.summaries([], {"target": settings.target}), str(workspace_of(settings))
            if not (found := pick_conversation(saved, here, terminal, cancel)):
                raise Interrupted
            settings = settings.model_copy(update={"resume": found})
        repl = cls(frontend, editor, resumed_settings(settings), args)
        if repl._session.settings.resume:
            repl._recap()
        if not args.request:  # the import would delay sending it
            repl.warm_up()
        return repl

    def warm_up(self) -> None:
        """Start importing the agent loop, while the user types."""
        load_behind(self._session.settings.loop)

    def run(self, first: str | None) -> int:
        try:
            line = first
            while not self._cancel.exit_code and line not in _EXITS:
                if line == SHIFT_TAB:
                    self._session.settings.approve = _next_mode(self._session.settings.approve)
                elif line:
                    self._handle(line)
                line = self._read()
        finally:
            with contextlib.suppress(OSError):  # the terminal may have hung up
                self.close()
                self._say_how_to_resume()
        return self._cancel.exit_code

    def _say_how_to_resume(self) -> None:
        settings, record = self._session.settings, self._conversation.record
        if settings.no_save or not record.messages:
            return
        words = ["bash-agent", "--resume", record.id]
        if self._args.config:
            words += ["--config", self._args.config]
        for key, given in self._args.flags.items():
            if key in ("resume", "api_key"):
                continue
            option = OPTIONS[key]
            for value in given if isinstance(given, list) else [given]:
                words += [option.flag, str(value)] if option.value else [option.flag]
        self._screen.print(
            f"To go on with this conversation: {self._session.masker.mask(shlex.join(words))}", "dim"
        )

    @contextlib.contextmanager
    def _listening(self) -> Iterator[None]:
        """A half-typed line goes from the prompt to the footer, and back."""
        self._keyboard.line.insert(self._editor.take_draft())
        try:
            with self._keyboard.listening():
                yield
        finally:
            if draft := self._keyboard.line.take():
                self._editor.offer(draft)

    def _hand_back_entered(self) -> None:
        """After an interrupt or an error, the user decides anew what is to be sent."""
        if entered := self._keyboard.entered:
            lines = filter(None, [*entered, self._editor.take_draft()])
            # Words first: below a `!command` they would be run as part of it.
            self._editor.offer("\n".join(sorted(lines, key=_is_request, reverse=True)))
            entered.clear()

    def _read(self) -> str | None:
        self._cancel.reset()
        if self._cancel.exit_code:
            return None
        self._update_status()
        if self._next_line:
            line, self._next_line = self._next_line, ""
            return line
        if self._keyboard.entered:
            self._editor.echo(line := self._keyboard.entered.pop(0))
            return line
        try:
            return self._editor.read(lambda: bool(self._cancel.exit_code), self._news_at_the_prompt).strip()
        except (KeyboardInterrupt, PromptAborted):
            return None
        except EOFError:
            return "/exit"

    def _queue_next_mode(self) -> None:
        """Not at once: a turn that left its draft halfway would go on without that work."""
        with contextlib.suppress(ValueError):
            self._keyboard.entered.remove(f"/approve {self._mode_after_turn}")
        self._mode_after_turn = _next_mode(self._mode_after_turn)
        self._keyboard.entered.append(f"/approve {self._mode_after_turn}")

    def _take_news(self) -> list[Notice]:
        return self._session.job_news.for_user()

    def _news_at_the_prompt(self) -> Callable[[], None] | None:
        if not (notices := self._take_news()):
            return None
        self._update_status()
        return lambda: self._screen.interject(notices)

    def _handle(self, line: str) -> None:
        session, started = self._session, time.monotonic()
        self._cancel.reset()
        self._has_failed, self._mode_after_turn = False, session.settings.approve
        if self._editor.take_screen_cleared():
            self._screen.rows_written = 0
        self._screen.rows_written += 1  # the line itself
        _add_to_history(line, session)
        first = line.split()[0]
        is_command = _is_slash_command(first) and (first in SUMMARIES or first not in self._slash.skills())
        is_slow = first in _SLOW_COMMANDS or not (is_command or line.startswith("!"))
        try:
            with self._listening() if is_slow else self._terminal.mode("quiet"):
                self._slash.moved_jobs.report_ended()
                if line.startswith("!"):
                    self._screen(self._conversation.run_own(line[1:], FullScreen(self._terminal)))
                    self._screen.rows_written = 0  # it may have cleared the screen
                elif first == "/resume":
                    self._resume(line.removeprefix("/resume").strip())
                elif is_command:
                    self._slash.run(line)
                else:
                    self._turn(*attachments.attach_mentioned(line, session))
                self._slash.moved_jobs.report_ended()
        except Interrupted:
            self._fail(INTERRUPTED)
        except AgentError as error:
            self._fail(str(error))
        except Exception as error:
            # A fault of ours must not cost the user their shell and conversation.
            if not self._cancel.exit_code:
                self._fail(f"bash-agent failed: {type(error).__name__}: {error}")
        if self._cancel.exit_code:
            return
        if self._has_failed or self._cancel.requested:
            self._hand_back_entered()
        if is_slow and not self._cancel.requested and time.monotonic() - started > _LONG_TURN_SECONDS:
            self._screen.ring()
        self._screen.print("")

    def _fail(self, message: str) -> None:
        self._has_failed = True
        self._screen.error(message)

    def _turn(self, request: str | None, images: Sequence[str] = (), *, is_planned: bool = False) -> None:
        turn = self._conversation.turn(request, images, is_planned=is_planned)
        self._has_failed = bool(turn.error)
        if turn.exit_code in (ExitCode.FAILURE, ExitCode.STEP_LIMIT):
            self._screen.say("Your request is kept: /retry goes on with it.")
        self._shown_draft = turn.draft.id if turn.draft else self._shown_draft
        if turn.draft and not (turn.error or self._keyboard.entered):
            self._review(turn.draft)
        elif self._has_draft() and (is_planned or self._session.settings.approve == "draft"):
            self._slash.reviewing.remind()

    def _has_draft(self) -> bool:
        return bool(self._shown_draft) and self._shown_draft in self._conversation.record.open_drafts()

    def _review(self, draft: Draft) -> None:
        """Words at its question are the next line, and go on in the same draft."""
        self._screen.ring()
        if line := self._slash.reviewing.ask(draft, self._asker, self._view):
            is_planned = _is_request(line) and self._session.settings.approve != "draft"
            self._next_line = f"/plan {line}" if is_planned else line

    def _update_status(self) -> None:
        settings, bash = self._session.settings, self._session.bash
        tokens, window = self._conversation.context_used
        parts = [
            f"approve {settings.approve}",
            *(name for name in ("sandbox", "strict") if getattr(settings, name)),
        ]
        parts += ["a draft waits"] if self._has_draft() else []
        if tokens:
            parts.append(f"context {100 * tokens // window}%" if window else f"context {tokens / 1000:.1f}k")
        usage = Usage.total(self._conversation.usages)
        if usage.cost:
            parts.append(format_dollars(usage.cost))
        if usage.cached_tokens:
            parts.append(f"{usage.cached_percent}% cached")
        if jobs := sum(job.running for job in bash.jobs):
            parts.append(counted(jobs, "job"))
        model = clipped(self._conversation.model.rpartition("/")[2], 28)
        where = f"{bash.target.name}:" if bash.target.remote else ""
        self._editor.show_status(Status(bash.cwd, f"{model} | {where}", " | " + " | ".join(parts)))

    def _resume(self, words: str) -> None:
        """Only this workspace's conversations, since the shell and undo are its own."""
        session, conversation = self._session, self._conversation
        place = {"workspace": str(session.workspace), "target": session.settings.target}
        saved = (each for each in archive.summaries([], place) if each.id != conversation.record.id)
        if words == "last" or re.fullmatch(r"[\da-f-]{8,}", words):
            found = next((each.id for each in saved if words == "last" or words in each.id), None)
            if not found:
                raise UsageError(f"No other conversation of this folder is {words}. /resume lists them.")
        else:
            found = pick_conversation(saved, place["workspace"], self._terminal, self._cancel, words)
        if found:
            conversation.start_over(found)
            self._recap()

    def _recap(self) -> None:
        recap(self._conversation, self._screen)
        self._conversation.follow_drafts()
        record = self._conversation.record
        if self._session.protects_files and (draft := self._session.drafts.find("", record.id, "")):
            self._shown_draft = draft
            self._screen.say(f"Its draft {draft} waits: {say_ways_on('/')}.")
