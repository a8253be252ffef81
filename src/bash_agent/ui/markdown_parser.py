"""Reading a model's Markdown, for the terminal and for the task page.

In answers about a shell, `_`, `*` and `\\` are more often part of a name than markup, so parsing keeps them.
"""

import re

from markdown_it import MarkdownIt
from markdown_it.common.utils import escapeHtml
from markdown_it.token import Token

from bash_agent.ui.text import harmless

LONGEST_MARKDOWN = 100_000
"""Longer text is shown plainly, as drawing it would take seconds."""
# With HTML on, a placeholder such as <file> would vanish, and with `reference` a line such as
# "[ERROR]: full". Without `text_join`, escapes stay apart.
_PARSER = (
    MarkdownIt("commonmark", {"html": False, "breaks": True})
    .enable(["strikethrough", "table"])
    .disable(["reference", "text_join"])
)
_NAME_BEFORE = re.compile(r"[\w/.*=\\-]\Z", re.ASCII)
_NAME_AFTER = re.compile(r"[\w/*]|\.[\w*]|'\B", re.ASCII)
_WEB_ADDRESS = re.compile(r"(?i)https?://|mailto:")


def parse(text: str) -> list[Token]:
    blocks = _PARSER.parse(text)
    for block in blocks:
        _keep_names(block.children or [])
    return blocks


def as_html(text: str) -> str:
    """With no markup of the text's own, nothing that loads, and no link but to the web or to mail."""
    text = harmless(text.replace("\r\n", "\n"))
    if len(text) >= LONGEST_MARKDOWN:
        return f"<pre>{escapeHtml(text)}</pre>"
    blocks = parse(text)
    for block in blocks:
        if style := block.attrs.pop("style", None):  # a table's alignment, which the page's policy would drop
            block.attrs["class"] = str(style).removeprefix("text-align:")
        for token in block.children or ():
            if token.type == "image":
                token.type, token.content = "text", f"![{token.content}]({token.attrs['src']})"
            elif token.type == "link_open":
                address = str(token.attrs["href"])
                opening = {"href": address, "target": "_blank", "rel": "noopener noreferrer"}
                token.attrs = {"title": address, **(opening if _WEB_ADDRESS.match(address) else {})}
    html: str = _PARSER.renderer.render(blocks, _PARSER.options, {})
    return html


def _keep_names(tokens: list[Token]) -> None:
    opened: list[int] = []
    for at, token in enumerate(tokens):
        if token.type == "text_special":
            is_part_of_command = token.info == "escape" and token.content not in "_`[]"
            token.type, token.content = "text", token.markup if is_part_of_command else token.content
        elif token.type in ("em_open", "strong_open"):
            opened.append(at)
        elif token.type in ("em_close", "strong_close") and _is_name(tokens, start := opened.pop(), at):
            for each in (tokens[start], token):
                each.type, each.tag, each.nesting, each.content = "text", "", 0, each.markup


def _is_name(tokens: list[Token], start: int, end: int) -> bool:
    """Whether two emphasis marks belong to a name, as in `__init__`, `src/*/test/*.py` or `2*3*4`."""
    if tokens[start].markup[0] == "_":
        return not any(" " in each.content for each in tokens[start:end])
    before, after = (tokens[at].content if 0 <= at < len(tokens) else "" for at in (start - 1, end + 1))
    return bool(_NAME_BEFORE.search(before[-1:]) or _NAME_AFTER.match(after))
