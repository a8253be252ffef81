"""Drawing a turn's events.

Events come from one thread at a time. Other threads only redraw the passing part of the screen
(spinner, progress, the reply so far, the input line), which is taken down before anything is printed.
"""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterable
from typing import TextIO

from rich.cells import cell_len
from rich.console import Console, Group, RenderableType
from rich.segment import Segments
from rich.text import Text

from bash_agent import events
from bash_agent.changes.change import Change, format_size
from bash_agent.gate.account import EVERYWHERE, HELD_BYTES, Account, Changed
from bash_agent.gate.proposal import Effect, Foreseen
from bash_agent.model.text_calls import split_reasoning, visible_so_far
from bash_agent.ui import changes
from bash_agent.ui.forecast import ForecastView, Remark
from bash_agent.ui.passing import Passing
from bash_agent.ui.text import exact, flags_to_reach, harmless, one_line

# Longer text is written plainly: rich would take seconds over it, and Ctrl-C would have to wait.
_HIGHLIGHTED_CHARS, _MARKDOWN_CHARS = 20_000, 100_000
_LONG_CALL_CHARS = 300


def _console(file: TextIO) -> Console:
    # An exported size is that at the start, and rich would keep to it when the window changes.
    stale = ("COLUMNS", "LINES") if file.isatty() else ()
    environ = {name: value for name, value in os.environ.items() if name not in stale}
    return Console(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True, _environ=environ)


