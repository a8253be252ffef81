"""What the screen would show, as plain text for another program to show."""

import io
from collections.abc import Callable
from dataclasses import replace
from os.path import basename

from rich.console import Console

from bash_agent.events import Proposed
from bash_agent.gate.proposal import Effect
from bash_agent.ui.passing import Passing
from bash_agent.ui.screen import Screen
from bash_agent.ui.text import counted, one_line

_COLUMNS = 100
_MOST_LINES = 300


class Page(Screen):
    """No variable, such as FORCE_COLOR or COLUMNS, changes what it writes."""

    def __init__(self, workspace: str, mask: Callable[[str], str]) -> None:
        self._text = io.StringIO()
        super().__init__(self._text, workspace=workspace, mask=mask)
        self.console = self._answers = Console(
            file=self._text, force_terminal=False, width=_COLUMNS, soft_wrap=True, _environ={}
        )
        self.passing = Passing(self.console)

    def take(self) -> str:
        """All that was written since the last time."""
        text = self._text.getvalue()
        self._text.seek(0)
        self._text.truncate()
        return text.rstrip()

    def proposal(self, proposed: Proposed, effect: Effect | None) -> str:
        """With no diff. There is no key that shows more, so each file is named."""
        self(replace(proposed, sketch="") if effect and effect.diff else proposed)
        if effect is None:
            return self.take()
        heading = self.take()
        self.effect(effect := replace(effect, diff=""))
        glance = self.take()
        files = (each.path for each in effect.changes if not each.is_folded(self.workspace))
        if not all(one_line(basename(path)) in glance for path in files):
            self.print("In full:")
            self._proposal = None
            self.details(effect)
        return "\n".join(filter(None, [heading, glance, shortened(self.take())]))


def shortened(text: str) -> str:
    lines = text.split("\n")
    if len(lines) <= _MOST_LINES:
        return text
    return "\n".join([*lines[:_MOST_LINES], f"... and {counted(len(lines) - _MOST_LINES, 'more line')}"])
