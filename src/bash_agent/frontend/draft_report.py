"""Showing, applying and discarding drafts on a screen, with the commands that lead on."""

import contextlib
import time
from collections.abc import Sequence
from dataclasses import dataclass

from bash_agent.core import Draft
from bash_agent.drafts.applying import Applied
from bash_agent.drafts.folder import DraftError
from bash_agent.drafts.store import Drafts
from bash_agent.errors import UsageError
from bash_agent.events import own_words
from bash_agent.transcript import archive
from bash_agent.ui.diffs import show_diff, show_stat
from bash_agent.ui.screen import Screen
from bash_agent.ui.text import clipped, flags_to_reach, one_line, short_path
from bash_agent.wording.drafts import applied_rows, draft_rows, say_applied, say_waiting
from bash_agent.wording.text import counted


@dataclass
class DraftReport:
    drafts: Drafts
    screen: Screen
    prefix: str
    """What the user types before `apply`: a slash, or the program's name."""
    target: str
    here: str
    """The folder whose drafts are meant, where none is named."""
    conversation: str = ""

    def _find(self, name: str | None) -> str | None:
        return self.drafts.find(name or "", self.conversation, self.here)

    def named(self, name: str | None) -> str:
        if not (found := self._find(name)):
            which = f"has the id {one_line(name[:40])}" if name else "waits here"
            raise DraftError(f"No draft {which}. {self._command('drafts')} lists them.")
        return found

    def _command(self, words: str, workspace: str = "") -> str:
        """An id is enough to find a draft, but a step's number is its workspace's own."""
        flags = flags_to_reach(workspace or self.here, self.target, self.here) if self.prefix != "/" else ""
        return f"{self.prefix}{words}{flags}"

    def diff_if_meant(self, word: str | None, *, is_stat: bool = False) -> bool:
        """False if what was typed after `diff` means a step, or no draft waits."""
        is_step = word == "turn" or (word or "").isdecimal()
        if draft := None if is_step else self._find(word):
            self.diff(draft, is_stat=is_stat)
        return bool(draft)

    def diff(self, draft: str, *, is_stat: bool = False) -> None:
        found = self.drafts.read(draft, with_diffs=True)
        self.screen.print(say_waiting(found), "bold")
        if is_stat:
            show_stat(self.screen, found.changes, found.changes, found.workspace, past=False)
            return
        self.screen.rows(draft_rows(found))
        show_diff(self.screen, [each for each in found.changes if each.diff], found.workspace)

    def apply(
        self, draft: str, only: Sequence[str] = (), *, force: bool = False, shown: Draft | None = None
    ) -> Applied:
        """What is `shown` already is not listed again, and nothing else is applied."""
        applied = self.drafts.apply(draft, only, force, shown.stamp if shown else "")
        screen, outcome, name = self.screen, applied.outcome, one_line(applied.draft.id)
        screen.print(f"{say_applied(applied)}.", "" if outcome.complete else "red")
        screen.rows(applied_rows(applied, with_changes=bool(only or not shown)))
        if not outcome.complete:
            screen.say(f"To apply only other files:\n{self._command(f'apply {name} --path PATH')}")
            if outcome.conflicts:
                screen.say(
                    f"To go ahead, and keep your versions too:\n{self._command(f'apply {name} --force')}"
                )
            return applied
        if outcome.steps:
            undo = self._command(f"undo {outcome.steps[0].number}", applied.draft.workspace)
            screen.say(f"To take it back:\n{undo}")
        if not (applied.is_all or shown):
            screen.say(f"The rest waits. To drop it:\n{self._command(f'discard {name}')}")
        return applied

    def discard(self, draft: str) -> None:
        self.drafts.discard(draft)
        self.screen.print(f"Discarded draft {one_line(draft)}.")

    def list_all(self) -> None:
        for draft in (waiting := self.drafts.waiting()):
            when = time.strftime("%b %d %H:%M", time.localtime(draft.time))
            line = one_line(f"{draft.id}  {when}  {title_of(draft)[:300]}")
            self.screen.print(clipped(line, self.screen.console.width), "bold")
            where = "here" if draft.workspace == self.here else f"in {short_path(draft.workspace)}"
            self.screen.say(one_line(f"{counted(len(draft.changes), 'change')} {where}"), indent=2)
        ways = f"{self._command('diff ID')} shows one, and apply or discard ends it."
        self.screen.say(ways if waiting else "No draft is waiting.")


def title_of(draft: Draft) -> str:
    """Its first request, which only the transcript has. Or else its commands."""
    with contextlib.suppress(UsageError, OSError):
        if request := archive.request_of(draft.conversation, draft.turns):
            return " ".join(own_words(request).split())
    return "; ".join(draft.commands)
