"""Colours for code. Separate from `markdown`, so that showing a command does not load that parser."""

from pygments.lexers import get_lexer_by_name
from pygments.lexers.special import TextLexer
from pygments.token import Token
from pygments.util import ClassNotFound
from rich.style import Style
from rich.syntax import ANSISyntaxTheme, Syntax
from rich.text import Text

# The terminal's own colours, and no red, which means a loss. Comments stay as readable as the rest.
_COLOURS = {
    Token.Keyword: "blue",
    Token.Name.Builtin: "cyan",
    Token.Name.Variable: "magenta",
    Token.String: "green",
}
_THEME = ANSISyntaxTheme({token: Style(color=colour) for token, colour in _COLOURS.items()})


def highlight(code: str, language: str) -> Text:
    """Given a name, rich would set the lexer to turn tabs into spaces, which breaks a Makefile."""
    try:
        lexer = get_lexer_by_name(language, stripnl=False)
    except ClassNotFound:
        lexer = TextLexer(stripnl=False)
    return Syntax("", lexer, theme=_THEME).highlight(code)
