"""What a command would change, found by rehearsing it where nothing is real."""

import contextlib
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bash_agent.cancel import Cancel
from bash_agent.changes import places
from bash_agent.changes.compare import compare
from bash_agent.changes.describe import with_roles
from bash_agent.changes.diffs import with_short_diffs
from bash_agent.core import Caveat, Effect, Impact, SandboxSpec
from bash_agent.sandbox import layer_store
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.sandbox.jail.overlay_repairs import TEMPORARY_PREFIX
from bash_agent.sandbox.layers import OverlayDelta
from bash_agent.sandbox.limits import as_caveats, limits_met
from bash_agent.sandbox.rehearsal import overlay_folders, rehearsal
from bash_agent.sandbox.stand_ins import Stage, StandIn
from bash_agent.shell.state import ShellState

_PROBE_SECONDS = 10
_MOST_TRIES = 4
_UNKNOWN_REACH = ("network", "port", "socket", "time", "jobs")


class Staged(NamedTuple):
    impacts: tuple[Impact, ...] = ()
    has_strangers: bool = True
    """The command may also reach something for which nothing stood in."""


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
        timeout_factor: float = 1,
        meanwhile: Callable[[], object] = tuple,
        *,
        secrets: SandboxSpec | None = None,
    ) -> Effect:
        """Changes nothing, and raises only `Interrupted`.

        `meanwhile` is called while each try starts. The command cannot use the files that `secrets` hides.
        """
        cancel.check()
        if "\0" in cmd:
            return self._failed(Caveat("preview.nul"))
        wanted, seconds = self._wanted(state), self._seconds * timeout_factor
        attempt = partial(self._rehearse, cmd, state, seconds, cancel, meanwhile, secrets)
        try:
            try:
                effect = attempt(folders := self._folders(wanted))
            except SandboxUnavailable:
                if failure := self.unavailable():
                    return self._failed(Caveat("message", (failure,)))
                # One of the other folders is on a file system that takes no overlay.
                effect = attempt(folders := self._folders([self._workspace]))
            # Where else it writes is known only by trying.
            with contextlib.suppress(SandboxUnavailable):
                for _ in range(_MOST_TRIES):
                    beyond = _folders_to_add(effect)
                    if not beyond or folders == (folders := self._folders([*folders, *beyond])):
                        break
                    effect = attempt(folders)
            return effect
        except SandboxUnavailable as error:
            return self._failed(Caveat("message", (str(error),)))
        except (OSError, UnicodeError, RecursionError) as error:
            return self._failed(Caveat("preview.failed", (str(error),)))

    def stage(
        self,
        cmd: str,
        state: ShellState,
        stand_ins: Sequence[StandIn],
        cancel: Cancel,
        secrets: SandboxSpec | None,
    ) -> Staged:
        """Rehearse it among stand-ins. What it then does to files rests on their answers, and is not told."""
        with (
            contextlib.suppress(SandboxUnavailable, OSError, ValueError),
            contextlib.closing(Stage(stand_ins)) as stage,
        ):
            folders, state = self._folders([*self._wanted(state), stage.folder]), stage.prepared(state)
            with rehearsal(
                cmd,
                state,
                self._workspace,
                folders,
                self._seconds,
                cancel,
                secrets=secrets,
                stage=stage.channel.fileno(),
            ) as done:
                impacts = tuple(stage.impacts(OverlayDelta(done, cancel)))
            met = {kind for kind, _ in limits_met(done.report)}
            return Staged(impacts, stage.has_strangers or not met.isdisjoint(_UNKNOWN_REACH))
        return Staged()

    def _wanted(self, state: ShellState) -> list[str]:
        # Temporary files must work, or `sort a > /tmp/x; mv /tmp/x a` could not be previewed.
        temporary = ["/tmp", "/dev/shm", state.value("TMPDIR") or "/tmp"]
        return [os.path.realpath(each) for each in (self._workspace, state.cwd, places.home(), *temporary)]

    def _failed(self, why: Caveat) -> Effect:
        return Effect(self._workspace, previewed=True, incomplete=(why,))

    def _rehearse(
        self,
        cmd: str,
        state: ShellState,
        seconds: float,
        cancel: Cancel,
        meanwhile: Callable[[], object],
        secrets: SandboxSpec | None,
        folders: list[str],
    ) -> Effect:
        with rehearsal(cmd, state, self._workspace, folders, seconds, cancel, meanwhile, secrets) as done:
            delta = OverlayDelta(done, cancel)
            # A rehearsal that is cut short may leave one of the monitor's temporary names behind.
            changes = [change for change in compare(delta) if f"/{TEMPORARY_PREFIX}" not in change.path]
            changes = with_short_diffs(with_roles(changes, delta), delta, self._workspace)
        met = [*limits_met(done.report), *(("large", path) for path in sorted(delta.rewritten_placeholders))]
        incomplete = as_caveats(met, seconds)
        status = next((subject for kind, subject, _ in done.report if kind == "exit"), None)
        if status is None and not {kind for kind, _ in met} & {"time", "jobs", "memory", "processes", "disk"}:
            incomplete += (Caveat("preview.cut_short"),)
        return Effect(
            self._workspace,
            previewed=True,
            changes=tuple(changes),
            removed_folders=tuple(delta.removed_folders()),
            exit_code=None if incomplete or status is None else _exit_code(status),
            incomplete=incomplete,
        )


def _folders_to_add(effect: Effect) -> set[str]:
    """Those without an overlay in which it tried to write."""
    paths = outside.subjects if (outside := effect.limit("preview.outside")) else ()
    # Git writes in more folders than there are tries, and stops at the first that it cannot.
    repositories = filter(places.is_git_folder, places.folders_above(paths))
    return {*map(places.nearest_folder, paths), *repositories}


def _exit_code(status: str) -> int:
    return 128 - code if (code := int(status)) < 0 else code
