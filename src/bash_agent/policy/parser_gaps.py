"""Places where shfmt and bash are known, or likely, to read the same text differently."""

import re

from bash_agent.policy.tree import Node

_CONTROL_CHARACTER = re.compile(rb"[\x01-\x08\x0b-\x1a\x1c-\x1f\x7f]")
_SPLIT_TOKEN = re.compile(rb"[^ \t]\\\n(?![ \t])|\\\\\n")
_CONTINUED_COMMENT = re.compile(rb"(?:^|[\s;&|()<>])#")
_SUBSTITUTION = re.compile(r"\$[(\[{]|`|[<>]\(")
_DELIMITER = re.compile(rb"""\\?([\w.-]+)|'([\w .-]+)'|"([\w .-]+)\"""")


def find_gap(source: bytes, nodes: list[Node]) -> str:
    """A description of the first such place, or "" if there is none."""
    if _CONTROL_CHARACTER.search(source):
        return "a control character, such as a carriage return"
    code = bytearray(source)
    for node in nodes:
        if gap := _gap_in_node(source, node):
            return gap
        inert = node if node.get("Type") == "SglQuoted" and not node.get("Dollar") else None
        if "Hdoc" in node and _text(source, node["Word"]).startswith((b"'", b'"', b"\\")):
            inert = node["Hdoc"]
        if inert:
            start, end = inert["Pos"]["Offset"], inert["End"]["Offset"]
            code[start:end] = b"q" * len(code[start:end])
    if b"\\\n" in code:
        if _SPLIT_TOKEN.search(code):
            return "a line continued in the middle of a word"
        if any(line.endswith(b"\\") and _CONTINUED_COMMENT.search(line) for line in code.split(b"\n")):
            return "a comment that ends in a backslash"
    return ""


def _text(source: bytes, node: Node) -> bytes:
    return source[node["Pos"]["Offset"] : node["End"]["Offset"]]


def _gap_in_node(source: bytes, node: Node) -> str:
    kind = node.get("Type")
    if node.get("Backquotes"):
        # Bash first looks for the closing backquote, whatever the quoting, and then strips backslashes.
        if re.search(rb'`|\\[$\\"\n]|<<', _text(source, node)[1:-1]):
            return "escapes or nesting inside backquotes"
    elif kind == "ExtGlob":
        if re.search(r"""[$`'"\\<>;&\n]""", node["Pattern"].get("Value", "")):
            return "an expansion inside an extended pattern"
    elif kind == "ParamExp":
        words = [node.get("Exp", {}).get("Word"), *node.get("Repl", {}).values()]
        parts = [part for word in words if isinstance(word, dict) for part in word.get("Parts", ())]
        for part in parts:
            text = part.get("Value", "")
            # Inside double quotes, single quotes here may be ordinary characters.
            is_unclear = part["Type"] == "SglQuoted" and re.search(r'["}$]|\\(?![nrt])', text)
            if is_unclear or _SUBSTITUTION.search(text):
                return "quoting inside ${...}"
    elif kind == "BinaryTest" and node["Op"] == "=~":
        if any(p["Type"] == "Lit" and _SUBSTITUTION.search(p["Value"]) for p in node["Y"].get("Parts", ())):
            return "a substitution inside a regular expression"
    elif node.get("Op") in ("<<", "<<-") and "Word" in node:
        return _gap_in_heredoc(source, node)
    return ""


def _gap_in_heredoc(source: bytes, redirect: Node) -> str:
    match = _DELIMITER.fullmatch(_text(source, redirect["Word"]))
    if not match:
        return "an unusual here-document delimiter"
    if "Hdoc" not in redirect:
        return ""
    delimiter = match[match.lastindex or 0]
    body = _text(source, redirect["Hdoc"])
    joined = body.replace(b"\\\n", b"") if match[0] == delimiter else body
    # Bash ends the text at the delimiter's line even inside a substitution, and after joining lines.
    tabs = rb"\t*" if redirect["Op"] == "<<-" else b""
    ending = re.compile(rb"^" + tabs + re.escape(delimiter) + rb"(?:$|.*\))", re.M)
    for text in (body, joined):
        found = ending.search(text)
        if not found or found.end() != len(text):
            return "a here-document whose end is unclear"
    return ""
