"""What a command would change, found by rehearsing it where nothing is real."""

import contextlib
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.change import Change
from bash_agent.changes.compare import compare
from bash_agent.changes.diffs import Edit, collect_edits, unified_diff
from bash_agent.changes.meaning import explain
from bash_agent.sandbox import layer_store
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.sandbox.jail.overlay_repairs import SPARE_PREFIX
from bash_agent.sandbox.layers import LayerReader
from bash_agent.sandbox.limits import limits_met, reasons
from bash_agent.sandbox.rehearsal import overlay_folders, rehearsal
from bash_agent.sandbox.spec import SandboxSpec
from bash_agent.shell.state import ShellState

_MAX_REASONS = 2
_PROBE_SECONDS = 10
_MOST_TRIES = 4


@dataclass
class Preview:
    complete: bool
    reason: str = ""
    """Why it is incomplete. The changes are then only those seen so far."""
    changes: list[Change] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list, repr=False)
    removed_folders: list[str] = field(default_factory=list, repr=False)
    """Also those that have no entry in `changes` because their files do."""
    exit_code: int | None = None
    """None if it is incomplete."""
    out_of_time: bool = False
    limits: dict[str, str] = field(default_factory=dict)
    """Each kind of limit that it ran into, with the first subject."""
    outside_paths: list[str] = field(default_factory=list)
    """All that it changes where no preview is possible."""

    def diff(self) -> str:
        """A unified diff of the text files, cut to a size that can be read."""
        return unified_diff(self.edits)


class Previewer:
    def __init__(self, workspace: Path, *, seconds: float = 2.0) -> None:
        self._workspace = os.path.realpath(workspace)
        self._seconds = seconds
        self._probed = False
        self._failure: str | None = None
        layer_store.remove_leftovers()

    def unavailable(self) -> str | None:
        """Why there can be no previews here, and the fix."""
        if not self._probed:
            try:
                self.probe()
            except SandboxUnavailable as error:
                self._failure = str(error)
            self._probed = True
        return self._failure

    def probe(self) -> None:
        """Raises `SandboxUnavailable` unless a command can really be rehearsed."""
        state = ShellState(self._workspace)
        try:
            folders = self._folders([self._workspace])
            with rehearsal(":", state, self._workspace, folders, _PROBE_SECONDS, Cancel()) as done:
                if ("exit", "0", "") not in done.report:
                    raise SandboxUnavailable(
                        "bash does not run inside bubblewrap. Check that `bwrap --ro-bind / / bash` works."
                    )
        except OSError as error:
            raise SandboxUnavailable(
                f"bubblewrap could not be used ({error}). Check that `bwrap --ro-bind / / true` works."
            ) from None

    def _folders(self, wanted: list[str]) -> list[str]:
        if point := places.mount_inside(self._workspace, places.mounts()):
            raise SandboxUnavailable(
                f"The workspace holds a mount point ({point}), which an overlay cannot cover. "
                "Start in a folder that holds none."
            )
        folders = overlay_folders(wanted)
        if not places.within_any(self._workspace, folders):
            raise SandboxUnavailable(
                "The workspace is missing, unreadable or read-only. Start in another folder."
            )
        return folders

    def rehearse(
        self,
        cmd: str,
        state: ShellState,
        cancel: Cancel,
        patience: float = 1,
        meanwhile: Callable[[], object] = tuple,
        *,
        secrets: SandboxSpec | None = None,
    ) -> Preview:
        """Changes nothing, and raises only `Interrupted`. The time limit is multiplied by `patience`.

        `meanwhile` is called while each try starts. The command cannot use the files that `secrets` hides.
        """
        cancel.check()
        if "\0" in cmd:
            return Preview(False, "it holds a NUL character")
        # Temporary files must work, or `sort a > /tmp/x; mv /tmp/x a` could not be previewed.
        temporary = ["/tmp", "/dev/shm", state.value("TMPDIR") or "/tmp"]
        wanted = [os.path.realpath(each) for each in (self._workspace, state.cwd, places.home(), *temporary)]
        attempt = partial(self._rehearse, cmd, state, self._seconds * patience, cancel, meanwhile, secrets)
        try:
            try:
                preview = attempt(folders := self._folders(wanted))
            except SandboxUnavailable:
                if failure := self.unavailable():
                    return Preview(False, failure)
                # One of the other folders is on a file system that takes no overlay.
                preview = attempt(folders := self._folders([self._workspace]))
            # Where else it writes is known only by trying.
            with contextlib.suppress(SandboxUnavailable):
                for _ in range(_MOST_TRIES):
                    beyond = _folders_to_add(preview)
                    if not beyond or folders == (folders := self._folders([*folders, *beyond])):
                        break
                    preview = attempt(folders)
            return preview
        except SandboxUnavailable as error:
            return Preview(False, str(error))
        except (OSError, UnicodeError, RecursionError) as error:
            return Preview(False, f"the rehearsal could not be run or read ({error})")

    def _rehearse(
        self,
        cmd: str,
        state: ShellState,
        seconds: float,
        cancel: Cancel,
        meanwhile: Callable[[], object],
        secrets: SandboxSpec | None,
        folders: list[str],
    ) -> Preview:
        with rehearsal(cmd, state, self._workspace, folders, seconds, cancel, meanwhile, secrets) as done:
            layers = LayerReader(done, cancel)
            # A rehearsal that is cut short may leave one of `overlay_repairs`' temporary names behind.
            changes = [
                change
                for change in compare(layers.before, layers.after, layers)
                if f"/{SPARE_PREFIX}" not in change.path
            ]
            changes = explain(changes, layers)
            edits = collect_edits(changes, layers, self._workspace)
        met = [*limits_met(done.report), *(("large", path) for path in sorted(layers.rewritten_stand_ins))]
        limits: dict[str, str] = {}
        for kind, subject in met:
            limits[kind] = limits.get(kind) or subject
        told = reasons(limits, self._workspace, seconds)
        status = next((subject for kind, subject, _ in done.report if kind == "exit"), None)
        if status is None and not limits.keys() & {"time", "jobs", "memory", "processes", "disk"}:
            told.append("the rehearsal was cut short")
        outside = list(dict.fromkeys(path for kind, path in met if kind == "outside"))
        return Preview(
            not told,
            "; ".join(told[:_MAX_REASONS]),
            changes,
            edits,
            layers.removed_folders(),
            None if told or status is None else _exit_code(status),
            "time" in limits,
            limits,
            outside,
        )


def _folders_to_add(preview: Preview) -> set[str]:
    """Those without an overlay in which it tried to write."""
    # Git writes in more folders than there are tries, and stops at the first that it cannot.
    repositories = filter(places.is_git_folder, places.folders_above(preview.outside_paths))
    return {*map(places.nearest_folder, preview.outside_paths), *repositories}


def _exit_code(status: str) -> int:
    return 128 - code if (code := int(status)) < 0 else code
