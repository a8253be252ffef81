"""Which wall a command runs behind, and what is kept from it there."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bash_agent.changes import places
from bash_agent.core import Change, Effect, Grant, Judgement, Need, SandboxSpec, Verdict
from bash_agent.gate import widening
from bash_agent.gate.interface import GateContext
from bash_agent.policy.grants import Grants
from bash_agent.sandbox import guards, logins, repositories, secret_files
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.sandbox.listing import Listing
from bash_agent.sandbox.permits import Permit
from bash_agent.sandbox.read_only import read_only_wall
from bash_agent.sandbox.recording.support import Recorded
from bash_agent.sandbox.repositories import Steering
from bash_agent.sandbox.sandbox import Confined, Sandbox
from bash_agent.sandbox.spec import allows_change, strays
from bash_agent.sandbox.tool_settings import ToolSettings
from bash_agent.sandbox.trusted_programs import TrustedPrograms
from bash_agent.shell.interfaces import Wall
from bash_agent.shell.state import Variable
from bash_agent.undo.groups import database_files
from bash_agent.undo.processes import holders

_MOST_TRIES = 2


class Confinement:
    def __init__(self, context: GateContext, grants: Grants) -> None:
        self._bash, self._settings, self._grants = context.bash, context.settings, grants
        self._workspace, self._masker = context.workspace, context.masker
        self.sandbox: Sandbox | None = None
        """Started when it is first needed."""
        is_here = not self._bash.target.remote
        self._added = [widening.folder_to_add(each, os.curdir) for each in self._settings.add_dir if is_here]
        self.listing = functools.cache(Listing)
        programs = TrustedPrograms(self._bash.environment, self._workspace)
        self._around = functools.cache(lambda folder: repositories.around(folder, programs))
        """Asked once, so that no command can lead it elsewhere."""
        self._written: dict[str, int] = {}
        self._steering: dict[int, tuple[list[str], Steering]] = {}
        """For each command, its repositories as they were before it."""
        if self._settings.sandbox and is_here and self.problem:
            raise SandboxUnavailable(self.problem)

    @cached_property
    def problem(self) -> str | None:
        """Why there is no sandbox, and the fix."""
        if self._bash.target.remote:
            return f"There is no sandbox on {self._bash.target.name}."
        try:
            self.sandbox = Sandbox(
                Path(self._workspace),
                self._bash.scratch,
                self._bash.environment,
                keeps_caches=not self._settings.no_save,
            )
        except SandboxUnavailable as error:
            return str(error)
        return None

    def close(self) -> None:
        if self.sandbox:
            self.sandbox.close()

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
        is_offered = self._settings.approve == "auto" and judgement.verdict is not Verdict.READ_ONLY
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
        caches = self.sandbox.private_caches(self._tools(), cmd, roots)
        given = [*roots, *spec.paths, *(cache.folder for cache in caches)]
        given += self._for_git(roots) if "git" in judgement.programs else []
        kept = [path for cache in caches for path in cache.kept if not allows_change(spec, path)]
        temporary = ("/tmp", os.path.realpath(self._bash.state.value("TMPDIR") or "/tmp"))
        return [
            path
            for path in paths
            if not places.within_any(path, given) or places.within_any(path, kept)
            if os.path.lexists(path) or places.nearest_folder(path) not in temporary
        ]

    def unmet(self, cmd: str, judgement: Judgement, refused: Collection[Need]) -> Judgement:
        """Less the needs that the guard has found for folders that the sandbox gives."""
        paths = [need.subject for need in judgement.needs if need.kind == "files" and need not in refused]
        if not paths or self._settings.approve not in ("safe", "auto") or self.problem:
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

    def _for_git(self, roots: Collection[str]) -> list[str]:
        return [path for root in roots for path in self._around(root) if not places.within_any(path, roots)]

    def _tools(self) -> ToolSettings:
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
        if judgement.verdict is Verdict.READ_ONLY and self.sandbox and self._names_private_files(cmd):
            # The guard has not seen those files, and one may be a link to a secret.
            spec = self.with_guards(SandboxSpec())
            spec = replace(spec, read_only=(*spec.read_only, self._workspace))
            return self.sandbox.wall(spec, cmd, tools=self._tools())
        if judgement.verdict is Verdict.READ_ONLY and self.read_only:
            return self.read_only
        if spec is None:
            return Recorded(watch) if watch else None
        assert self.sandbox
        roots = (self._workspace, *spec.folders)
        spec = replace(spec, for_git=tuple(self._for_git(roots)))
        if not spec.guarded:
            return self.sandbox.wall(spec, cmd, watch, permit, self._tools())
        markers = [marker for root in self._trees(spec) for marker in self.listing(root).look().repositories]
        markers += [each for each in (*roots, *spec.for_git) if places.is_git_folder(each)]
        steering = Steering(markers, self._writable(spec))
        steers_git = tuple(sorted(path for path in steering.places if not allows_change(spec, path)))
        programs = [client.split()[0] for client in judgement.clients]
        spec = logins.for_hosts(replace(self.with_guards(spec), steers_git=steers_git), programs, hosts or [])
        wall = self.sandbox.wall(spec, cmd, watch, permit, self._tools())
        self._steering[wall.number] = markers, steering
        return wall

    def _writable(self, spec: SandboxSpec) -> list[str]:
        return [self._workspace, *spec.folders, *spec.for_git, *spec.paths]

    def _trees(self, spec: SandboxSpec) -> list[str]:
        """The outermost work trees and folders that it may change."""
        trees = {
            self._workspace,
            *spec.folders,
            *(each for each in spec.for_git if os.path.lexists(f"{each}/.git")),
        }
        return sorted(
            each for each in trees if each == self._workspace or not places.within_any(each, trees - {each})
        )

    def _names_private_files(self, cmd: str) -> bool:
        assert self.sandbox
        caches = self.sandbox.caches.named_in(text := self._text(cmd))
        return bool(self.sandbox.tmp.named_in(text)) or not all(
            places.within(self._workspace, each) for each in caches
        )

    def with_guards(self, spec: SandboxSpec) -> SandboxSpec:
        roots, listings = (
            (self._workspace, *spec.folders),
            {each: self.listing(each).look() for each in self._trees(spec)},
        )
        databases = [path for found in listings.values() for path in found.databases]
        read_only = [os.path.realpath(sys.prefix), *guards.home_settings(roots), *self._in_use(databases)]
        hidden, listed = [*secret_files.of_the_user()], []
        may_read = any(places.within(path, self._workspace) for path in spec.secrets)
        for tree, found in listings.items():
            secrets = secret_files.of_the_workspace(
                found.secrets, found.repositories, lambda text: self._masker.mask(text) != text
            )
            hidden += [
                path
                for path in secrets
                if not (self._is_own_work(path) or (may_read and places.within(path, self._workspace)))
            ]
            # In a folder that is too large to list, secret files are known by name as they are opened.
            listed += [tree] if found.is_whole or (may_read and tree == self._workspace) else []
        allowed = (*spec.secrets, *(path for path in spec.paths if not os.path.isdir(path)))
        return replace(
            spec,
            read_only=tuple(
                path
                for path in read_only
                if not (allows_change(spec, path) or path in roots or places.within(self._workspace, path))
            ),
            hidden=tuple(
                path
                for path in hidden
                if not any(places.within(each, path) for each in (self._workspace, *allowed))
            ),
            secret_patterns=tuple(
                secret_files.patterns([*listed, str(self._bash.scratch.resolve()), *allowed])
            ),
        )

    def without_secrets(self, variables: dict[str, Variable]) -> dict[str, Variable]:
        return {name: each for name, each in variables.items() if self._masker.mask(each.value) == each.value}

    def note_work(self, changes: list[Change]) -> None:
        """What a confined command has written is no secret from the next."""
        written = (each.path for each in changes if each.kind == "created" or each.is_rewritten)
        self._written |= dict.fromkeys(written, time.time_ns())

    def _is_own_work(self, path: str) -> bool:
        return path in self._written and os.lstat(path).st_ctime_ns <= self._written[path]

    def _in_use(self, databases: list[str]) -> list[str]:
        """Undo cannot put back a file that another program is writing."""
        files = {file for path in databases for file in database_files(path)}
        writers = {path: holder.pid for path, holder in holders(files).items() if holder.writes}
        return [
            path for path, pid in writers.items() if not (self.sandbox and self.sandbox.holder.holds(pid))
        ]

    @contextlib.contextmanager
    def outside(self, cmd: str, *, for_good: bool = False) -> Iterator[None]:
        """For a command that does not see the private /tmp."""
        with (
            self.sandbox.tmp.lent(self._text(cmd), for_good=for_good)
            if self.sandbox
            else contextlib.nullcontext()
        ):
            yield

    def _text(self, cmd: str) -> str:
        """All the text in which the command may name a file."""
        state = self._bash.state
        return " ".join(
            [cmd, state.cwd, *(each.value for name, each in state.variables.items() if name in cmd)]
        )

    def unapproved(self, wall: Confined, changes: list[Change]) -> list[Need]:
        """What the command has put in place that no mount could stop: new programs for git, and new files."""
        spec, found = wall.spec, strays(wall.spec, self._workspace, wall.opened, changes)
        if wall.number in self._steering:
            markers, before = self._steering[wall.number]
            programs = repositories.new_programs(before, markers, changes, self._writable(spec))
            found += [path for path in programs if not {path, os.path.dirname(path)} & {*spec.paths}]
            roots, guarded = (self._workspace, *spec.folders), spec.read_only
            found += [
                path
                for path in (each.path for each in changes)
                if guards.is_home_setting(path, roots)
                or (places.within_any(path, guarded) and not places.within_any(path, spec.folders))
                if not allows_change(spec, path)
            ]
        return [Need("files", path) for path in dict.fromkeys(found)]

    def could_give(self, wall: Confined, needs: Iterable[Need]) -> bool:
        """Whether a yes could lift a refusal. Under `--sandbox` it lifts only the guards."""
        if not self._settings.sandbox:
            return True
        roots = (self._workspace, *wall.spec.folders)
        return wall.spec.guarded and any(
            need.kind == "secrets" or (need.kind == "files" and places.within_any(need.subject, roots))
            for need in needs
        )
