"""An answer as Markdown, whole or while it streams."""

import os
import re
from collections import deque
from itertools import pairwise
from typing import Self

from markdown_it.token import Token
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, ListItem, Markdown, MarkdownContext, MarkdownElement, Paragraph
from rich.segment import Segment
from rich.text import Text

from bash_agent.ui.highlight import highlight
from bash_agent.ui.markdown_parser import parse
from bash_agent.ui.text import harmless

_GLUE = "\ufdd0"
"""A space at which a line must not be broken. Unicode sets this character aside for internal use."""


def _parse(text: str) -> list[Token]:
    blocks = parse(text)
    for before, block in pairwise(blocks):
        for token in block.children or ():
            if token.type == "code_inline" and before.type == "paragraph_open":
                token.content = token.content.replace(" ", _GLUE)
    return blocks


# Each stands for a line that rich must neither break nor crop, and is swapped for it at the end.
_CODE_LINE, _LONG_WORD = "\ufdd1", "\ufdd2"
_NO_MARKS = dict.fromkeys(map(ord, _GLUE + _CODE_LINE + _LONG_WORD), "\ufffd")
_ASCII = str.maketrans("•▌─━│", "*|--|")
_FENCE = re.compile(r"(?m)^ {0,3}(?:```|~~~).*$")
_WORD = re.compile(r"\s*(\S+)\s*")
_TAIL_CHARS = 3000


class _Copyable(MarkdownElement):
    unbroken: deque[Text] | None
    """The answer's lines that the marks stand for. None if every line must fit."""

    @classmethod
    def create(cls, markdown: Markdown, token: Token) -> Self:
        element = super().create(markdown, token)
        assert isinstance(element, cls) and isinstance(markdown, _Markdown)
        element.unbroken = markdown.unbroken
        return element


class _Code(_Copyable, CodeBlock):
    """With no padding or background, so that it can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = highlight(str(self.text).rstrip(), self.lexer_name)
        code.rstrip()
        code.overflow, code.no_wrap, code.justify = "fold", False, "default"
        if self.unbroken is None:
            yield code
            return
        for line in code.split(allow_blank=True):
            self.unbroken.append(line)
            yield Segment(f"{_CODE_LINE}\n")


class _Prose(_Copyable, Paragraph):
    """A path, a URL or inline code that no line can hold gets a line of its own."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        text, done = self.text, 0
        for word in _WORD.finditer(text.plain):
            if self.unbroken is not None and cell_len(word[1]) > options.max_width:
                if done < word.start():
                    yield text[done : word.start()]
                self.unbroken.append(text[word.start(1) : word.end(1)])
                yield Segment(f"{_LONG_WORD}\n")
                done = word.end()
        if done < len(text):
            yield text[done:]


class _Item(ListItem):
    """Keeps its number as written, even with no text: it may be a line number, or the whole answer."""

    number: int

    @classmethod
    def create(cls, markdown: Markdown, token: Token) -> Self:
        item = cls()
        item.number = int(token.info or 0)
        return item

    def on_leave(self, context: MarkdownContext) -> None:
        super().on_leave(context)
        if not any(self.elements):  # type: ignore[arg-type]  # rich annotates its iterator wrongly
            self.elements.append(Text())

    def render_number(
        self, console: Console, options: ConsoleOptions, number: int, last_number: int
    ) -> RenderResult:
        return super().render_number(console, options, self.number, max(self.number, last_number))


class _Markdown(Markdown):
    elements = Markdown.elements | {
        "fence": _Code,
        "code_block": _Code,
        "paragraph_open": _Prose,
        "list_item_open": _Item,
    }
    unbroken: deque[Text] | None = None


class AnswerText:
    """Lines that may be copied are left for the terminal to wrap, so print it without cropping.

    With `last_lines`, every line fits, and only the end is parsed and drawn, so that a redraw costs the same
    at any length.
    """

    def __init__(self, text: str, last_lines: int | None = None) -> None:
        self._text = _tail(text) if last_lines else text
        self._last_lines = last_lines

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        markdown = _Markdown("", hyperlinks=False)
        markdown.parsed = _parse(harmless(self._text.replace("\r\n", "\n")).translate(_NO_MARKS))
        markdown.unbroken = None if self._last_lines else deque()
        unbroken = markdown.unbroken
        lines = console.render_lines(
            markdown, options.update(height=None, no_wrap=False, overflow="fold"), pad=False
        )
        for line in lines[-(self._last_lines or 0) :]:
            while line and not line[-1].text.strip(" "):
                line.pop()
            if unbroken and line and line[-1].text in (_CODE_LINE, _LONG_WORD):
                # Code starts at the margin: with a list's indent, a here-document would not end.
                if line.pop().text == _CODE_LINE:
                    has_bullet = any(segment.text.strip(" ▌") for segment in line)
                    line = [*line, Segment.line()] if has_bullet else []
                line += unbroken.popleft().render(console)
            for at, (text, style, _) in enumerate(line, 1):
                # Again, because the parser turns entities such as &#x202e; into characters.
                text = harmless(text.rstrip(" ") if at == len(line) else text).replace(_GLUE, " ")
                yield Segment(text.translate(_ASCII) if options.ascii_only else text, style)
            yield Segment.line()


def _tail(text: str) -> str:
    if len(text) <= _TAIL_CHARS:
        return text
    cut = text.find("\n", -_TAIL_CHARS, -_TAIL_CHARS // 2) + 1 or len(text) - _TAIL_CHARS
    fences = _FENCE.findall(text, 0, cut)
    return (f"{fences[-1]}\n" if len(fences) % 2 else "") + text[cut:]


_NARROWEST = 40
_ROWS_BELOW = 4
"""The spinner and the input line, once they have wrapped."""
_MOST_BLANK_ROWS = 3


def _keeps_empty_rows() -> bool:
    """Other terminals grow into the empty rows below the cursor. tmux pushes the top off even then."""
    return "TMUX" in os.environ or os.environ.get("TERM", "").startswith(("tmux", "screen"))


class Draft:
    """The end of an answer that is still arriving.

    A window that narrows wraps its rows anew, and what that pushes off the top can never be erased. So only
    as much is shown as would stay on the screen.
    """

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
