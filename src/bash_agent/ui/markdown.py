"""An answer as Markdown, whole or while it streams."""

import re

from markdown_it import MarkdownIt
from pygments.token import Token
from rich.console import Console, ConsoleOptions, RenderResult
from rich.markdown import CodeBlock, Markdown
from rich.segment import Segment
from rich.style import Style
from rich.syntax import ANSISyntaxTheme, Syntax
from rich.text import Text

from bash_agent.ui.text import harmless

# With HTML on, a placeholder such as <file> would vanish.
_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"])
_ASCII = str.maketrans("•▌─━│", "*|--|")
_FENCE = re.compile(r"(?m)^ {0,3}(?:```|~~~).*$")
_TAIL_CHARS = 3000
# The terminal's own colours, and no red, which means a loss. Comments stay as readable as the rest.
_COLOURS = {
    Token.Keyword: "blue",
    Token.Name.Builtin: "cyan",
    Token.Name.Variable: "magenta",
    Token.String: "green",
}
_THEME = ANSISyntaxTheme({token: Style(color=colour) for token, colour in _COLOURS.items()})


def highlight(code: str, language: str) -> Text:
    return Syntax("", language, theme=_THEME).highlight(code)


class _Code(CodeBlock):
    """With no padding or background, so that it can be copied."""

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = highlight(str(self.text).rstrip(), self.lexer_name)
        code.rstrip()
        code.overflow, code.no_wrap, code.justify = "fold", False, "default"
        yield code


class _Markdown(Markdown):
    elements = Markdown.elements | {"fence": _Code, "code_block": _Code}


class AnswerText:
    """With `last_lines`, only the end is parsed and drawn, so a redraw costs the same at any length."""

    def __init__(self, text: str, last_lines: int | None = None) -> None:
        self._text = _tail(text) if last_lines else text
        self._last_lines = last_lines

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        markdown = _Markdown("", hyperlinks=False)
        markdown.parsed = _PARSER.parse(harmless(self._text.replace("\r\n", "\n")))
        lines = console.render_lines(
            markdown, options.update(height=None, no_wrap=False, overflow="fold"), pad=False
        )
        for line in lines[-(self._last_lines or 0) :]:
            while line and not line[-1].text.strip(" "):
                line.pop()
            for at, (text, style, _) in enumerate(line, 1):
                # Again, because the parser turns entities such as &#x202e; into characters.
                text = harmless(text.rstrip(" ") if at == len(line) else text)
                yield Segment(text.translate(_ASCII) if options.ascii_only else text, style)
            yield Segment.line()


def _tail(text: str) -> str:
    if len(text) <= _TAIL_CHARS:
        return text
    cut = text.find("\n", -_TAIL_CHARS, -_TAIL_CHARS // 2) + 1 or len(text) - _TAIL_CHARS
    fences = _FENCE.findall(text, 0, cut)
    return (f"{fences[-1]}\n" if len(fences) % 2 else "") + text[cut:]
