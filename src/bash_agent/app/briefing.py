"""What a model is told of the place it works in: when a conversation starts, is summed up or changes mode."""

import contextlib
import os
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from bash_agent.app.listing import listing, quoted
from bash_agent.app.session import Session
from bash_agent.config.values import Config, Mode
from bash_agent.errors import AgentError
from bash_agent.events import Changed
from bash_agent.model.context import shorten
from bash_agent.policy.secret_shapes import MASK
from bash_agent.shell.bash import Bash
from bash_agent.wording.changes import for_model

Look = Callable[[str], str | None]
"""The output of a command, if it only reads and succeeds."""

_LISTING_BYTES = 560
_REMOTE_NAMES = 30
_MOST_OWN_COMMANDS = 60
_GIT_LINES = 100
_JOB_CHARS, _NAME_CHARS = 200, 20
_UNDER_AUTO = (
    "Commands run in a sandbox with its own /tmp and localhost. {who} if one needs a new host, "
    "other folders or secret files, so just try. Stop a server by its PID or %N."
)
_IN_A_DRAFT = (
    "You work in a draft: commands run unasked and see each other's changes, but no real file changes until "
    "the user applies the result. So do the whole task, and report it as drafted. What goes over the network "
    "is real. sudo, services and secret files cannot be drafted, so leave those for last. The draft has its "
    "own /tmp and localhost. Stop a server by its PID or %N."
)
_AFTER_DRAFT = "The draft is not applied, so commands now see the real files, without its changes."
_AFTER_AUTO = "What the user approves runs with no sandbox, and with the real /tmp and localhost."
_MODES: dict[Mode, str] = {
    "ask": "The user is asked before a command runs.",
    "reads": "Commands that only read run unasked. The user is asked about the others.",
    "safe": "Common programs run unasked if a sandbox can confine them. The user is asked about the others.",
    "draft": "There can be no draft here, so commands are real, and the user is asked about each.",
    "auto": "Any command runs unasked if a sandbox can confine it.",
    "all": "Common programs run unasked. The user is asked about the others.",
}
_USEFUL = "git python3 jq rg curl zip unzip make node docker sqlite3 ffmpeg tmux"


def today() -> str:
    return time.strftime("%A %Y-%m-%d")


def briefing(session: Session, sections: list[tuple[str, str]], files: str, *, is_brief: bool) -> str:
    """What changes most often comes last, so that a server's cache of the rest stays of use.

    It `is_brief` for a small model, which more advice only confuses.
    """
    bash, settings, look = session.bash, session.settings, session.look
    cwd, tools = bash.cwd, _tools(bash, look)
    listed = ", ".join(name for name in tools if name != "tmux")
    lines = [
        f"System: {bash.system}, bash {bash.version}." + (f" Also installed: {listed}." if listed else ""),
        _protection(session),
        "" if is_brief else _long_tasks(session, has_tmux="tmux" in tools),
        _own_commands(bash) if settings.aliases and not bash.target.remote else "",
        *(f"\n{title}:\n{text}\n" for title, text in sections),
        f"Today is {today()}. Current folder: {quoted(cwd)}",
        _git(look) if bash.target.remote or _is_in_repository(Path(cwd)) else "",
        f"Files here: {files}",
    ]
    return "\n".join(filter(None, lines))


def _long_tasks(session: Session, *, has_tmux: bool) -> str:
    if not (seconds := session.time_limit()):
        limit = "A command has no time limit unless you set its timeout."
    elif session.settings.timeout:
        limit = f"A command is stopped after {seconds:g} s; its timeout can only be shorter."
    else:
        limit = f"A command is stopped after {seconds:g} s, unless you set its timeout."
    is_unwatched = session.ask is None or session.settings.approve in ("draft", "auto", "all")
    sentences = [
        limit,
        "A later result tells when a background job ends. Use wait %N or kill %N."
        if session.protects_files
        else "",
        "Drive interactive programs with tmux new -d, send-keys and capture-pane -p." if has_tmux else "",
        "Nobody can be asked, so decide for yourself and finish the task." if session.ask is None else "",
        "The user may not see output, so quote what they ask to see." if session.ask else "",
        "Check your work before you answer." if is_unwatched else "",
    ]
    return " ".join(filter(None, sentences))


def state_of_the_work(session: Session, conversation: str, chars: int) -> str:
    """The files changed and the jobs running, as observed. A model's summary could leave them out."""
    jobs = [job for job in session.bash.jobs if job.running]
    lines = [
        f"Job {job.number} is still running, with output in {job.log_path}: {shorten(job.cmd, _JOB_CHARS)}"
        for job in jobs[-max(chars // 2 // _JOB_CHARS, 1) :]
    ]
    with contextlib.suppress(AgentError):
        store = session.undo_store
        own = [step.number for step in store.steps() if step.conversation == conversation and not step.undone]
        if own and (changes := store.net_changes(own)):
            changed = Changed(store.workspace, changes)
            words = for_model(changed, store.workspace, most=max(chars // _NAME_CHARS, 5))
            lines.append(f"So far in {quoted(store.workspace)}, commands have {shorten(words, chars)}.")
    return session.mask("\n".join(lines))


def mode_note(session: Session, told: str, has_draft: bool = False) -> str | None:
    """None if the mode is the one that the model was last `told` of."""
    if (mode := session.settings.approve) == told:
        return None
    if _is_in_a_draft(session):
        return f"The approval mode is now {mode}. {_IN_A_DRAFT}"
    is_under_auto = _is_under_auto(session.settings, session.protects_files)
    note = f"The approval mode is now {mode}. {_under_auto(session) if is_under_auto else _MODES[mode]}"
    if told == "draft":
        return f"{note} {_AFTER_DRAFT}" if has_draft else f"{note} This is no longer a draft."
    return f"{note} {_AFTER_AUTO}" if told == "auto" and not session.settings.sandbox else note


def _is_in_a_draft(session: Session) -> bool:
    return session.settings.approve == "draft" and not session.gate.why_no_draft()


def _under_auto(session: Session) -> str:
    return _UNDER_AUTO.format(who="The user is asked" if session.ask else "You are told")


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


def _protection(session: Session) -> str:
    settings, protects_files = session.settings, session.protects_files
    undoable = settings.undo and protects_files
    sentences = [
        "The user can undo file changes, so make no backups unasked."
        if undoable
        else "Nothing can be undone.",
        _under_sandbox(settings) if settings.sandbox else "",
        _under_auto(session) if _is_under_auto(settings, protects_files) else "",
        _IN_A_DRAFT if _is_in_a_draft(session) else "",
        f"{MASK} in output hides a real value: never write it to a file.",
    ]
    return " ".join(filter(None, sentences))


def _under_sandbox(settings: Config) -> str:
    network = f"only the hosts {', '.join(settings.network)}" if settings.network else "no network"
    folders = " and ".join(["the starting folder", *settings.add_dir])
    return f"A sandbox allows {network}, and writes only in {folders}."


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
