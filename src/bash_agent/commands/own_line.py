"""A line of the user's own shell, previewed or run through the gate."""

import re
import shlex
import sys
from argparse import Namespace
from dataclasses import replace

from bash_agent import startup
from bash_agent.app.own_shell import variable_filter
from bash_agent.app.session import Session
from bash_agent.cancel import Cancel
from bash_agent.commands.suggest import Suggestion, for_own_shell, refuse_unfit
from bash_agent.config.values import Config
from bash_agent.core import Caveat, Change, Verdict
from bash_agent.errors import AgentError, ExitCode
from bash_agent.events import Changed, Event, Proposed
from bash_agent.frontend.screen_session import Frontend
from bash_agent.shell.own.definitions import exported, read_definitions
from bash_agent.shell.state import ShellState
from bash_agent.ui.call_view import CallView
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.text import one_line
from bash_agent.ui.turn_view import show_markdown
from bash_agent.ui.watchers import FullScreen

_DEFINES = re.compile(r"(^|[;&|(\n])\s*(\w+=\S*\s*($|;)|(export|set|unset|source|\.|alias|abbr|function)\s)")


class _OwnTerminal(FullScreen):
    def __init__(self, terminal: Terminal, screen: Screen) -> None:
        super().__init__(terminal)
        self._screen = screen

    def __enter__(self) -> FullScreen:
        self._screen.settle()
        return super().__enter__()


def _as_bash(line: str, shell: str, session: Session) -> str:
    """Gives `session` the definitions of the user's shell."""
    found = read_definitions(shell, sys.stdin.buffer.read(), variable_filter(session.settings))
    if not found:
        # Without them `rm -r $dir/` would be another command.
        raise AgentError(f"{shell} did not hand over its variables and aliases, so nothing was tried.")
    state = found.over(session.bash.state)
    session.bash.state = replace(state, options=state.options + found.state.options)
    return found.as_bash(line)


def show(suggestion: Suggestion, args: Namespace, settings: Config, cancel: Cancel) -> None:
    """Raises if the command is not to be offered."""
    line = suggestion.cmd
    # Enter runs it in the user's own shell, so the preview must promise neither undo nor a sandbox.
    settings = settings.model_copy(update={"undo": False, "sandbox": False, "approve": "ask"})
    with Frontend(sys.stderr, None, cancel) as frontend:
        screen = frontend.screen
        if suggestion.words:
            show_markdown(screen, suggestion.words)
        if not line:
            return
        view = CallView(screen, settings)
        with frontend.session(view, args.environment) as session:
            cmd = _as_bash(line, args.shell, session)
            refuse_unfit(line, judgement := session.judge(line), args.shell)
            view.command(line)
            if cmd == line and judgement.verdict is Verdict.READ_ONLY:
                screen.say("only reads", indent=2)
                return
            effect = session.preview(cmd)
            is_all = effect.is_complete and not judgement.beyond_files
            if judgement.parses and (judgement.sensitive or not is_all):
                screen.say(one_line(judgement.reason), indent=2)
            remarks = (
                () if effect.previewed else (Caveat("remark.no_preview_because", causes=effect.incomplete),)
            )
            view.effect(replace(effect, remarks=remarks))
            screen.say("Enter runs it as usual, with no undo; Alt-G asks, and saves for undo", indent=2)


def run(args: Namespace, settings: Config, terminal: Terminal | None, cancel: Cancel) -> tuple[str, int]:
    """Returns what the user's shell must do to follow, and the exit code."""
    line = args.request
    settings = for_own_shell(settings).model_copy(update={"approve": "reads"}).for_one_run()
    startup.imports_done()
    with (
        Frontend(sys.stderr, terminal, cancel) as frontend,
        frontend.session(
            CallView(frontend.screen, settings),
            args.environment,
            watcher=_OwnTerminal(terminal, frontend.screen) if terminal else None,
        ) as session,
    ):
        cmd = _as_bash(line, args.shell, session)
        changes: list[Change] = []

        def hear(event: Event) -> None:
            if isinstance(event, Changed):
                changes.extend(event.changes)
            elif isinstance(event, Proposed) and event.cmd == cmd != line:
                event.reason = f"the guard cannot read {args.shell}"

        session.listen_first(hear)
        as_written = session.judge(line)
        # The guard cannot see into what is handed to zsh or fish, but much of that reads as bash.
        is_denied = as_written.verdict is Verdict.DENIED and as_written.parses
        before = session.bash.state
        result = session.execute(line if is_denied else cmd)
        after = session.bash.state
        if result.error is not None:
            return "", ExitCode.DECLINED
        if _DEFINES.search(line) if cmd != line else _defines_more(before, after):
            kept = "folder" if cmd != line else "folder and exported variables"
            frontend.screen.say(
                f"it ran in a copy of your shell, from which only the {kept} came back", "yellow", indent=2
            )
        if changes:
            frontend.screen.say("bash-agent undo takes it back", indent=2)
    code = cancel.exit_code or (ExitCode.FAILURE if result.exit_code is None else result.exit_code)
    return _to_follow(before, after, args.shell), code


def _defines_more(before: ShellState, after: ShellState) -> bool:
    return bool(after.functions.keys() - before.functions.keys()) or after.aliases != before.aliases


def _to_follow(before: ShellState, after: ShellState, shell: str) -> str:
    def quote(text: str) -> str:
        return "'" + re.sub(r"['\\]", r"\\\g<0>", text) + "'" if shell == "fish" else shlex.quote(text)

    old, new = exported(before.variables), exported(after.variables)
    export, unset = ("set -gx {} {}", "set -e {}") if shell == "fish" else ("export {}={}", "unset {}")
    lines = [
        *(export.format(name, quote(value)) for name, value in new.items() if old.get(name) != value),
        *(unset.format(name) for name in old.keys() - after.variables.keys()),
    ]
    if after.cwd != before.cwd:
        lines.append(f"{'cd' if shell == 'fish' else 'builtin cd --'} {quote(after.cwd)}")
    return "\n".join(lines)
