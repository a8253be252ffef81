"""The far machine's undo store, drafts, grants and jobs, each with the interface of the local one."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

from bash_agent.config.values import Config
from bash_agent.core import Change, Draft, Grant
from bash_agent.drafts.applying import Applied
from bash_agent.errors import AgentError
from bash_agent.policy.grants import Grants
from bash_agent.remote.link import Link
from bash_agent.remote.protocol import JobFacts
from bash_agent.shell.jobs import Job, JobEnd
from bash_agent.undo.kept import KeptFile
from bash_agent.undo.reversal import Outcome
from bash_agent.undo.selection import Selection
from bash_agent.undo.store import NetDiff, Step

_LAST = Selection()
_MOST_ENDS, _MOST_CHARS = 50, 1000
_YEAR_3000 = 32_503_680_000


def _printable(time: float) -> float:
    return min(max(time, 0), _YEAR_3000)


class FarKept:
    def __init__(self, link: Link) -> None:
        self._link, self.recent = link, Path(link.facts.recent)

    def restore(self, id_ending: str, under: str = "/") -> Sequence[str]:
        return cast(Sequence[str], self._link.call("restore_kept", id_ending, under))

    def clear(self, under: str = "/") -> int:
        return cast(int, self._link.call("clear_kept", under))

    def list(self, under: str = "/") -> Sequence[KeptFile]:
        return cast(Sequence[KeptFile], self._link.call("list_kept", under))


class FarDrafts:
    def __init__(self, link: Link) -> None:
        self._link = link

    def waiting(self) -> list[Draft]:
        drafts = self._link.call("waiting_drafts")
        return [replace(each, time=_printable(each.time)) for each in drafts]

    def find(self, name: str, conversation: str, folder: str) -> str | None:
        return cast(str | None, self._link.call("find_draft", name, conversation, folder))

    def summary(self, draft: str) -> Draft:
        return cast(Draft, self._link.call("draft_summary", draft))

    def read(self, draft: str, with_diffs: bool = False) -> Draft:
        return cast(Draft, self._link.call("read_draft", draft, with_diffs))

    def apply(self, draft: str, only: Sequence[str] = (), force: bool = False, stamp: str = "") -> Applied:
        return cast(Applied, self._link.call("apply_draft", draft, [*only], force, stamp))

    def discard(self, draft: str) -> None:
        self._link.call("discard_draft", draft)


class FarStore:
    """Every path that it takes or gives is one of the far machine."""

    def __init__(self, link: Link, settings: Config) -> None:
        self._link, self.kept, self.workspace = link, FarKept(link), link.facts.workspace
        self.drafts = FarDrafts(link)
        self.max_days, self.is_temporary = settings.undo_days, settings.no_save

    def resolve(self, path: str, base: str) -> str:
        return cast(str, self._link.call("resolve", path, base))

    def undo(self, selection: Selection = _LAST, *, force: bool = False, dry_run: bool = False) -> Outcome:
        return cast(Outcome, self._link.call("undo", selection, force, dry_run))

    def redo(self, selection: Selection = _LAST, *, force: bool = False, dry_run: bool = False) -> Outcome:
        return cast(Outcome, self._link.call("redo", selection, force, dry_run))

    def steps(self) -> list[Step]:
        return [replace(step, time=_printable(step.time)) for step in self._link.call("steps")]

    def diff(self, selection: Selection) -> NetDiff:
        return cast(NetDiff, self._link.call("diff", selection))

    def net_changes(self, numbers: Sequence[int]) -> list[Change]:
        """Only the end of a turn asks, which is no reason to connect anew."""
        return cast(list[Change], self._link.call("net_changes", [*numbers], anew=False))

    def last_undo(self, conversations: Sequence[str]) -> int:
        return cast(int, self._link.call("last_undo", [*conversations]))

    def size(self) -> int:
        return cast(int, self._link.call("size"))

    def clear(self) -> int:
        return cast(int, self._link.call("clear"))


class FarGrants:
    """What is granted there stays there: a far machine must not word what may run on this one."""

    def __init__(self, link: Link, near: Grants) -> None:
        self._link, self._near = link, near

    def add(self, grant: Grant) -> None:
        self._near.add(grant)

    def keep(self, grant: Grant, *, for_project: bool = False) -> None:
        if own := self._own(grant):
            self._near.keep(own, for_project=for_project)
        else:
            self._link.call("keep_grant", grant, for_project)

    def revoke(self, grant: Grant) -> None:
        if own := self._own(grant):
            self._near.revoke(own)
        self._link.call("revoke_grant", grant)

    def _own(self, grant: Grant) -> Grant | None:
        return next((each for each in self._near.in_force() if each == grant), None)

    def list(self) -> Sequence[tuple[Grant, bool]]:
        far = [each for each in self._link.call("grants") if not self._own(each[0])]
        return [*self._near.list(), *far]


class FarJob(Job):
    """Without a `link` it only holds the place of its number."""

    def __init__(self, number: int, link: Link | None = None) -> None:
        self.number, self.link, self.parts = number, link, ()
        self.update(JobFacts(number, "", "", False, False, False, False, 0, ()))

    def update(self, facts: JobFacts) -> None:
        self.cmd, self.log_path, self.escaped = facts.cmd, Path(facts.log), facts.escaped
        self.is_kept, self.pid, self.was_running = facts.is_kept, facts.pid, facts.running
        self.is_confined = facts.is_confined
        self._ends = [
            end._replace(last_lines=end.last_lines[-_MOST_CHARS:]) for end in facts.ends[:_MOST_ENDS]
        ]

    @property
    def ends(self) -> list[JobEnd]:
        _ = self.running  # takes in what the far end has sent
        return self._ends

    @property
    def running(self) -> bool:
        # `is_up` reads what the far end has sent, which may change `was_running`, so that is read again.
        return bool(self.was_running and self.link and self.link.is_up and self.was_running)

    def processes(self) -> dict[int, int]:
        return {}

    def stop(self, *, wait: bool = True) -> None:
        if self.link and self.running:
            with contextlib.suppress(AgentError):  # a far end that loses its connection ends its jobs
                self.link.call("stop_job", self.number, wait, anew=False)
