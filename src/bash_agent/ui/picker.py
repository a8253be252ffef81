"""Choosing one of many by typing a few of its words."""

from collections.abc import Iterable, Iterator
from itertools import islice, tee
from typing import NamedTuple

from prompt_toolkit.application import get_app
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings, KeyPressEvent
from rich.cells import set_cell_size

from bash_agent.cancel import Cancel
from bash_agent.ui.editor import prompt_once
from bash_agent.ui.text import one_line

_ROWS = 10


class Choice(NamedTuple):
    key: str
    label: str
    words: str
    """What is searched besides the label."""


class _Picker:
    def __init__(self, title: str, choices: Iterable[Choice]) -> None:
        self._title, self._choices = title, iter(choices)
        self._typed, self._at = "", 0

    def _matches(self, typed: str) -> Iterator[Choice]:
        """No more choices are read than are shown, since each may be a file."""
        if typed != self._typed:
            self._typed, self._at = typed, 0
        self._choices, choices = tee(self._choices)
        words = typed.casefold().split()
        return (each for each in choices if _holds(f"{each.label} {each.words}".casefold(), words))

    def move(self, typed: str, by: int) -> None:
        matches = self._matches(typed)
        self._at = max(len([*islice(matches, max(self._at + by, 0) + 1)]) - 1, 0)

    def chosen(self, typed: str) -> Choice | None:
        matches = self._matches(typed)
        return next(islice(matches, self._at, None), None)

    def lines(self, typed: str, width: int, height: int) -> StyleAndTextTuples:
        matches, rows = self._matches(typed), max(min(_ROWS, height - 3), 1)
        first = max(self._at - rows + 1, 0)
        listed: StyleAndTextTuples = []
        for at, each in enumerate(islice(matches, first, first + rows), first):
            mark, style = ("> ", "reverse") if at == self._at else ("  ", "")
            listed.append((style, set_cell_size(mark + one_line(each.label), width - 1) + "\n"))
        listed = listed or [("", "  Nothing holds those words.\n")]
        return [("fg:ansibrightblack", f"{self._title}\n"), *listed, ("bold", "Search: ")]


def _holds(text: str, words: list[str]) -> bool:
    return all(word in text for word in words)


def pick(title: str, choices: Iterable[Choice], cancel: Cancel, typed: str = "") -> str | None:
    """The key of the user's choice. None after Esc or Ctrl-C."""
    picker, keys = _Picker(f"{title}. Up, Down and Enter choose; Esc leaves", choices), KeyBindings()
    steps = {"up": -1, "c-p": -1, "down": 1, "c-n": 1, "pageup": -_ROWS, "pagedown": _ROWS}
    for key, by in steps.items():
        keys.add(key)(lambda event, by=by: picker.move(event.current_buffer.text, by))
    keys.add("escape", eager=True)(lambda event: event.app.exit(exception=KeyboardInterrupt))

    @keys.add("enter")
    def _(event: KeyPressEvent) -> None:
        if choice := picker.chosen(event.current_buffer.text):
            event.app.exit(result=choice.key)

    def message() -> StyleAndTextTuples:
        size = (app := get_app()).output.get_size()
        return picker.lines(app.current_buffer.text, size.columns, size.rows)

    return prompt_once(keys, cancel, typed, message=message, erase_when_done=True) or None
