"""The end of an answer that is still arriving.

A window that narrows wraps its rows anew, and what that pushes off the top can never be erased. So only
as much is shown as would stay on the screen.
"""

import os

from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment

from bash_agent.ui.markdown import AnswerText

_NARROWEST = 40
_ROWS_BELOW = 4
"""The spinner and the input line, once they have wrapped."""
_MOST_BLANK_ROWS = 3


def _keeps_empty_rows() -> bool:
    """Other terminals grow into the empty rows below the cursor. tmux pushes the top off even then."""
    return "TMUX" in os.environ or os.environ.get("TERM", "").startswith(("tmux", "screen"))


class Draft:
    def __init__(self, text: str, rows_above: int) -> None:
        """At least `rows_above` rows have been written above it."""
        self._text, self._rows_above = text, rows_above

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        answer = AnswerText(self._text, last_lines=max(console.height // 2, 1))
        rows = console.render_lines(answer, options.update(height=None), pad=False)
        # Less one, which the input line takes when it wraps.
        above = self._rows_above - 1 if _keeps_empty_rows() else console.height
        added = [max(Segment.get_line_length(row) - 1, 0) // _NARROWEST for row in rows]
        while len(rows) > 1 and (
            len(rows) + sum(added) > console.height - _ROWS_BELOW
            or sum(added) > above + _MOST_BLANK_ROWS
            or not rows[0]
        ):
            del rows[0], added[0]
        # Blank rows can go off the top in the draft's place.
        for row in [*[[]] * max(sum(added) - above, 0), *rows]:
            yield from row
            yield Segment.line()