class Screen:
    def __init__(
        self,
        file: TextIO | None = None,
        *,
        answers: TextIO | None = None,
        workspace: str = "",
        mask: Callable[[str], str] = str,
    ) -> None:
        """The final answer goes to `answers`, and everything else to `file`."""
        self.console = _console(file or sys.stdout)
        self._answers = _console(answers) if answers else self.console
        self.workspace, self.target = workspace, "local"
        self.show_reasoning = self.verbose = False
        self.mask = mask
        """Hides the secrets in lines of files that are shown unasked."""
        self.passing = Passing(self.console)
        self.rows_written = 0
        """At least so many, since the screen may last have been cleared."""
        self._waiting = events.Waiting("")
        self._drafting = False
        self._pieces: list[str] = []
        self._thoughts: list[str] = []
        self._proposal: events.Proposed | None = None
        self._foreseen: list[Change] = []

    def print(self, text: str | Text, style: str = "", end: str = "\n") -> None:
        self.rows_written += end.count("\n")
        with self.passing.aside():
            self.console.print(Text(harmless(text), style) if isinstance(text, str) else text, end=end)

    def write(self, lines: str) -> None:
        """Text that is harmless already, however long, for the terminal to wrap."""
        self.rows_written += lines.count("\n") + 1
        with self.passing.aside():
            print(lines, file=self.console.file, flush=True)

    def ring(self) -> None:
        if self.console.is_terminal:
            self.passing.send("\a")

    def encodable(self, text: str) -> str:
        """As it will be written, so that its width is known."""
        return text.encode(self.console.encoding, "backslashreplace").decode(self.console.encoding)

    def say(self, text: str, style: str = "dim", indent: int = 0) -> None:
        """A sentence, wrapped between words on a terminal.

        What follows a colon and a line break is a command, and is left for the terminal to wrap: copied with
        a break in it, it would run without its last options, such as the target.
        """
        words, colon, command = harmless(text).partition(":\n")
        whole, width = Text(words + colon.strip(), style), max(self.console.width - indent, 10)
        is_wrapped = self.console.is_terminal
        lines = [*(whole.wrap(self.console, width, overflow="fold") if is_wrapped else whole.split())]
        for line in lines:
            line.rstrip()
        if command and is_wrapped and lines[-1].cell_len + cell_len(command) >= width:
            lines.append(Text(f"  {command}", style))
        elif command:
            lines[-1].append(f" {command}")
        for line in lines:
            self.print(Text(" " * indent) + line)

    def error(self, text: str) -> None:
        self.print(text, "red")

    def markdown(self, text: str, console: Console | None = None) -> None:
        console = console or self.console
        if console.is_terminal and len(text) < _MARKDOWN_CHARS:
            from bash_agent.ui.markdown import AnswerText

            with self.passing.aside():
                rendered = [*console.render(AnswerText(text))]
                self.rows_written += sum(segment.text == "\n" for segment in rendered)
                console.print(Segments(rendered))
        else:
            with self.passing.aside():
                print(harmless(text.replace("\r\n", "\n")), file=console.file, flush=True)

    def command(self, cmd: str) -> None:
        shown = exact(cmd.strip("\n"))
        if len(shown) >= _HIGHLIGHTED_CHARS:
            self.write("$ " + shown.replace("\n", "\n> "))
            return
        text = Text(shown)
        if self.console.is_terminal:
            from bash_agent.ui.highlight import highlight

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
        """End the spinner."""
        with self.passing.aside():
            pass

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
            case events.Interjected(text):
                self.print(
                    Text.assemble(("you: ", "bold"), harmless(text.partition(events.ATTACHMENT_START)[0]))
                )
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
                self.say(text, "yellow" if warning else "dim")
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
        if self.verbose and not isinstance(event, events.Transient):
            from bash_agent.transcript.views import trace_step

            if step := trace_step(event.as_record()):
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

    def _forecast(self, effect: Effect) -> ForecastView:
        return ForecastView(effect, self._proposal, self.workspace, self.console.width, self.mask)

    def effect(self, effect: Effect, *, in_full: bool = False) -> None:
        self._foreseen = [] if effect.incomplete else effect.changes
        forecast = self._forecast(effect)
        self._show(forecast.in_full() if in_full else forecast.glance())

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
        elif remarks := ["no files were changed"] * (not (account.changes or account.jobs)) + [
            f"not watched: {one_line(', '.join(account.unwatched))}"
        ] * bool(account.unwatched):
            self.say(f"({'; '.join(remarks)})")
        for number in account.jobs:
            self.say(f"(what job {number} changes is told, and can be undone, once it has ended)")
        if account.changes and not account.jobs:
            self.print(self._ways_back(), "dim")
        self.held(account.held, in_repl=self._is_repl)

    def held(self, size: int, *, in_repl: bool = False) -> None:
        if size >= HELD_BYTES:
            how = "/changes --clear" if in_repl else f"bash-agent changes --clear{self._flags()}"
            self.say(
                f"Undo holds {format_size(size)} removed or replaced. To free it and give up undo:\n{how}",
                "yellow",
            )

    @property
    def _is_repl(self) -> bool:
        """Only it shows its answers among the rest."""
        return self._answers is self.console

    def _ways_back(self) -> str:
        if self._is_repl:
            return "/diff shows it, /undo turn takes it back"
        where = self._flags()
        return f"bash-agent diff{where} shows it, bash-agent undo --turn{where} takes it back"

    def _flags(self) -> str:
        here = None
        with contextlib.suppress(OSError):  # the turn may have removed the launch folder
            here = os.getcwd()
        return flags_to_reach(self.workspace, self.target, here)

    def _animate(self) -> None:
        if self.passing.body != self._waiting_body:
            self.passing.show(self._waiting_body)

    def _waiting_body(self) -> RenderableType:
        so_far = self._reply_so_far()
        return Group(*so_far, self.spinner("" if so_far and not self._drafting else self._progress()))

    def spinner(self, label: str) -> Text:
        frames = "-\\|/" if self.console.options.ascii_only else "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
        frame = frames[int(time.monotonic() * 10) % len(frames)]
        return Text(f"{frame} {label}", "dim", no_wrap=True, overflow="crop")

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
            from bash_agent.ui.draft import Draft

            return [Draft(text, self.rows_written)]
        thoughts = "".join(self._thoughts) + split_reasoning(content)[0] if self.show_reasoning else ""
        return (
            [Text(harmless(" ".join(thoughts[-2 * self.console.width :].split())), "dim italic")]
            if thoughts
            else []
        )
