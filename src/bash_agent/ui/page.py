"""What the screen would show, as plain text for another program to show."""

import io
from dataclasses import replace
from os.path import basename

from rich.console import Console

from bash_agent.changes.diffs import without_diffs
from bash_agent.changes.summary import is_folded
from bash_agent.config.values import Config
from bash_agent.core import Effect, Proposal
from bash_agent.events import Proposed
from bash_agent.policy.secrets import Masker
from bash_agent.ui.call_view import CallView
from bash_agent.ui.screen import Screen
from bash_agent.ui.text import one_line
from bash_agent.wording.changes import change_rows
from bash_agent.wording.effects import held_rows
from bash_agent.wording.text import counted

_COLUMNS = 100
_MOST_LINES = 300


class Page(Screen):
    """No variable, such as FORCE_COLOR or COLUMNS, changes what it writes."""

    def __init__(self, settings: Config, masker: Masker) -> None:
        self._text = io.StringIO()
        super().__init__(
            Console(file=self._text, force_terminal=False, width=_COLUMNS, soft_wrap=True, _environ={})
        )
        self.view = CallView(
            self, settings.model_copy(update={"verbose": False}), masker, in_repl=True, has_keys=False
        )
        self.mask = masker.mask

    def take(self) -> str:
        """All that was written since the last time."""
        text = self._text.getvalue()
        self._text.seek(0)
        self._text.truncate()
        return text.rstrip()

    def waits(self, proposed: Proposed, held: Proposal) -> str:
        self.view(proposed)
        self.rows(held_rows(held))
        return self.take()

    def proposal(self, proposed: Proposed, effect: Effect | None) -> str:
        """With no diff. There is no key that shows more, so each file is named."""
        has_diffs = effect and any(each.diff for each in effect.changes)
        self.view(replace(proposed, sketch="") if has_diffs else proposed)
        if effect is None:
            return self.take()
        heading = self.take()
        self.view.effect(replace(effect, changes=without_diffs(effect.changes)))
        glance = self.take()
        files = (each.path for each in effect.changes if not is_folded(each, effect.workspace))
        if not all(one_line(basename(path)) in glance for path in files):
            self.print("In full:")
            self.rows(change_rows(effect.changes, effect.workspace, whole=True))
        return "\n".join(filter(None, [heading, glance, shortened(self.take())]))


def shortened(text: str) -> str:
    lines = text.split("\n")
    if len(lines) <= _MOST_LINES:
        return text
    return "\n".join([*lines[:_MOST_LINES], f"... and {counted(len(lines) - _MOST_LINES, 'more line')}"])
