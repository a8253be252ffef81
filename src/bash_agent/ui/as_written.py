"""Markdown for answers about a shell, where `_`, `*` and `\\` are more often part of a name than markup."""

import re
from itertools import pairwise

from markdown_it import MarkdownIt
from markdown_it.token import Token

GLUE = "\ufdd0"
"""A space at which a line must not be broken. Unicode sets this character aside for such inner uses."""
# With HTML on, a placeholder such as <file> would vanish, and with `reference` a line such as
# "[ERROR]: full". Without `text_join`, escapes stay apart.
_PARSER = (
    MarkdownIt("commonmark", {"html": False})
    .enable(["strikethrough", "table"])
    .disable(["reference", "text_join"])
)
_NAME_BEFORE = re.compile(r"[\w/.*=\\-]\Z", re.ASCII)
_NAME_AFTER = re.compile(r"[\w/*]|\.[\w*]|'\B", re.ASCII)


def parse(text: str) -> list[Token]:
    blocks = _PARSER.parse(text)
    for before, block in pairwise(blocks):
        if block.children:
            _keep_names(block.children)
        for token in block.children or ():
            if token.type == "code_inline" and before.type == "paragraph_open":
                token.content = token.content.replace(" ", GLUE)
    return blocks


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
