"""The REPL's prompt, and editing a command. It imports little, because it is drawn before the rest loads."""

import asyncio
import contextlib
import glob
import os
import re
import select
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from prompt_toolkit import PromptSession
from prompt_toolkit.application import run_in_terminal
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.filters import has_completions
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input import create_input
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.input.typeahead import clear_typeahead, get_typeahead, store_typeahead
from prompt_toolkit.input.vt100_parser import Vt100Parser
from prompt_toolkit.key_binding import KeyBindings, KeyPress, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.errors import Interrupted
from bash_agent.ui.keys import SHIFT_ENTER, SHIFT_TAB, as_paste
from bash_agent.ui.terminal import ESCAPE_SECONDS, Terminal
from bash_agent.ui.text import clipped, harmless, one_line, short_path

_MAX_COMPLETIONS = 200
ANSI_SEQUENCES.update(dict.fromkeys(SHIFT_ENTER, (Keys.Escape, Keys.Enter)))

News = Callable[[], Callable[[], None] | None]
"""Gives what prints the news, if there are any."""
Commands = Callable[[], Mapping[str, str]]
"""Gives the slash commands, each with its summary."""


class PromptAborted(Exception):
    """`abort_when` ended the prompt. What was typed so far comes back with the next one."""


class Status(NamedTuple):
    """The line above the prompt."""

    cwd: str
    before: str = ""
    after: str = ""

    def line(self, width: int) -> str:
        """The folder is shortened first, from its start."""
        folder, room = short_path(self.cwd), max(width - 1 - len(self.before + self.after), 12)
        if len(folder) > room:
            folder = "..." + folder[3 - room :]
        return clipped(one_line(self.before + folder + self.after), width - 1)


class _Completer(Completer):
    """Completes slash commands and paths."""

    def __init__(self, commands: Commands, cwd: Callable[[], str]) -> None:
        self._commands, self._cwd = commands, cwd

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        typed, cwd = document.text_before_cursor, self._cwd()
        if re.fullmatch(r"/[^\s/]*", typed):
            for name, summary in self._commands().items():
                if name.startswith(typed) and name.isprintable():
                    yield Completion(name, -len(typed), display_meta=one_line(summary))
            return
        word = re.split(r"(?<!\\)\s|^!", typed)[-1].removeprefix("@")
        path = word.replace("\\ ", " ")
        pattern = glob.escape(os.path.expanduser(path)) + "*"
        for match in sorted(glob.glob(pattern, root_dir=cwd))[:_MAX_COMPLETIONS]:
            name = os.path.basename(match)
            if os.path.isdir(os.path.join(cwd, match)):
                name += "/"
            whole = os.path.join(os.path.dirname(path), name)
            if whole.isprintable():
                yield Completion(whole.replace(" ", "\\ "), -len(word), display=name)


