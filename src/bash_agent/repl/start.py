"""The REPL's start. The prompt is drawn first, and a thread loads the rest behind it."""

import os
import threading
from argparse import Namespace
from typing import TYPE_CHECKING

from bash_agent.cancel import Cancel
from bash_agent.errors import UsageError
from bash_agent.paths import config_dir
from bash_agent.repl.slash_names import SUMMARIES
from bash_agent.transcript import typed_lines
from bash_agent.ui.editor import LineEditor, PromptAborted, PromptLine
from bash_agent.ui.terminal import Terminal

if TYPE_CHECKING:
    from bash_agent.repl.loop import Repl

_ENDPOINT_VARIABLES = ("BASH_AGENT_BASE_URL", "BASH_AGENT_API_KEY", "NVIDIA_API_KEY", "OPENAI_BASE_URL")


def _load_repl() -> "type[Repl]":
    from bash_agent.repl.loop import Repl  # noqa: PLC0415 (the subcommand loads behind its prompt)

    return Repl


class _Loader(threading.Thread):
    """Prints and asks nothing. If the start needs either, it gives up and the main thread starts again."""

    def __init__(self, args: Namespace, terminal: Terminal, editor: PromptLine, cancel: Cancel) -> None:
        super().__init__(daemon=True)
        self.repl: Repl | None = None
        self.done = threading.Event()
        self._parts = (args, terminal, editor, cancel)

    def run(self) -> None:
        try:
            self.repl = _load_repl().quietly(*self._parts)
        except Exception:
            self.repl = None
        finally:
            self.done.set()
        if self.repl:
            self.repl.warm_up()


def _will_ask_first(args: Namespace) -> bool:
    """A guess, which only spares the user a prompt that appears and goes again."""
    flags = args.flags
    named = args.config or flags.keys() & {"base_url", "api_key"} or any(map(os.getenv, _ENDPOINT_VARIABLES))
    slow = flags.get("model", "").startswith("local") or flags.keys() & {"resume", "target"}
    return bool(slow) or not (named or config_dir().exists())


def main(args: Namespace) -> int:
    if not (terminal := Terminal.find()):
        raise UsageError("The REPL needs a terminal on stdin, stdout and stderr. Use -p REQUEST without one.")
    cancel = Cancel()
    cancel.listen_for_signals()
    try:
        cwd = os.getcwd()
    except FileNotFoundError:
        raise UsageError("The current folder is gone. Change to another first.") from None
    editor = (
        PromptLine(terminal, cancel, cwd)
        if terminal.is_dumb
        else LineEditor(terminal, cancel, cwd, SUMMARIES, typed_lines.read())
    )
    print("bash-agent: say what you want done. /undo takes it back; /help lists more.", flush=True)
    repl, typed = None, args.request
    if not (typed or _will_ask_first(args)):
        repl, typed = _first_prompt(args, terminal, editor, cancel)
    if typed == "/exit" or cancel.exit_code:
        if repl:
            repl.close()
        return cancel.exit_code
    with terminal.mode("quiet"):
        repl_class = _load_repl()
    repl = repl or repl_class.in_foreground(args, terminal, editor, cancel)
    if args.request:
        editor.echo(args.request)
    return repl.run(typed)


def _first_prompt(
    args: Namespace, terminal: Terminal, editor: PromptLine, cancel: Cancel
) -> tuple["Repl | None", str | None]:
    """Returns the REPL if it could start in the background, and the first line if one was entered."""
    loader, typed = _Loader(args, terminal, editor, cancel), None

    def should_abort() -> bool:
        # The first call comes from the running prompt, so loading does not delay its drawing.
        if loader.ident is None:
            loader.start()
        return bool(cancel.exit_code) or (loader.done.is_set() and not loader.repl)

    while typed is None and not (loader.ident and should_abort()):
        try:
            typed = editor.read(should_abort).strip() or None
        except (KeyboardInterrupt, PromptAborted):
            pass
        except EOFError:
            typed = "/exit"
    with terminal.mode("quiet"):
        should_abort()
        loader.done.wait()
    return loader.repl, None if cancel.requested else typed
