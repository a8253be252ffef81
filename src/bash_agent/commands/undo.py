"""`bash-agent undo`, `redo`, `changes` and `kept`."""

import contextlib
import itertools
import json
import sys
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, NamedTuple

from bash_agent.cancel import Cancel
from bash_agent.config.values import Config
from bash_agent.errors import ExitCode, UsageError
from bash_agent.frontend.settings import read_settings
from bash_agent.frontend.undo_report import UndoReport, selection_of
from bash_agent.transcript.archive import leave_note
from bash_agent.ui.asker import Asker
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.text import short_path
from bash_agent.undo.opening import find_store, launch_folder
from bash_agent.undo.store import Undo
from bash_agent.wording.changes import change_json
from bash_agent.wording.impacts import impact_json
from bash_agent.wording.text import counted, format_size
from bash_agent.wording.undo import Direction, note_for_model

if TYPE_CHECKING:
    from bash_agent.drafts.store import Drafts

_LISTED = 20


class Opened(NamedTuple):
    report: UndoReport
    here: str
    """What a relative path starts from: the launch folder, or on another machine the workspace."""
    place: tuple[str, str]
    """The folder and the target under which conversations about it are saved."""
    start: str
    """The folder from which the store was looked for."""
    settings: Config
    far_drafts: "Drafts | None"

    def announce(self) -> None:
        if (workspace := self.report.store.workspace) != self.start:
            Screen(sys.stderr).say(f"In the workspace {short_path(workspace)}:")


@contextlib.contextmanager
def open_report(args: Namespace, *, search: bool = True) -> Iterator[Opened]:
    here, settings, cancel = launch_folder(), read_settings(args), Cancel()
    store: Undo
    with contextlib.ExitStack() as stack:
        if settings.target == "local":
            # Restoring is short, and better finished than interrupted. The far end sees to that itself.
            cancel.listen_for_signals()
            store, start = find_store(settings, here, search=search)
            place, far_drafts = store.workspace, None
        else:
            from bash_agent.remote.opening import far_store  # noqa: PLC0415 - the gate, at 70 ms

            opening = far_store(settings, args.environment, search=search, attended=bool(Terminal.find()))
            store, start = stack.enter_context(opening)
            place, here, far_drafts = here, start, store.drafts
        # Without --workspace, the next command finds this store as this one did.
        typed_in = here if settings.workspace else store.workspace
        screen, terminal = Screen(), Terminal.find() if sys.stdout.isatty() else None
        confirm = Asker(screen, terminal, cancel).confirm if terminal else None
        report = UndoReport(store, screen, "bash-agent ", settings.target, typed_in, confirm)
        yield Opened(report, here, (place, settings.target), start, settings, far_drafts)


@contextlib.contextmanager
def _open(args: Namespace, *, search: bool = True) -> Iterator[Opened]:
    with open_report(args, search=search) as opened:
        opened.announce()
        yield opened


def _restore_once(args: Namespace, direction: Direction) -> int:
    with _open(args) as (report, here, place, *_):
        path = None if args.path is None else report.store.resolve(args.path, here)
        selection = selection_of(args.step, turn=args.turn, path=path)
        outcome = report.restore(
            direction, selection, force=args.force, dry_run=args.dry_run, remote=args.remote
        )
    if not args.dry_run and (note := note_for_model(outcome, direction, selection)):
        leave_note(*place, note)
    return ExitCode.OK if outcome.steps and outcome.complete else ExitCode.FAILURE


def undo(args: Namespace) -> int:
    return _restore_once(args, "undo")


def redo(args: Namespace) -> int:
    return _restore_once(args, "redo")


def changes(args: Namespace) -> int:
    with _open(args, search=not args.clear) as (report, *_):  # never clear another folder's steps
        if args.clear or not args.json:
            report.list_changes(clear=args.clear)
            return ExitCode.OK
        steps = report.store.steps()
    for step in steps:
        made = [change_json(change, report.store.workspace) for change in step.changes]
        fields = {"changes": made, "beyond": [*map(impact_json, step.impacts)]}
        print(json.dumps(step.to_json() | fields | {"conversation": step.conversation or None}))
    return ExitCode.OK


def kept(args: Namespace) -> int:
    with _open(args, search=False) as (report, here, *_):
        _kept(args, report, here)
    return ExitCode.OK


def _kept(args: Namespace, report: UndoReport, here: str) -> None:
    store, screen = report.store, report.screen
    under = "/" if args.path is None else store.resolve(args.path, here)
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


def _list_kept(report: UndoReport, under: str, here: str) -> None:
    screen, files = report.screen, list(report.store.kept.list(under))
    for name, group in itertools.groupby(files, key=lambda file: file.id):
        screen.print(name, "bold")
        own = list(group)
        for file in own if under != "/" else own[:_LISTED]:
            lasting = ", for good" if file.lasting else ""
            screen.print(f"  {short_path(file.path, here)} ({format_size(file.size)}{lasting})")
        if under == "/" and len(own) > _LISTED:
            screen.say(
                f"and {counted(len(own) - _LISTED, 'more file')}; name a folder to list them", indent=2
            )
    command = report.kept_command("--restore ID [PATH]")
    how = f"To copy them back, give the id or its last characters:\n{command}"
    screen.say(how if files else "Undo has kept nothing.")
