"""What a command would change, found by rehearsing it where nothing is real."""

import contextlib
import os
from collections.abc import Callable, Iterator
from dataclasses import field
from functools import partial
from pathlib import Path

from bash_agent.cancel import Cancel
from bash_agent.effects import layer_store, places
from bash_agent.effects.bubblewrap import SandboxUnavailable
from bash_agent.effects.changes import Change
from bash_agent.effects.compare import compare
from bash_agent.effects.diffs import Edit, collect_edits, unified_diff
from bash_agent.effects.jail.overlay_repairs import SPARE_PREFIX
from bash_agent.effects.jail.sockets import listeners
from bash_agent.effects.layers import LayerReader
from bash_agent.effects.meaning import explain
from bash_agent.effects.rehearsal import overlay_folders, rehearsal
from bash_agent.quick import dataclass
from bash_agent.shell.state import ShellState

# In the order in which they are told: causes come before the failures that they lead to.
_REASONS = {
    "network": "it needs the network",
    "port": "it talks to a server on localhost:{}",
    "outside": "it changes {}, where no preview is possible",
    "socket": "it talks to another program through a socket or FIFO",
    "program": "it runs {}, which needs rights that a preview does not give",
    "signal": "it signals other processes",
    "keyboard": "it reads from the keyboard",
    "owner": "it changes {}, which belongs to another user or group",
    "links": "it changes {}, which has hard links elsewhere",
    "disk": "it needs more disk space than a preview gets",
    "unmovable": "the move of {} could not be rehearsed",
    "hidden": "it runs a program that cannot be watched",
    "memory": "it needs more memory than a preview gets",
    "processes": "it starts more processes than a preview allows",
    "time": "it was still running after {seconds:g} s",
    "jobs": "it leaves background jobs running",
}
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
    out_of_time: bool = False
    limits: dict[str, str] = field(default_factory=dict)
    """Each kind of limit that it ran into, with the first subject."""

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
    ) -> Preview:
        """Changes nothing, and raises only `Interrupted`. The time limit is multiplied by `patience`.

        `meanwhile` is called while each try starts.
        """
        cancel.check()
        if "\0" in cmd:
            return Preview(False, "it holds a NUL character")
        # Temporary files must work, or `sort a > /tmp/x; mv /tmp/x a` could not be previewed.
        temporary = ["/tmp", "/dev/shm", state.value("TMPDIR") or "/tmp"]
        wanted = [os.path.realpath(each) for each in (self._workspace, state.cwd, places.home(), *temporary)]
        attempt = partial(self._rehearse, cmd, state, self._seconds * patience, cancel, meanwhile)
        try:
            try:
                preview, beyond = attempt(folders := self._folders(wanted))
            except SandboxUnavailable:
                if failure := self.unavailable():
                    return Preview(False, failure)
                # One of the other folders is on a file system that takes no overlay.
                preview, beyond = attempt(folders := self._folders([self._workspace]))
            # Where else it writes is known only by trying.
            with contextlib.suppress(SandboxUnavailable):
                for _ in range(_MOST_TRIES):
                    if not beyond or folders == (folders := self._folders([*folders, *beyond])):
                        break
                    preview, beyond = attempt(folders)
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
        folders: list[str],
    ) -> tuple[Preview, set[str]]:
        """Also the folders without an overlay in which it tried to write."""
        with rehearsal(cmd, state, self._workspace, folders, seconds, cancel, meanwhile) as done:
            layers = LayerReader(done, cancel)
            # A rehearsal that is cut short may leave one of `overlay_repairs`' temporary names behind.
            changes = [
                change
                for change in compare(layers.before, layers.after, layers)
                if f"/{SPARE_PREFIX}" not in change.path
            ]
            changes = explain(changes, layers)
            edits = collect_edits(changes, layers, self._workspace)
        seen = [(kind, detail) for kind, detail, _ in done.report if _would_differ(kind, detail)]
        facts = dict(reversed(seen))
        reasons = list(self._reasons(facts, seconds))
        preview = Preview(
            not reasons,
            "; ".join(reasons[:_MAX_REASONS]),
            changes,
            edits,
            layers.removed_folders(),
            _exit_code(facts["exit"]) if "exit" in facts else None,
            "time" in facts,
            {kind: subject for kind, subject in facts.items() if kind in _REASONS},
        )
        beyond = [path for kind, path in seen if kind == "outside"]
        # Git writes in more folders than there are tries, and stops at the first that it cannot.
        repositories = filter(places.is_git_folder, places.folders_above(beyond))
        return preview, {*map(places.nearest_folder, beyond), *repositories}

    def _reasons(self, facts: dict[str, str], seconds: float) -> Iterator[str]:
        for kind, wording in _REASONS.items():
            if kind in facts:
                yield wording.format(places.shown(facts[kind], self._workspace), seconds=seconds)
        if not facts.keys() & {"exit", "time", "jobs", "memory", "processes", "disk"}:
            yield "the rehearsal was cut short"


def _would_differ(kind: str, detail: str) -> bool:
    """False for a failure that the real run would meet too."""
    if kind == "port":
        return int(detail) in listeners("self") | listeners("self", "udp")
    return kind != "outside" or places.can_change(detail)


def _exit_code(status: str) -> int:
    return 128 - code if (code := int(status)) < 0 else code
