"""`bash-agent undo`, `redo` and `changes`."""

from argparse import Namespace

from bash_agent.app.record import leave_note
from bash_agent.app.session import workspace_of
from bash_agent.cancel import Cancel
from bash_agent.effects.undo import UndoStore
from bash_agent.errors import ExitCode, UsageError
from bash_agent.frontend.setup import read_settings
from bash_agent.frontend.undo_report import Direction, list_changes, note_for_model, restore
from bash_agent.gate.protection import open_store
from bash_agent.ui.screen import Screen


def _open(args: Namespace) -> tuple[UndoStore, Screen]:
    settings, screen = read_settings(args), Screen()
    if settings.target != "local":
        raise UsageError(f"There is no undo on {settings.target}.")
    # Restoring is short, and better finished than interrupted.
    Cancel().listen_for_signals()
    screen.workspace = str(workspace := workspace_of(settings))
    return open_store(settings, workspace), screen


def _restore_once(args: Namespace, direction: Direction) -> int:
    store, screen = _open(args)
    outcome = restore(store, direction, screen, force=args.force, how=f"bash-agent {direction}")
    if note := note_for_model(outcome, direction, screen.workspace):
        leave_note(screen.workspace, note)
    return ExitCode.OK if outcome.cmd is not None and outcome.complete else ExitCode.FAILURE


def undo(args: Namespace) -> int:
    return _restore_once(args, "undo")


def redo(args: Namespace) -> int:
    return _restore_once(args, "redo")


def changes(args: Namespace) -> int:
    list_changes(*_open(args), clear=args.clear)
    return ExitCode.OK
