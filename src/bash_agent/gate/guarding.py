"""What is kept from a confined command inside the folders that it has, before it runs and after."""

import functools
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace

from bash_agent.changes import places
from bash_agent.changes.sqlite.files import database_files
from bash_agent.core import Change, Need, SandboxSpec
from bash_agent.gate.interface import GateContext
from bash_agent.sandbox import guards, repositories, secret_files
from bash_agent.sandbox.listing import Found, Listing
from bash_agent.sandbox.repositories import Steering
from bash_agent.sandbox.sandbox import Confined
from bash_agent.sandbox.spec import allows_change, strays
from bash_agent.shell.state import Variable
from bash_agent.undo.processes import holders

_FOLDERS_FOR_A_DRAFT = 300
"""So that it starts as soon in any workspace. Further secrets are known by name as they are opened."""


class Guarding:
    def __init__(self, context: GateContext, is_confined: Callable[[int], bool]) -> None:
        """`is_confined` takes a process's number."""
        self._bash, self._workspace, self._masker = context.bash, context.workspace, context.masker
        self._is_confined = is_confined
        self.listing = functools.cache(Listing)
        self._written: dict[str, int] = {}

    def with_guards(self, spec: SandboxSpec) -> SandboxSpec:
        return self._with_guards(spec, self._look(spec))

    def for_a_run(self, spec: SandboxSpec) -> tuple[SandboxSpec, Steering]:
        """Also gives its repositories as they are now, for `unapproved` to compare."""
        listings = self._look(spec)
        markers = [marker for found in listings.values() for marker in found.repositories]
        markers += filter(places.is_git_folder, (self._workspace, *spec.folders, *spec.for_git))
        steering = Steering(markers, [self._workspace, *spec.folders, *spec.for_git, *spec.paths])
        steers_git = tuple(sorted(path for path in steering.places if not allows_change(spec, path)))
        return replace(self._with_guards(spec, listings), steers_git=steers_git), steering

    def _look(self, spec: SandboxSpec) -> dict[str, Found]:
        """Into the workspace, and the outermost other folders and work trees that it may change."""
        others = {*spec.folders, *(each for each in spec.for_git if os.path.lexists(f"{each}/.git"))}
        outermost = places.outermost({self._workspace, *others}) - {self._workspace}
        most = _FOLDERS_FOR_A_DRAFT if spec.is_drafted else None
        return {each: self.listing(each).look(most) for each in (self._workspace, *outermost)}

    def _with_guards(self, spec: SandboxSpec, listings: dict[str, Found]) -> SandboxSpec:
        workspace, roots = self._workspace, (self._workspace, *spec.folders)
        databases = [path for found in listings.values() for path in found.databases]
        read_only = [os.path.realpath(sys.prefix)]
        read_only += [] if spec.is_drafted else [*guards.home_settings(roots), *self._in_use(databases)]
        hidden, listed = [*secret_files.of_the_user()], []
        may_read = any(places.within(path, workspace) for path in spec.secrets)
        for tree, found in listings.items():
            secrets = secret_files.of_the_workspace(found.secrets, found.repositories, self._holds_secret)
            hidden += [
                path
                for path in secrets
                if not (self._is_own_work(path) or (may_read and places.within(path, workspace)))
            ]
            # In a folder that is too large to list, secret files are known by name as they are opened.
            listed += [tree] if found.is_whole or (may_read and tree == workspace) else []
        allowed = (*spec.secrets, *(path for path in spec.paths if not os.path.isdir(path)))
        return replace(
            spec,
            read_only=tuple(
                path
                for path in read_only
                if not (allows_change(spec, path) or path in roots or places.within(workspace, path))
            ),
            hidden=tuple(
                path
                for path in hidden
                if not any(places.within(each, path) for each in (workspace, *allowed))
            ),
            secret_patterns=tuple(
                secret_files.patterns([*listed, str(self._bash.scratch.resolve()), *allowed])
            ),
        )

    def _holds_secret(self, text: str) -> bool:
        return self._masker.mask(text) != text

    def is_no_secret(self, spec: SandboxSpec, path: str) -> bool:
        """Whether a listing would have left the file for the command to read."""
        if path in spec.hidden or not places.within_any(path, (self._workspace, *spec.folders)):
            return False
        markers = [f"{top}/.git"] if (top := repositories.top_of(path)) else []
        return not any(secret_files.of_the_workspace([path], markers, self._holds_secret))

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
        return [path for path, pid in writers.items() if not self._is_confined(pid)]

    def unapproved(self, wall: Confined, changes: list[Change]) -> list[Need]:
        """What the command has put in place that no mount could stop: new programs for git, and new files."""
        spec, roots = wall.spec, (self._workspace, *wall.spec.folders)
        found = strays(spec, self._workspace, wall.opened, changes)
        if wall.steering:
            programs = repositories.new_programs(wall.steering, changes)
            found += [path for path in programs if not {path, os.path.dirname(path)} & {*spec.paths}]
            found += [
                path
                for path in (each.path for each in changes)
                if guards.is_home_setting(path, roots)
                or (places.within_any(path, spec.read_only) and not places.within_any(path, spec.folders))
                if not allows_change(spec, path)
            ]
        return [Need("files", path) for path in dict.fromkeys(found)]
