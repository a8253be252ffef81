"""What a model is told of the place it works in: when a conversation starts or the mode changes."""

import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from bash_agent.app.listing import listing, quoted
from bash_agent.app.session import Session
from bash_agent.config.values import Config, Mode
from bash_agent.policy.secret_shapes import MASK
from bash_agent.shell.bash import Bash

Look = Callable[[str], str | None]
"""The output of a command, if it only reads and succeeds."""

_LISTING_BYTES = 560
_REMOTE_NAMES = 30
_MOST_OWN_COMMANDS = 60
_GIT_LINES = 100
_UNDER_AUTO = (
    "Commands run in a sandbox with its own /tmp and localhost. The user is asked if one needs the network, "
    "other folders or secret files, so just try. Stop a server by its PID or %N."
)
_AFTER_AUTO = "What the user approves runs with no sandbox, and with the real /tmp and localhost."
_MODES: dict[Mode, str] = {
    "ask": "The user is asked before a command runs.",
    "reads": "Commands that only read run unasked. The user is asked about the others.",
    "safe": "Common programs run unasked if a sandbox can confine them. The user is asked about the others.",
    "auto": "Any command runs unasked if a sandbox can confine it.",
    "all": "Common programs run unasked. The user is asked about the others.",
}
_USEFUL = "git python3 jq rg curl zip unzip make node docker sqlite3 ffmpeg"


def today() -> str:
    return time.strftime("%A %Y-%m-%d")


def briefing(session: Session, sections: list[tuple[str, str]], files: str) -> str:
    """What changes most often comes last, so that a server's cache of the rest stays of use."""
    bash, settings, look = session.bash, session.settings, session.look
    cwd, tools = bash.cwd, ", ".join(_tools(bash, look))
    lines = [
        f"System: {bash.system}, bash {bash.version}." + (f" Also installed: {tools}." if tools else ""),
        _protection(settings, session.protects_files),
        _own_commands(bash) if settings.aliases and not bash.target.remote else "",
        *(f"\n{title}:\n{text}\n" for title, text in sections),
        f"Today is {today()}. Current folder: {quoted(cwd)}",
        _git(look) if bash.target.remote or _is_in_repository(Path(cwd)) else "",
        f"Files here: {files}",
    ]
    return "\n".join(filter(None, lines))


def mode_note(session: Session, told: str) -> str | None:
    """None if the mode is the one that the model was last `told` of."""
    if (mode := session.settings.approve) == told:
        return None
    if _is_under_auto(session.settings, session.protects_files):
        return f"The approval mode is now {mode}. {_UNDER_AUTO}"
    note = f"The approval mode is now {mode}. {_MODES[mode]}"
    return f"{note} {_AFTER_AUTO}" if told == "auto" and not session.settings.sandbox else note


def _is_under_auto(settings: Config, protects_files: bool) -> bool:
    return settings.approve == "auto" and protects_files and not settings.sandbox


def _own_commands(bash: Bash) -> str:
    names = sorted(name for name in {*bash.state.aliases, *bash.state.functions} if "_" not in name)
    listed = " ".join(names[:_MOST_OWN_COMMANDS]) + (" ..." if len(names) > _MOST_OWN_COMMANDS else "")
    return f"The user's aliases and functions work here (`type NAME` shows one). {listed}".strip()


def _tools(bash: Bash, look: Look) -> list[str]:
    if bash.target.remote:
        found = look(f"command -v {_USEFUL}; true") or ""
        return [path.rpartition("/")[2] for path in found.splitlines()]
    return [name for name in _USEFUL.split() if shutil.which(name, path=bash.state.value("PATH"))]


def _protection(settings: Config, protects_files: bool) -> str:
    undoable = settings.undo and protects_files
    sentences = [
        "The user can undo file changes, so make no backups unasked."
        if undoable
        else "Nothing can be undone.",
        "A sandbox allows no network, and writes only in the starting folder." if settings.sandbox else "",
        _UNDER_AUTO if _is_under_auto(settings, protects_files) else "",
        f"{MASK} in output hides a real value: never write it to a file.",
    ]
    return " ".join(filter(None, sentences))


def _is_in_repository(folder: Path) -> bool:
    return any(os.path.lexists(each / ".git") for each in (folder, *folder.parents))


def _git(look: Look) -> str:
    if not (status := look(f"git status --short --branch | head -n {_GIT_LINES + 1} | cut -c 1-80")):
        return ""
    branch, *files = status.splitlines()
    state = (
        f"{len(files)}{'+' if len(files) == _GIT_LINES else ''} changed or untracked" if files else "clean"
    )
    return f"Git branch: {branch.removeprefix('## ')}; {state}."


def files_here(bash: Bash, look: Look) -> str:
    if not bash.target.remote:
        return listing(bash.cwd, _LISTING_BYTES) or "none"
    names = (look(f"ls -p | head -n {_REMOTE_NAMES}") or "").splitlines()
    more = ", ..." if len(names) == _REMOTE_NAMES else ""
    return ", ".join(map(quoted, names))[:_LISTING_BYTES] + more or "not known"
