"""What a command would change, found by rehearsing it where nothing is real."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from bash_agent.cancel import Cancel
from bash_agent.effects import places
from bash_agent.effects.bubblewrap import SandboxUnavailable
from bash_agent.effects.changes import Change
from bash_agent.effects.compare import compare
from bash_agent.effects.diffs import Edit, collect_edits, unified_diff
from bash_agent.effects.jail.overlay_repairs import SPARE_PREFIX
from bash_agent.effects.layers import LayerReader
from bash_agent.effects.meaning import explain
from bash_agent.effects.rehearsal import overlay_folders, rehearsal
from bash_agent.shell.state import ShellState

# In the order in which they are told: causes come before the failures that they lead to.
_REASONS = {
    "network": "it needs the network",
    "outside": "it writes outside the folders that a preview covers ({})",
    "socket": "it talks to another program through a socket or FIFO",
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
    "exit": "it failed with exit code {}",
}
_MAX_REASONS = 2
_PROBE_SECONDS = 10


@dataclass
class Preview:
    complete: bool
    reason: str = ""
    """Why it is incomplete. The changes are then only those seen so far."""
    changes: list[Change] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list, repr=False)
    removed_folders: list[str] = field(default_factory=list, repr=False)
    """Also those that have no entry in `changes` because their files do."""

    def diff(self) -> str:
        """A unified diff of the text files, cut to a size that can be read."""
        return unified_diff(self.edits)


class Previewer:
    def __init__(self, workspace: Path, *, seconds: float = 2.0) -> None:
        self._workspace = os.path.realpath(workspace)
        self._seconds = seconds
        self._probed = False
        self._failure: str | None = None

    def unavailable(self) -> str | None:
        """Why there can be no previews here, and the fix."""
        if not self._probed:
            self._failure, self._probed = self._probe(), True
        return self._failure

    def _probe(self) -> str | None:
        state = ShellState(self._workspace)
        try:
            folders = self._folders([self._workspace])
            with rehearsal(":", state, self._workspace, folders, _PROBE_SECONDS, Cancel()) as done:
                if ("exit", "0", "") not in done.report:
                    return "bash does not run inside bubblewrap. Check that `bwrap --ro-bind / / bash` works."
                try:
                    os.chmod(done.layers[0].upper, 0o700)
                    os.setxattr(done.layers[0].upper, "user.probe", b"")
                except OSError:
                    return (
                        "This kernel's tmpfs lacks the attributes that overlays need. Use Linux 6.6 or later."
                    )
        except SandboxUnavailable as error:
            return str(error)
        except OSError as error:
            return f"bubblewrap could not be used ({error}). Check that `bwrap --ro-bind / / true` works."
        return None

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

    def rehearse(self, cmd: str, state: ShellState, cancel: Cancel) -> Preview:
        """Changes nothing, and raises only `Interrupted`."""
        cancel.check()
        if "\0" in cmd:
            return Preview(False, "it holds a NUL character")
        try:
            covered = [self._workspace, os.path.realpath(state.cwd), places.home()]
            # Temporary files must work, or `sort a > /tmp/x; mv /tmp/x a` could not be previewed.
            temporary = ["/tmp", "/dev/shm", os.path.realpath(state.value("TMPDIR") or "/tmp")]
            try:
                return self._rehearse(cmd, state, covered, self._folders(covered + temporary), cancel)
            except SandboxUnavailable:
                if failure := self.unavailable():
                    return Preview(False, failure)
                # One of the other folders is on a file system that takes no overlay.
                return self._rehearse(cmd, state, covered, self._folders([self._workspace]), cancel)
        except SandboxUnavailable as error:
            return Preview(False, str(error))
        except (OSError, UnicodeError) as error:
            return Preview(False, f"the rehearsal could not be run or read ({error})")

    def _rehearse(
        self, cmd: str, state: ShellState, covered: list[str], folders: list[str], cancel: Cancel
    ) -> Preview:
        with rehearsal(cmd, state, self._workspace, folders, self._seconds, cancel) as done:
            layers = LayerReader(done, cancel)
            # A rehearsal that is cut short may leave one of `overlay_repairs`' temporary names behind.
            changes = [
                change
                for change in compare(layers.before, layers.after, layers)
                if f"/{SPARE_PREFIX}" not in change.path
            ]
            changes = explain(changes, layers)
            edits = collect_edits(changes, layers, self._workspace)
        facts = {kind: detail for kind, detail, _ in done.report}
        for change in changes:
            for path in change.paths:
                if not places.within_any(path, covered):
                    facts.setdefault("outside", path)
        reasons = list(self._reasons(facts))
        return Preview(
            not reasons, "; ".join(reasons[:_MAX_REASONS]), changes, edits, layers.removed_folders()
        )

    def _reasons(self, facts: dict[str, str]) -> Iterator[str]:
        for kind, wording in _REASONS.items():
            if kind in facts and (kind, facts[kind]) != ("exit", "0"):
                yield wording.format(places.shown(facts[kind], self._workspace), seconds=self._seconds)
        if not facts.keys() & {"exit", "time", "jobs", "memory", "processes"}:
            yield "the rehearsal was cut short"
