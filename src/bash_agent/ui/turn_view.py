"""Drawing a whole turn: the model's words, as well as its calls."""

from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.segment import Segments
from rich.text import Text

from bash_agent import core, events
from bash_agent.config.values import Config
from bash_agent.model.text_calls import split_reasoning, visible_so_far
from bash_agent.ui.call_view import CallView
from bash_agent.ui.markdown import AnswerText, Draft
from bash_agent.ui.markdown_parser import LONGEST_MARKDOWN
from bash_agent.ui.screen import Screen, console_for
from bash_agent.ui.text import harmless
from bash_agent.wording.changes import NO_COMMAND

_LONG_CALL_CHARS = 300


def show_markdown(screen: Screen, text: str, console: Console | None = None) -> None:
    console = console or screen.console
    with screen.live_region.aside():
        if console.is_terminal and len(text) < LONGEST_MARKDOWN:
            rendered = [*console.render(AnswerText(text))]
            screen.rows_written += sum(segment.text == "\n" for segment in rendered)
            console.print(Segments(rendered))
        else:
            print(harmless(text.replace("\r\n", "\n")), file=console.file, flush=True)


class TurnView(CallView):
    def __init__(self, screen: Screen, settings: Config, answers: TextIO | None = None) -> None:
        """Outside the REPL, the final answer goes to `answers`."""
        super().__init__(screen, settings, in_repl=answers is None)
        self._answers = console_for(answers) if answers else screen.console
        self._waiting, self._is_drafting = events.Waiting(""), False
        self._pieces: list[str] = []
        self._thoughts: list[str] = []

    def prose(self, text: str) -> None:
        show_markdown(self.screen, text)

    def _ways_on(self, draft: core.Draft) -> None:
        if not self._in_repl:  # the REPL asks
            super()._ways_on(draft)

    def _draw(self, event: events.Event) -> None:
        match event:
            case events.Waiting():
                self._is_drafting, self._pieces, self._thoughts = False, [], []
                self._wait(event)
            case events.Streamed(text, reasoning):
                (self._thoughts if reasoning else self._pieces).append(text)
                self._wait(self._waiting)
            case events.Drafting(characters):
                size = f" ({characters:,} characters)" if characters > _LONG_CALL_CHARS else ""
                self._is_drafting = True
                self._wait(events.Waiting(f"Writing a command{size}"))
            case events.Reply():
                self._reply(event)
            case events.Interjected(text):
                words = events.own_words(text)
                self.screen.print(Text.assemble(("you: ", "bold"), harmless(words)))
            case events.Answered(text, commands_run):
                show_markdown(self.screen, text, self._answers)
                if not commands_run:
                    self.screen.print(NO_COMMAND, "dim")
            case events.Error(message, interrupted):
                if interrupted and (so_far := visible_so_far("".join(self._pieces))):
                    self.prose(so_far)
                self._pieces = []
                self.screen.error(message)
            case _:
                super()._draw(event)

    def _reply(self, reply: events.Reply) -> None:
        self.screen.settle()
        self._pieces = []
        if self.settings.show_reasoning and reply.reasoning:
            self.screen.print(reply.reasoning.strip(), "dim italic")
        if reply.text and not reply.final:
            self.prose(reply.text)

    def _wait(self, waiting: events.Waiting) -> None:
        self._waiting = waiting
        self.screen.wait(waiting, self._waiting_body)

    def _waiting_body(self) -> RenderableType:
        if (so_far := self._reply_so_far()) is None:
            return self.screen.waiting_line()
        return Group(so_far, self.screen.waiting_line() if self._is_drafting else self.screen.spinner(""))

    def _reply_so_far(self) -> RenderableType | None:
        content = "".join(self._pieces)
        if text := visible_so_far(content):
            return Draft(text, self.screen.rows_written)
        thoughts = (
            "".join(self._thoughts) + split_reasoning(content)[0] if self.settings.show_reasoning else ""
        )
        latest = " ".join(thoughts[-2 * self.screen.console.width :].split())
        return Text(harmless(latest), "dim italic") if thoughts else None
