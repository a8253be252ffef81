"""`bash-agent undo`, `redo`, `changes`, `diff` and `kept`."""

import itertools
import json
import os
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from bash_agent.app.record import leave_note
from bash_agent.cancel import Cancel
from bash_agent.effects.changes import format_size
from bash_agent.effects.undo import workspace_near
from bash_agent.errors import ExitCode, UsageError
from bash_agent.frontend.setup import read_settings
from bash_agent.frontend.undo_report import Direction, UndoReport, note_for_model, resolved, selection_of
from bash_agent.gate.saving import open_store
from bash_agent.ui.screen import Screen
from bash_agent.ui.text import counted, short_path

_LISTED = 20


def _launch_folder() -> str:
    try:
        return os.getcwd()
    except FileNotFoundError:  # a step may have removed it, and the user's shell still knows its name
        if not os.path.isabs(folder := os.environ.get("PWD", "")):
            raise UsageError("The current folder is gone. Name it with --workspace.") from None
        os.chdir("/")
        return os.path.realpath(folder)


def _open(args: Namespace, *, search: bool = True) -> tuple[UndoReport, str]:
    """Also returns the launch folder."""
    here, settings, screen = _launch_folder(), read_settings(args), Screen()
    if settings.target != "local":
        raise UsageError(f"There is no undo on {settings.target}.")
    # Restoring is short, and better finished than interrupted.
    Cancel().listen_for_signals()
    start = os.path.realpath(resolved(str(settings.workspace or "."), here))
    search = search and (os.path.isdir(start) or not settings.workspace)  # a typing slip must find nothing
    store = open_store(settings, Path(workspace_near(start) if search else start))
    if settings.workspace and not os.path.isdir(start) and not store.size():
        raise UsageError(f"{settings.workspace} is not a folder. Give one as --workspace.")
    if store.workspace != start:
        Screen(sys.stderr).say(f"In the workspace {short_path(store.workspace)}:")
    screen.workspace = store.workspace
    return UndoReport(store, screen, "bash-agent "), here


def _restore_once(args: Namespace, direction: Direction) -> int:
    report, here = _open(args)
    path = None if args.path is None else resolved(args.path, here)
    selection = selection_of(args.step, turn=args.turn, path=path)
    outcome = report.restore(direction, selection, force=args.force, dry_run=args.dry_run)
    if not args.dry_run and (note := note_for_model(outcome, direction, report.store.workspace)):
        leave_note(report.store.workspace, note)
    return ExitCode.OK if outcome.steps and outcome.complete else ExitCode.FAILURE


def undo(args: Namespace) -> int:
    return _restore_once(args, "undo")


def redo(args: Namespace) -> int:
    return _restore_once(args, "redo")


def changes(args: Namespace) -> int:
    report, _ = _open(args, search=not args.clear)  # never clear another folder's steps
    if args.clear or not args.json:
        report.list_changes(clear=args.clear)
        return ExitCode.OK
    for step in report.store.steps():
        line = {"step": step.number, "cmd": step.cmd, "turn": step.turn or None, "time": step.time}
        made = [change.to_json(report.store.workspace) for change in step.changes]
        print(
            json.dumps(
                line | {"changes": made, "conversation": step.conversation or None, "undone": step.undone}
            )
        )
    return ExitCode.OK


def diff(args: Namespace) -> int:
    _open(args)[0].diff(args.step)
    return ExitCode.OK


def kept(args: Namespace) -> int:
    report, here = _open(args, search=False)
    store, screen = report.store, report.screen
    under = "/" if args.path is None else resolved(args.path, here)
    if args.clear:
        if args.path is None or args.restore:
            raise UsageError("Say whose kept versions to remove, as in bash-agent kept --clear build/.")
        screen.print(f"Removed {format_size(store.kept.clear(under))} of kept versions.")
    elif args.restore is not None:
        for path in store.kept.restore(args.restore, under):
            screen.print(f"Wrote {short_path(path, here)}")
    elif args.json:
        for file in store.kept.list(under):
            print(json.dumps(asdict(file)))
    else:
        _list_kept(report, under, here)
    return ExitCode.OK


def _list_kept(report: UndoReport, under: str, here: str) -> None:
    screen, files = report.screen, list(report.store.kept.list(under))
    for name, group in itertools.groupby(files, key=lambda file: file.id):
        screen.print(name, "bold")
        own = list(group)
        for file in own if under != "/" else own[:_LISTED]:
            screen.print(
                f"  {short_path(file.path, here)} ({format_size(file.size)}{', for good' * file.lasting})"
            )
        if under == "/" and len(own) > _LISTED:
            screen.say(
                f"and {counted(len(own) - _LISTED, 'more file')}; name a folder to list them", indent=2
            )
    how = "bash-agent kept --restore ID [PATH] copies them back. The id's last characters will do."
    screen.say(how if files else "Undo has kept nothing.")
