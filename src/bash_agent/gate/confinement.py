"""Which wall a command runs behind, and what is kept from it there."""

import contextlib
import os
import re
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from bash_agent.changes import places
from bash_agent.core import Change, Judgement, Need, SandboxSpec, Verdict
from bash_agent.gate.interface import GateContext
from bash_agent.sandbox import guards, secret_files
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.sandbox.listing import Listing
from bash_agent.sandbox.read_only import read_only_wall
from bash_agent.sandbox.recording.support import Recorded
from bash_agent.sandbox.sandbox import Confined, Sandbox
from bash_agent.sandbox.spec import allows_change, least_spec
from bash_agent.shell.interfaces import Wall
from bash_agent.shell.state import Variable
from bash_agent.undo.groups import database_files
from bash_agent.undo.processes import holders

_SSH_ADDRESS = r"ssh://|(^|\s)[\w.-]+@[\w.-]+:"


class Confinement:
    def __init__(self, context: GateContext) -> None:
        self._bash, self._settings = context.bash, context.settings
        self._workspace, self._masker = context.workspace, context.masker
        self.sandbox: Sandbox | None = None
        """Started when it is first needed."""
        self.listing = Listing(self._workspace)
        self._written: dict[str, int] = {}
        if self._settings.sandbox and not self._bash.target.remote and self.problem:
            raise SandboxUnavailable(self.problem)

    @cached_property
    def problem(self) -> str | None:
        """Why there is no sandbox, and the fix."""
        if self._bash.target.remote:
            return f"There is no sandbox on {self._bash.target.name}."
        try:
            self.sandbox = Sandbox(Path(self._workspace), self._bash.scratch, self._bash.environment)
        except SandboxUnavailable as error:
            return str(error)
        return None

    def close(self) -> None:
        if self.sandbox:
            self.sandbox.close()

    @cached_property
    def read_only(self) -> Wall | None:
        return None if self._bash.target.remote else read_only_wall(self._bash.scratch / "tmp")

    def linked_repository(self) -> tuple[str, ...]:
        """As `SandboxSpec.paths`: a commit in a linked worktree writes to the main one's git folder."""
        folder = guards.linked_git_folder(self._workspace)
        return (f"{folder}/HEAD",) if folder else ()

    def once_approved(
        self, cmd: str, judgement: Judgement, *, by_rule: bool, tries: int
    ) -> SandboxSpec | None:
        """The narrowest spec for an approved command. None if it runs outside the sandbox."""
        if self._settings.sandbox:
            return SandboxSpec(paths=self.linked_repository(), guarded=False)
        is_offered = self._settings.approve == "auto" and judgement.verdict is not Verdict.READ_ONLY
        if not is_offered or by_rule or tries > 1 or self.problem:
            return None
        return None if self._uses_ssh(cmd, judgement) else least_spec(judgement.needs, self._bash.cwd)

    def _uses_ssh(self, cmd: str, judgement: Judgement) -> bool:
        if not any(need.kind == "network" and need.subject.startswith("git ") for need in judgement.needs):
            return False
        folders = [self._bash.cwd, *places.ancestors(self._bash.cwd)]
        repositories = [
            *map(os.path.dirname, self.linked_repository()),
            *(f"{each}/.git" for each in folders),
        ]
        config = next(filter(None, (guards.text_of(f"{each}/config") for each in repositories)), "")
        return bool(re.search(_SSH_ADDRESS, cmd if "://" in cmd else f"{cmd} {config}"))

    def wall(self, cmd: str, judgement: Judgement, spec: SandboxSpec | None, watch: str = "") -> Wall | None:
        """`watch` is the folder for the undo monitor, if the command is recorded."""
        if (
            judgement.verdict is Verdict.READ_ONLY
            and self.sandbox
            and self.sandbox.tmp.named_in(self._text(cmd))
        ):
            # The guard has not seen those files, and one may be a link to a secret.
            spec = self.with_guards(SandboxSpec())
            return self.sandbox.wall(replace(spec, read_only=(*spec.read_only, self._workspace)), cmd)
        if judgement.verdict is Verdict.READ_ONLY and self.read_only:
            return self.read_only
        if spec is None:
            return Recorded(watch) if watch else None
        assert self.sandbox
        return self.sandbox.wall(self.with_guards(spec) if spec.guarded else spec, cmd, watch)

    def with_guards(self, spec: SandboxSpec) -> SandboxSpec:
        workspace, found = self._workspace, self.listing.look()
        repositories = [*found.repositories, *map(os.path.dirname, self.linked_repository())]
        read_only = [
            *(path for repository in repositories for path in guards.git_settings(repository)),
            os.path.realpath(sys.prefix),
            *guards.home_settings(workspace),
            *self._in_use(found.databases),
        ]
        hidden = [*secret_files.of_the_user()]
        if not (may_read := any(places.within(path, workspace) for path in spec.secrets)):
            secrets = secret_files.of_the_workspace(
                found.secrets, found.repositories, lambda text: self._masker.mask(text) != text
            )
            hidden += [path for path in secrets if not self._is_own_work(path)]
        # In a workspace that is too large to list, secret files are known by name as they are opened.
        listed = [workspace] if found.is_whole or may_read else []
        allowed = (*spec.secrets, *spec.paths)
        return replace(
            spec,
            read_only=tuple(
                path
                for path in read_only
                if not (allows_change(spec, path) or places.within(workspace, path))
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

    def unapproved_settings(self, wall: Confined, changes: list[Change]) -> list[Need]:
        """The hooks and settings that the command has put in place without approval."""
        found = guards.runs_later(changes, self._workspace, wall.spec.read_only) if wall.spec.guarded else []
        return [Need("files", path) for path in found if not allows_change(wall.spec, path)]

    def could_give(self, wall: Confined, needs: Iterable[Need]) -> bool:
        """Whether a yes could lift a refusal. Under `--sandbox` it lifts only the guards."""
        if not self._settings.sandbox:
            return True
        return wall.spec.guarded and any(
            need.kind == "secrets" or (need.kind == "files" and places.within(need.subject, self._workspace))
            for need in needs
        )
