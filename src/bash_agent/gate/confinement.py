"""Which wall a command runs behind, and what it gets there."""

import contextlib
import functools
import os
from collections.abc import Collection, Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bash_agent.changes import places
from bash_agent.core import Effect, Grant, Judgement, Need, SandboxSpec
from bash_agent.gate import widening
from bash_agent.gate.decide import CONFINING_MODES
from bash_agent.gate.guarding import Guarding
from bash_agent.gate.interface import GateContext
from bash_agent.policy.grants import Grants
from bash_agent.sandbox import caches, guards, logins, repositories
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.sandbox.permits import Permit
from bash_agent.sandbox.read_only import read_only_wall
from bash_agent.sandbox.recording.support import Recorded
from bash_agent.sandbox.sandbox import Confined, Sandbox
from bash_agent.sandbox.spec import allows_change, is_new_where_given
from bash_agent.sandbox.tool_settings import ToolSettings
from bash_agent.sandbox.trusted_programs import TrustedPrograms
from bash_agent.shell.interfaces import Wall

_MOST_TRIES = 2


def with_logins(spec: SandboxSpec, judgement: Judgement, hosts: list[str]) -> SandboxSpec:
    return logins.for_hosts(spec, [client.split()[0] for client in judgement.clients], hosts)


class Confinement:
    def __init__(self, context: GateContext, grants: Grants) -> None:
        self._bash, self._settings, self._grants = context.bash, context.settings, grants
        self._workspace = context.workspace
        self.sandbox: Sandbox | None = None
        """Started when it is first needed."""
        self.sandboxes: list[Sandbox] = []
        """With that of the drafts."""
        is_here = not self._bash.target.remote
        self._added = [widening.folder_to_add(each, os.curdir) for each in self._settings.add_dir if is_here]
        self.guards = Guarding(context, lambda pid: bool(self.sandbox and self.sandbox.holder.holds(pid)))
        programs = TrustedPrograms(self._bash.environment, self._workspace)
        self._around = functools.cache(lambda folder: repositories.around(folder, programs))
        """Asked once, so that no command can lead it elsewhere."""
        if self._settings.sandbox and is_here and self.problem:
            raise SandboxUnavailable(self.problem)

    @cached_property
    def problem(self) -> str | None:
        """Why there is no sandbox, and the fix."""
        if self._bash.target.remote:
            return f"There is no sandbox on {self._bash.target.name}."
        try:
            self.sandbox = self.new_sandbox(self._bash.scratch)
        except SandboxUnavailable as error:
            return str(error)
        return None

    def new_sandbox(self, scratch: Path) -> Sandbox:
        keeps_caches = not self._settings.no_save
        sandbox = Sandbox(Path(self._workspace), scratch, self._bash.environment, keeps_caches=keeps_caches)
        self.sandboxes.append(sandbox)
        return sandbox

    def close(self) -> None:
        for sandbox in self.sandboxes:
            sandbox.close()

    @cached_property
    def read_only(self) -> Wall | None:
        return None if self._bash.target.remote else read_only_wall(self._bash.scratch / "tmp")

    # What a command gets.

    def standing(self) -> SandboxSpec:
        """What every confined command gets."""
        return widening.standing_spec(self._added, self._grants.in_force())

    def once_approved(
        self, cmd: str, judgement: Judgement, *, by_rule: bool, tries: int, preview: Effect | None = None
    ) -> SandboxSpec | None:
        """The narrowest spec for an approved command. None if it runs outside the sandbox."""
        if self._settings.sandbox:
            return replace(self.standing(), guarded=False)
        is_offered = self._settings.approve == "auto" and not judgement.only_reads
        if not is_offered or by_rule or tries > _MOST_TRIES or self.problem:
            return None
        standing = self.standing()
        least = functools.partial(
            widening.least_spec, standing, judgement.needs, cwd=self._bash.cwd, workspace=self._workspace
        )
        if not (spec := least(())) or not preview:
            return spec
        # A repository that is needed brings its git directory, wherever that lies.
        folders = tuple(
            each for each in spec.folders if each in standing.folders or os.path.lexists(f"{each}/.git")
        )
        foreseen = self.beyond(
            cmd, replace(standing, folders=folders), widening.paths_changed(preview), judgement
        )
        return least([*foreseen, *(each for each in folders if each in preview.removed_folders)])

    def beyond(self, cmd: str, spec: SandboxSpec, paths: Iterable[str], judgement: Judgement) -> list[str]:
        """Those of `paths` that it could not change. What is new in /tmp lands in the sandbox's own."""
        assert self.sandbox
        roots = (self._workspace, *spec.folders)
        private = self.sandbox.private_caches(self.tools(), cmd, roots)
        given = [*roots, *spec.paths, *(cache.folder for cache in private)]
        given += self.for_git(roots) if "git" in judgement.programs else []
        kept = [path for cache in private for path in cache.kept if not allows_change(spec, path)]
        temporary = ("/tmp", os.path.realpath(self._bash.state.value("TMPDIR") or "/tmp"))
        return [
            path
            for path in paths
            if not places.within_any(path, given) or places.within_any(path, kept)
            if os.path.lexists(path)
            or not (places.nearest_folder(path) in temporary or is_new_where_given(spec, path))
        ]

    def unmet(self, cmd: str, judgement: Judgement, refused: Collection[Need]) -> Judgement:
        """Less the needs that the guard has found for folders that the sandbox gives."""
        paths = [need.subject for need in judgement.needs if need.kind == "files" and need not in refused]
        if not paths or self._settings.approve not in CONFINING_MODES or self.problem:
            return judgement
        spec = self.standing()
        roots = (self._workspace, *spec.folders)
        met = {
            Need("files", path)
            for path in set(paths) - set(self.beyond(cmd, spec, paths, judgement))
            if path in spec.paths
            or not (repositories.steers_git(path) or guards.is_home_setting(path, roots))
            if not places.within_any(path, guards.own_places([]))
        }
        return replace(judgement, needs=tuple(need for need in judgement.needs if need not in met))

    def lasting_grants(self, spec: SandboxSpec) -> tuple[Grant, ...]:
        return widening.lasting_grants(spec, self.standing(), self._workspace)

    def for_git(self, roots: Collection[str]) -> list[str]:
        return [path for root in roots for path in self._around(root) if not places.within_any(path, roots)]

    def tools(self) -> ToolSettings:
        state = self._bash.state
        variables = state.values()
        users_own = {name: value for name, value in variables.items() if name not in state.unvouched}
        return ToolSettings(variables, users_own, state.cwd)

    # Its wall.

    def wall(
        self,
        cmd: str,
        judgement: Judgement,
        spec: SandboxSpec | None,
        watch: str = "",
        permit: Permit | None = None,
        hosts: list[str] | None = None,
    ) -> Wall | None:
        """`watch` is the undo monitor's folder, if it is recorded. It gets its logins for the `hosts`."""
        if judgement.only_reads and self._names_private_files(cmd) and self.sandbox:
            # The guard has not seen those files, and one may be a link to a secret.
            spec = self.guards.with_guards(SandboxSpec())
            spec = replace(spec, read_only=(*spec.read_only, self._workspace))
            return self.sandbox.wall(spec, cmd, tools=self.tools())
        if judgement.only_reads and self.read_only:
            return self.read_only
        if spec is None:
            return Recorded(watch) if watch else None
        assert self.sandbox
        roots = (self._workspace, *spec.folders)
        spec = replace(spec, for_git=tuple(self.for_git(roots)))
        if not spec.guarded:
            return self.sandbox.wall(spec, cmd, watch, permit, self.tools())
        spec, steering = self.guards.for_a_run(spec)
        spec = with_logins(spec, judgement, hosts or [])
        return replace(self.sandbox.wall(spec, cmd, watch, permit, self.tools()), steering=steering)

    def _names_private_files(self, cmd: str) -> bool:
        """In the sandbox's /tmp, or in a cache to which this conversation or an earlier one has written."""
        text, sandbox = self._text(cmd), self.sandbox
        if sandbox and sandbox.tmp.named_in(text):
            return True
        named = sandbox.caches.named_in(text) if sandbox else []
        confines = self._settings.sandbox or self._settings.approve in CONFINING_MODES
        if confines and not self._bash.target.remote and (stored := caches.stored_layers(self._workspace)):
            folders = (each.folder for each in self.tools().caches(cmd))
            named += [
                each for each in folders if caches.is_named(each, text) and caches.layer_name(each) in stored
            ]
        return not all(places.within(self._workspace, each) for each in named) and not self.problem

    def outside(self, cmd: str, *, for_good: bool = False) -> contextlib.AbstractContextManager[None]:
        """For a command that does not see the private /tmp."""
        if not self.sandbox:
            return contextlib.nullcontext()
        return self.sandbox.tmp.lent(self._text(cmd), for_good=for_good)

    def _text(self, cmd: str) -> str:
        """All the text in which the command may name a file."""
        state = self._bash.state
        return " ".join(
            [cmd, state.cwd, *(each.value for name, each in state.variables.items() if name in cmd)]
        )

    def could_give(self, wall: Confined, needs: Iterable[Need]) -> bool:
        """Whether a yes could lift a refusal. Under `--sandbox` it lifts only the guards."""
        if not self._settings.sandbox:
            return True
        roots = (self._workspace, *wall.spec.folders)
        return wall.spec.guarded and any(
            need.kind == "secrets" or (need.kind == "files" and places.within_any(need.subject, roots))
            for need in needs
        )