def _bindings() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def _(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        # Keys that arrived together with this one were pasted, on a terminal without bracketed paste.
        pasting = any(
            len(key.data) == 1 and key.data.isprintable() for key in event.key_processor.input_queue
        )
        if buffer.complete_state and buffer.complete_state.current_completion:
            buffer.complete_state = None
        elif pasting and not buffer.text.startswith(("/", "!")):
            buffer.insert_text("\n")
        elif buffer.text.endswith(" \\") and buffer.document.is_cursor_at_the_end:
            buffer.delete_before_cursor(0 if buffer.text.startswith("!") else 2)
            buffer.insert_text("\n")
        else:
            buffer.validate_and_handle()

    @keys.add("escape", "enter")
    def _(event: KeyPressEvent) -> None:
        event.current_buffer.insert_text("\n")

    return keys


def _session(keys: KeyBindings, **options: object) -> PromptSession[str]:
    output = create_output(always_prefer_tty=True)
    if isinstance(output, Vt100_Output):
        # Nothing here needs the cursor's position, and waiting for it swallows keys and time.
        output.enable_cpr = False
    keyboard = create_input(sys.stdin if sys.stdin.isatty() else open("/dev/tty"))  # noqa: SIM115
    return PromptSession(input=keyboard, output=output, key_bindings=keys, **options)  # type: ignore[arg-type]


def _watch(
    session: PromptSession[str],
    abort_when: Callable[[], bool],
    message: Callable[[], object],
    take_news: News = lambda: None,
) -> None:
    """Abort the prompt once `abort_when` is true, redraw it if its message changes, and put news above it."""

    async def poll() -> None:
        drawn = message()
        while not abort_when():
            await asyncio.sleep(POLL_SECONDS)
            if show := take_news():
                await run_in_terminal(show)
            if (now := message()) != drawn:
                drawn = now
                session.app.invalidate()
        if not session.app.is_done:
            session.app.erase_when_done = True
            session.app.exit(exception=PromptAborted())

    session.app.create_background_task(poll())


def edit_command(cmd: str, cancel: Cancel) -> str | None:
    return prompt_once(_bindings(), cancel, cmd, message="$ ", multiline=True, prompt_continuation="> ")


def prompt_once(keys: KeyBindings, cancel: Cancel, text: str, **options: object) -> str | None:
    """None if the user pressed Ctrl-C."""
    session = _session(keys, **options)
    session.app.ttimeoutlen = ESCAPE_SECONDS
    try:
        return session.prompt(
            default=text,
            handle_sigint=False,
            pre_run=lambda: _watch(session, lambda: cancel.requested, str),
        )
    except (KeyboardInterrupt, PromptAborted):
        return None
    except EOFError:
        return ""
    finally:
        clear_typeahead(session.input)


class PromptLine:
    """The prompt on a dumb terminal, which edits the line itself. `LineEditor` is for all others."""

    def __init__(self, terminal: Terminal, cancel: Cancel, cwd: str) -> None:
        self._terminal, self._cancel = terminal, cancel
        self._status = Status(cwd)
        self._has_cleared_screen = False
        self._skills: Commands = dict

    def complete_skills(self, skills: Commands) -> None:
        """They are known only once the rest has loaded."""
        self._skills = skills

    def show_status(self, status: Status) -> None:
        """Any thread may call this, also while the prompt is shown."""
        self._status = status

    def take_screen_cleared(self) -> bool:
        """Whether Ctrl-L was pressed since the last call."""
        cleared, self._has_cleared_screen = self._has_cleared_screen, False
        return cleared

    def offer(self, text: str) -> None:
        """Leave `text` in the next prompt. A dumb terminal can only show it."""
        print(harmless(text), flush=True)

    def take_draft(self) -> str:
        """What the next prompt would start with."""
        return ""

    def remember(self, line: str) -> None:
        """Add a line that was entered elsewhere to the history."""

    def echo(self, line: str) -> None:
        """Show a line as if it had been typed here."""
        self.remember(line)
        print(self._prompt() + harmless(line), flush=True)

    def read(self, abort_when: Callable[[], bool], take_news: News = lambda: None) -> str:
        """A line, or `SHIFT_TAB`. Raises `EOFError` on Ctrl-D, `KeyboardInterrupt` and `PromptAborted`."""
        print(f"{self._status.line(self._terminal.width)}\n{self._prompt()}", end="", flush=True)
        lines: list[str] = []
        try:
            # Lines that arrive together were pasted.
            while (ready := select.select([self._terminal.descriptor], [], [], POLL_SECONDS)[0]) or not lines:
                self._cancel.check()
                if ready and (line := self._terminal.read_line(self._cancel)) is not None:
                    lines.append(line)
                elif ready:
                    raise EOFError
                elif abort_when():
                    raise PromptAborted
                elif not lines and (show := take_news()):
                    print()
                    show()
                    print(self._prompt(), end="", flush=True)
        except Interrupted:
            self._cancel.reset()
            raise KeyboardInterrupt from None
        finally:
            if not lines:
                print()
        return "\n".join(lines)

    def _prompt(self) -> str:
        folder = short_path(self._status.cwd).rpartition("/")[2] or "/"
        return clipped(folder, self._terminal.width // 3) + "> "


class LineEditor(PromptLine):
    def __init__(
        self, terminal: Terminal, cancel: Cancel, cwd: str, commands: Mapping[str, str], history: list[str]
    ) -> None:
        super().__init__(terminal, cancel, cwd)
        self._draft = ""
        keys = _bindings()
        keys.add("c-l")(self._clear)
        keys.add("s-tab", filter=~has_completions)(self._next_mode)
        self._session = _session(
            keys,
            message=self._message,
            history=InMemoryHistory(history),
            completer=_Completer(lambda: {**commands, **self._skills()}, lambda: self._status.cwd),
            complete_while_typing=False,
            multiline=True,
            prompt_continuation="  ",
            reserve_space_for_menu=6,
            enable_suspend=True,
        )

    def offer(self, text: str) -> None:
        self._draft = "\n".join(filter(None, [self._draft, text]))

    def remember(self, line: str) -> None:
        self._session.history.append_string(line)

    def take_draft(self) -> str:
        draft, self._draft = self._draft, ""
        return draft

    def read(self, abort_when: Callable[[], bool], take_news: News = lambda: None) -> str:
        draft, session = self.take_draft(), self._session
        session.app.erase_when_done = False
        try:
            with self._typed_ahead():
                return session.prompt(
                    default=draft,
                    handle_sigint=False,
                    pre_run=lambda: _watch(session, abort_when, self._message, take_news),
                )
        except PromptAborted:
            self._draft = session.default_buffer.text
            raise

    @contextlib.contextmanager
    def _typed_ahead(self) -> Iterator[None]:
        """Between prompts, the terminal keeps the keys read ahead, so that a question can drop them."""
        keys: list[KeyPress] = []
        Vt100Parser(keys.append).feed_and_flush(self._terminal.take_pushed_back())
        store_typeahead(self._session.input, keys)
        try:
            yield
        finally:
            for key in get_typeahead(self._session.input):
                self._terminal.push_back(as_paste(key.data) if key.key == Keys.BracketedPaste else key.data)

    def _next_mode(self, event: KeyPressEvent) -> None:
        self._draft, event.app.erase_when_done = event.current_buffer.text, True
        event.app.exit(result=SHIFT_TAB)

    def _clear(self, event: KeyPressEvent) -> None:
        event.app.renderer.clear()
        self._has_cleared_screen = True

    def _message(self) -> list[tuple[str, str]]:
        prompt = ("bold", self._prompt())
        if self._session.app.is_done:
            return [prompt]
        return [("fg:ansibrightblack", self._status.line(self._terminal.width) + "\n"), prompt]
