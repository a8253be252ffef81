"""The line editor. It imports little, because it is drawn before anything else is loaded."""

import asyncio
import glob
import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping

from prompt_toolkit import PromptSession
from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document
from prompt_toolkit.history import InMemoryHistory
from prompt_toolkit.input import create_input
from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.input.typeahead import clear_typeahead, get_typeahead
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from prompt_toolkit.keys import Keys
from prompt_toolkit.output import create_output
from prompt_toolkit.output.vt100 import Vt100_Output

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.ui.keys import SHIFT_ENTER, as_paste
from bash_agent.ui.prompt_line import PromptLine, SteppedAside
from bash_agent.ui.terminal import Terminal

_MAX_COMPLETIONS = 200
ANSI_SEQUENCES.update(dict.fromkeys(SHIFT_ENTER, (Keys.Escape, Keys.Enter)))


class _Words(Completer):
    def __init__(self, editor: "LineEditor") -> None:
        self._editor = editor

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterable[Completion]:
        typed = document.text_before_cursor
        if re.fullmatch(r"/\w*", typed):
            for name, summary in self._editor.commands.items():
                if name.startswith(typed):
                    yield Completion(name, -len(typed), display_meta=summary)
            return
        word = re.split(r"(?<!\\)\s|^!", typed)[-1].removeprefix("@")
        path = word.replace("\\ ", " ")
        pattern = glob.escape(os.path.expanduser(path)) + "*"
        for match in sorted(glob.glob(pattern, root_dir=self._editor.cwd))[:_MAX_COMPLETIONS]:
            name = os.path.basename(match) + "/" * os.path.isdir(os.path.join(self._editor.cwd, match))
            whole = os.path.join(os.path.dirname(path), name)
            if whole.isprintable():
                yield Completion(whole.replace(" ", "\\ "), -len(word), display=name)


def _bindings() -> KeyBindings:
    keys = KeyBindings()

    @keys.add("enter")
    def _(event: KeyPressEvent) -> None:
        buffer = event.current_buffer
        # Keys that arrived together with this one were pasted, on a terminal that does not say so.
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


def _watch(session: PromptSession[str], stop: Callable[[], bool], redraw: Callable[[], object]) -> None:
    async def poll() -> None:
        drawn = redraw()
        while not stop():
            await asyncio.sleep(POLL_SECONDS)
            if drawn != (drawn := redraw()):
                session.app.invalidate()
        if not session.app.is_done:
            session.app.erase_when_done = True
            session.app.exit(exception=SteppedAside())

    session.app.erase_when_done = False
    session.app.create_background_task(poll())


def discard_typed_ahead() -> None:
    if sys.stdin.isatty():
        clear_typeahead(create_input())


def take_typed_ahead() -> str:
    """What the prompt has read beyond the line that it returned."""
    keys = get_typeahead(create_input()) if sys.stdin.isatty() else []
    return "".join(as_paste(key.data) if key.key == Keys.BracketedPaste else key.data for key in keys)


def edit_command(cmd: str, cancel: Cancel) -> str | None:
    """None if the user pressed Ctrl-C."""
    session = _session(_bindings(), multiline=True, prompt_continuation="> ")
    try:
        return session.prompt(
            "$ ",
            default=cmd,
            handle_sigint=False,
            pre_run=lambda: _watch(session, lambda: cancel.requested, str),
        )
    except (KeyboardInterrupt, SteppedAside):
        return None
    except EOFError:
        return ""


class LineEditor(PromptLine):
    def __init__(
        self, terminal: Terminal, cancel: Cancel, cwd: str, commands: Mapping[str, str], history: list[str]
    ) -> None:
        super().__init__(terminal, cancel, cwd)
        self.commands = commands
        self._draft = ""
        keys = _bindings()
        keys.add("c-l")(self._clear)
        self._session = _session(
            keys,
            message=self._message,
            history=InMemoryHistory(history),
            completer=_Words(self),
            complete_while_typing=False,
            multiline=True,
            prompt_continuation="  ",
            reserve_space_for_menu=6,
            enable_suspend=True,
        )

    def _clear(self, event: KeyPressEvent) -> None:
        event.app.renderer.clear()
        self.on_clear()

    def _message(self) -> list[tuple[str, str]]:
        status = [] if self._session.app.is_done else [("fg:ansibrightblack", self._status_line() + "\n")]
        return [*status, ("bold", self._prompt())]

    def offer(self, text: str) -> None:
        self._draft = "\n".join(filter(None, [self._draft, text]))

    def remember(self, line: str) -> None:
        self._session.history.append_string(line)

    def take_draft(self) -> str:
        draft, self._draft = self._draft, ""
        return draft

    def read(self, pause_when: Callable[[], bool]) -> str:
        draft, session = self.take_draft(), self._session
        try:
            return session.prompt(
                default=draft, handle_sigint=False, pre_run=lambda: _watch(session, pause_when, self._message)
            )
        except SteppedAside:
            self._draft = session.default_buffer.text
            raise
