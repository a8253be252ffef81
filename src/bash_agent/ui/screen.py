"""Drawing a turn's events.

Events come from one thread at a time. The only other thread is rich's, which redraws the passing part of
the screen (spinner, progress, the reply so far); that part is taken down before anything is printed.
"""

import contextlib
import os
import shlex
import sys
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TextIO

from rich.console import Console, Group, RenderableType
from rich.text import Text

from bash_agent import events
from bash_agent.effects.changes import Change, format_size
from bash_agent.gate.account import EVERYWHERE, Account, Changed
from bash_agent.gate.proposal import Effect, Foreseen
from bash_agent.model.text_calls import split_reasoning, visible_so_far
from bash_agent.transcript.views import trace_step
from bash_agent.ui import changes
from bash_agent.ui.forecast import Forecast, Remark
from bash_agent.ui.text import exact, harmless, one_line

if TYPE_CHECKING:
    from rich.live import Live

_HIGHLIGHTED_CHARS = 20_000
_LONG_CALL_CHARS = 300


def _console(file: TextIO) -> Console:
    return Console(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True)


class Screen:
    def __init__(self, file: TextIO | None = None, *, answers: TextIO | None = None) -> None:
        """The final answer goes to `answers`, and everything else to `file`."""
        self.console = _console(file or sys.stdout)
        self._answers = _console(answers) if answers else self.console
        self.workspace = ""
        self.show_reasoning = self.verbose = False
        self.mask: Callable[[str], str] = str
        """Hides the secrets in lines of files that are shown unasked."""
        self._live: Live | None = None
        self._waiting = events.Waiting("")
        self._drafting = False
        self._pieces: list[str] = []
        self._thoughts: list[str] = []
        self._proposal: events.Proposed | None = None
        self._foreseen: list[Change] = []

    def print(self, text: str | Text, style: str = "", end: str = "\n") -> None:
        self.settle()
        self.console.print(Text(harmless(text), style) if isinstance(text, str) else text, end=end)

    def say(self, text: str, style: str = "dim", indent: int = 0) -> None:
        """A sentence, wrapped between words on a terminal."""
        whole, width = Text(harmless(text), style), max(self.console.width - indent, 10)
        lines = (
            whole.wrap(self.console, width, overflow="fold") if self.console.is_terminal else whole.split()
        )
        for line in lines:
            line.rstrip()
            self.print(Text(" " * indent) + line)

    def error(self, text: str) -> None:
        self.print(text, "red")

    def markdown(self, text: str, console: Console | None = None) -> None:
        self.settle()
        console = console or self.console
        if console.is_terminal:
            from bash_agent.ui.markdown import AnswerText

            console.print(AnswerText(text), soft_wrap=False)
        else:
            print(harmless(text.replace("\r\n", "\n")), file=console.file, flush=True)

    def command(self, cmd: str) -> None:
        shown = exact(cmd.strip("\n"))
        text = Text(shown)
        if self.console.is_terminal and len(shown) < _HIGHLIGHTED_CHARS:
            from bash_agent.ui.markdown import highlight

            highlighted = highlight(shown, "bash")
            # Only the colours are taken from the lexer, never the text.
            if highlighted.plain.rstrip("\n") == shown.rstrip("\n"):
                text.spans = [span for span in highlighted.spans if span.end <= len(shown)]
        text.style = "bold"
        for number, line in enumerate(text.split(allow_blank=True)):
            self.print(Text.assemble(("> " if number else "$ ", "bold green"), line))

    def call(self, label: str, cmd: str) -> None:
        """A `$` is only ever followed by what bash is given."""
        if label:
            self.print(Text.assemble(("* ", "bold green"), (one_line(label), "bold")))
        else:
            self.command(cmd)

    def heading(self) -> None:
        """The call that is being decided on."""
        if self._proposal:
            self.call(self._proposal.label, self._proposal.cmd)

    def settle(self) -> None:
        """Take down the passing part."""
        if self._live:
            live, self._live = self._live, None
            live.stop()

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.Waiting():
                self._drafting = False
                self._waiting, self._pieces, self._thoughts = event, [], []
                self._animate()
            case events.Streamed(text, reasoning):
                (self._thoughts if reasoning else self._pieces).append(text)
                self._animate()
            case events.Drafting(characters):
                size = f" ({characters:,} characters)" if characters > _LONG_CALL_CHARS else ""
                self._drafting = True
                self._waiting = events.Waiting(f"Writing a command{size}")
                self._animate()
            case events.Reply():
                self._reply(event)
            case events.Proposed():
                self._proposal = event
                self.heading()
            case Foreseen(effect):
                self.effect(effect)
            case Changed(made, foreseen):
                self.changes([] if foreseen or self._was_shown(made) else made, past=True)
            case Account():
                self._account(event)
            case events.Result():
                self._result(event)
            case events.Notice(text, warning):
                self.print(text, "yellow" if warning else "dim")
            case events.Answered(text, commands_run):
                self.markdown(text, self._answers)
                if not commands_run:
                    self.print("(no command was run)", "dim")
            case events.Error(message, interrupted):
                if interrupted and (partial := visible_so_far("".join(self._pieces))):
                    self.markdown(partial)
                self._pieces = []
                self.error(message)
            case _:
                self.settle()
        if (
            self.verbose
            and not isinstance(event, events.Transient)
            and (step := trace_step(event.as_record()))
        ):
            self.print(step, "dim")

    def _show(self, lines: Iterable[Text | Remark]) -> None:
        for line in lines:
            if isinstance(line, Remark):
                self.say(*line, indent=2)
            else:
                self.print(line)

    def changes(self, made: list[Change], *, past: bool = False) -> None:
        self._show(changes.folded(made, self.workspace, self.console.width, past=past))

    def restored(self, made: list[Change], *, past: bool, back: bool) -> None:
        self._show(changes.restored(made, self.workspace, self.console.width, past=past, back=back))

    def _forecast(self, effect: Effect) -> Forecast:
        return Forecast(effect, self._proposal, self.workspace, self.console.width, self.mask)

    def effect(self, effect: Effect) -> None:
        self._foreseen = [] if effect.incomplete else effect.changes
        self._show(self._forecast(effect).glance())

    def _was_shown(self, made: list[Change]) -> bool:
        """A commit's files have other names each time, but its words are the same."""
        if not self._foreseen:
            return False
        said, done = ([*changes.listed(each, self.workspace)] for each in (self._foreseen, made))
        return said == done

    def details(self, effect: Effect) -> None:
        self._show(self._forecast(effect).details())

    def _reply(self, reply: events.Reply) -> None:
        self.settle()
        self._pieces = []
        if self.show_reasoning and reply.reasoning:
            self.print(reply.reasoning.strip(), "dim italic")
        if reply.text and not reply.final:
            self.markdown(reply.text)

    def _result(self, result: events.Result) -> None:
        self.settle()
        self._proposal, self._foreseen = None, []
        match result.cause:
            case "guard" | "folder":
                self.say(str(result.error), "red", indent=2)
            case "nobody":
                self.say("declined: nobody to ask", indent=2)
            case "user" | "interrupt" | "failure":  # a failure is told as the error that follows
                self.say("not run", indent=2)
            case None if result.status == "ran" and result.exit_code:
                self.say(f"exit code {result.exit_code}", "red", indent=2)
        for note in result.notes if result.status != "interrupted" else ():
            self.say(note, "yellow", indent=2)

    def _account(self, account: Account) -> None:
        if account.changes:
            self.print("What really changed:", "dim")
            self.changes(account.changes, past=True)
        if EVERYWHERE in account.unwatched:
            self.say(f"({'other ' * bool(account.changes)}changes to files were not watched)")
        elif remarks := ["no files were changed"] * (not account.changes) + [
            f"not watched: {one_line(', '.join(account.unwatched))}"
        ] * bool(account.unwatched):
            self.say(f"({'; '.join(remarks)})")
        if account.changes:
            self.print(self._ways_back(), "dim")

    def _ways_back(self) -> str:
        if self._answers is self.console:  # only the REPL shows its answers among the rest
            return "/diff shows it, /undo turn takes it back"
        where = f" --workspace {one_line(shlex.quote(self.workspace))}"
        with contextlib.suppress(OSError):  # the turn may have removed the launch folder
            where *= os.getcwd() != self.workspace
        return f"bash-agent diff{where} shows it, bash-agent undo --turn{where} takes it back"

    def _animate(self) -> None:
        if self._live or not self.console.is_terminal or self.console.is_dumb_terminal:
            return
        from rich.live import Live
        from rich.spinner import Spinner

        spinner = Spinner("line" if self.console.options.ascii_only else "dots", style="dim")

        def passing() -> RenderableType:
            so_far = self._reply_so_far()
            label = "" if so_far and not self._drafting else self._progress()
            spinner.text = Text(label, "dim", no_wrap=True, overflow="crop")
            return Group(*so_far, spinner)

        self._live = Live(
            console=self.console,
            get_renderable=passing,
            transient=True,
            refresh_per_second=10,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._live.start(refresh=True)

    def _progress(self) -> str:
        label, done, total = harmless(self._waiting.label), self._waiting.done, self._waiting.total
        if done is None or not total:
            return label
        filled = 20 * min(done, total) // total
        size = format_size if total > 100_000 else str
        return f"[{'#' * filled:-<20}] {size(done)} of {size(total)}  {label}"

    def _reply_so_far(self) -> list[RenderableType]:
        content = "".join(self._pieces)
        if text := visible_so_far(content):
            from bash_agent.ui.markdown import AnswerText

            return [AnswerText(text, last_lines=max(self.console.height - 3, 1))]
        thoughts = "".join(self._thoughts) + split_reasoning(content)[0] if self.show_reasoning else ""
        return (
            [Text(harmless(" ".join(thoughts[-2 * self.console.width :].split())), "dim italic")]
            if thoughts
            else []
        )
