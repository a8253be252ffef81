"""Which wall a command runs behind, and what is kept from it there."""

import contextlib
import os
import re
import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from bash_agent.config.values import Config
from bash_agent.effects import places
from bash_agent.effects.bubblewrap import SandboxUnavailable
from bash_agent.effects.changes import Change
from bash_agent.effects.sandbox import guards, secret_files
from bash_agent.effects.sandbox.confined import Confined
from bash_agent.effects.sandbox.guards import Guards
from bash_agent.effects.sandbox.reach import Reach
from bash_agent.effects.undo import Plan
from bash_agent.effects.walls import read_only_wall
from bash_agent.policy.secrets import Masker
from bash_agent.policy.verdict import Judgement, Need, Verdict
from bash_agent.shell.bash import Bash
from bash_agent.shell.wall import Wall

if TYPE_CHECKING:
    from bash_agent.effects.sandbox.sandbox import Sandbox

_SSH_ADDRESS = r"ssh://|(^|\s)[\w.-]+@[\w.-]+:"
_DATABASE_ENDINGS = (b"-wal", b"-journal", b".db", b".sqlite", b".sqlite3")


class Confinement:
    def __init__(self, bash: Bash, settings: Config, workspace: Path, masker: Masker) -> None:
        self._bash, self._settings, self._workspace, self._masker = bash, settings, str(workspace), masker
        self.sandbox: Sandbox | None = None
        """Started when it is first needed."""
        if settings.sandbox and not bash.target.remote and self.problem:
            raise SandboxUnavailable(self.problem)

    @cached_property
    def problem(self) -> str | None:
        """Why there is no sandbox, and the fix."""
        if self._bash.target.remote:
            return f"There is no sandbox on {self._bash.target.name}."
        from bash_agent.effects.sandbox.sandbox import Sandbox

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
        """As `Reach.paths`: a commit in a linked worktree writes to the main one's git folder."""
        folder = guards.linked_git_folder(self._workspace)
        return (f"{folder}/HEAD",) if folder else ()

    def once_approved(self, cmd: str, judgement: Judgement, *, by_rule: bool, tries: int) -> Reach | None:
        """The least that will do, where the mode confines at all."""
        if self._settings.sandbox:
            return Reach(paths=self.linked_repository(), guarded=False)
        is_offered = self._settings.approve == "auto" and judgement.verdict is not Verdict.READ_ONLY
        if not is_offered or by_rule or tries > 1 or self.problem:
            return None
        return None if self._uses_ssh(cmd, judgement) else Reach.least(judgement.needs, self._bash.cwd)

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

    def wall(self, cmd: str, judgement: Judgement, reach: Reach | None, plan: Plan | None) -> Wall | None:
        """`plan` says what is in the workspace, and lists as `unsaved` what is to be kept from harm."""
        if (
            judgement.verdict is Verdict.READ_ONLY
            and self.sandbox
            and self.sandbox.tmp.named_in(self._text(cmd))
        ):
            # The guard has not seen those files, and one may be a link to a secret.
            guarded = self._guards(Reach(), None)
            guarded.read_only.append(self._workspace)
            return self.sandbox.wall(Reach(), guarded, cmd)
        if judgement.verdict is Verdict.READ_ONLY and self.read_only:
            return self.read_only
        if reach is None:
            return None
        assert self.sandbox
        return self.sandbox.wall(reach, self._guards(reach, plan) if reach.guarded else None, cmd)

    def _guards(self, reach: Reach, plan: Plan | None) -> Guards:
        assert self.sandbox
        workspace, log = self._workspace, self.sandbox.log
        listings = (
            {folder: each.names for folder, each in plan.survey.listings.items()}
            if plan and plan.survey
            else {}
        )
        listings.setdefault(workspace, b"/".join(os.listdir(os.fsencode(workspace))))
        repositories = [
            f"{folder}/.git" for folder, names in listings.items() if b"/.git/" in b"/%s/" % names
        ]
        repositories += map(os.path.dirname, self.linked_repository())
        read_only = [
            *(path for repository in repositories for path in guards.git_settings(repository)),
            os.path.realpath(sys.prefix),
            *guards.home_settings(workspace),
            *(plan.unsaved if plan else ()),
            *self._databases_in_use(listings),
        ]
        hidden = [*secret_files.of_the_user()]
        if not any(places.within(path, workspace) for path in reach.secrets):
            found = secret_files.of_the_workspace(listings, lambda text: self._masker.mask(text) != text)
            hidden += [path for path in found if not log.is_own_work(path)]
        return Guards(
            [path for path in read_only if not (reach.allows(path) or places.within(workspace, path))],
            [
                path
                for path in hidden
                if not any(places.within(each, path) for each in (workspace, *reach.secrets, *reach.paths))
            ],
            secret_files.patterns(
                [workspace, str(self._bash.scratch.resolve()), *reach.secrets, *reach.paths]
            ),
        )

    def _databases_in_use(self, listings: dict[str, bytes]) -> list[str]:
        """Undo cannot put back a file that another program is writing."""
        from bash_agent.effects.undo.groups import database_files
        from bash_agent.effects.undo.processes import holders

        assert self.sandbox
        files = {
            file
            for folder, names in listings.items()
            if any(ending in names for ending in _DATABASE_ENDINGS)
            for name in names.split(b"/")
            if name.endswith(_DATABASE_ENDINGS)
            for file in database_files(os.path.join(folder, os.fsdecode(name)))
        }
        writers = {path: holder.pid for path, holder in holders(files).items() if holder.writes}
        return [path for path, pid in writers.items() if not self.sandbox.keeper.holds(pid)]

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
        """All in which the command may name a file."""
        state = self._bash.state
        return " ".join(
            [cmd, state.cwd, *(each.value for name, each in state.variables.items() if name in cmd)]
        )

    def planted(self, wall: Confined, changes: list[Change]) -> list[Need]:
        found = (
            guards.runs_later(changes, self._workspace, wall.guarded.read_only) if wall.reach.guarded else []
        )
        return [Need("files", path) for path in found if not wall.reach.allows(path)]

    def could_give(self, wall: Confined, needs: Iterable[Need]) -> bool:
        """Whether a yes could lift a refusal. Under `--sandbox` it lifts only the guards."""
        if not self._settings.sandbox:
            return True
        return wall.reach.guarded and any(
            need.kind == "secrets" or (need.kind == "files" and places.within(need.subject, self._workspace))
            for need in needs
        )
