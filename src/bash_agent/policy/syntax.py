"""Turns a command into shfmt's syntax tree, and says where that tree cannot be trusted."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from bash_agent.policy.allowlist import names
from bash_agent.programs import find_program

Node = dict[str, Any]
"""A node of the tree that shfmt prints as JSON."""

MAX_BYTES = 1_000_000
MAX_DEPTH = 100
_PARSE_SECONDS = 15
_ONE_THREAD = {"GOMAXPROCS": "1"}  # shfmt then starts sooner

# Also holds the builtins that shfmt parses as syntax, such as `declare`.
RESERVED_WORDS = names("""
    ! [[ ]] { } case coproc do done elif else esac fi for function if in select then time until while
    declare export let local nameref readonly typeset
""")
_NESTING_NODES = names("""
    Subshell Block CmdSubst ProcSubst IfClause ForClause WhileClause CaseClause ArithmExp ParenArithm
    ParenTest ParamExp
""")
_PLAIN_TEXT = re.compile(r"[A-Za-z0-9_./:,+=%* \n-]*")
_NESTING_TOKEN = re.compile(
    r"""\\.|<<<|<<-?[ \t]*['"\\]?(?P<delimiter>[A-Za-z_]\w*)['"]?|\$[({]|[(){}'"\n]|(?<!\S)\#"""
    r"|(?<![^\s;(])(?:if|fi|do|done|case|esac)(?![^\s;)])",
    re.S,
)
_CLOSERS = {"$(": ")", "(": ")", "${": "}", "{": "}", "if": "fi", "do": "done", "case": "esac", '"': '"'}


class InvalidBashError(Exception):
    """Bash itself rejects the text."""


class TooLargeError(Exception):
    """The text is over a limit on size or nesting."""


class UnreadableError(Exception):
    """The text may be valid bash, but there is no tree for it."""


PARSE_ERRORS = (InvalidBashError, TooLargeError, UnreadableError)


@dataclass(frozen=True)
class Script:
    statements: list[Node]
    gap: str = ""
    """A construct that bash may read differently from the tree, in plain words."""


def parse(text: str, *, positions: bool = False) -> Script:
    """The result may be shared, so it must not be changed. `positions` gives every node its offsets."""
    if len(text) > MAX_BYTES or len(text.encode(errors="replace")) > MAX_BYTES:
        raise TooLargeError("the command is over 1 MB")
    if "\0" in text:
        raise InvalidBashError("it holds a NUL character")
    if re.search("[\ud800-\udfff]", text):
        raise UnreadableError("it is not valid UTF-8")
    plain = None if positions else parse_plain(text)
    return plain or (_parse_short(text) if len(text) < 2000 else parse_with_shfmt(text))


def parse_plain(text: str) -> Script | None:
    """Lines made only of plain words need no parser process."""
    if not _PLAIN_TEXT.fullmatch(text):
        return None
    statements = []
    for words in filter(None, map(str.split, text.split("\n"))):
        if words[0] in RESERVED_WORDS or "=" in words[0]:
            return None
        arguments = [{"Parts": [{"Type": "Lit", "Value": word}]} for word in words]
        statements.append({"Cmd": {"Type": "CallExpr", "Args": arguments}})
    return Script(statements)


def parse_with_shfmt(text: str) -> Script:
    too_deep = TooLargeError(f"the command is nested more than {MAX_DEPTH} deep")
    # shfmt's output grows with the square of the depth, so obviously deep text is refused before it runs.
    if _plainly_too_deep(text):
        raise too_deep
    source = text.encode()
    result = _run([_find_shfmt(), "--language-dialect=bash", "--to-json"], source)
    if result.returncode:
        _check_with_bash(source)
        raise UnreadableError("it uses syntax that the guard's parser does not know")
    try:
        tree = json.loads(result.stdout)
    except RecursionError:
        raise UnreadableError("it chains too many commands") from None
    nodes = list(descend(tree))
    if any(depth > MAX_DEPTH for _, depth in nodes):
        raise too_deep
    return Script(tree.get("Stmts", []), _find_gap(source, [node for node, _ in nodes]))


_parse_short = lru_cache(maxsize=64)(parse_with_shfmt)


def descend(root: Node) -> Iterator[tuple[Node, int]]:
    """Every node under `root` with its nesting depth, without recursion."""
    stack = [(root, 0)]
    while stack:
        node, depth = stack.pop()
        if node.get("Type") in _NESTING_NODES and not node.get("Short"):
            depth += 1
        yield node, depth
        for value in node.values():
            if type(value) is list:
                stack.extend((child, depth) for child in value)
            elif type(value) is dict and "Col" not in value:
                stack.append((value, depth))


def _plainly_too_deep(text: str) -> bool:
    """A rough count of open brackets and keywords, which skips quotes, comments and here-documents."""
    closers: list[str] = []
    heredocs: list[str] = []
    position = quotes = 0
    while match := _NESTING_TOKEN.search(text, position):
        token, position = match[0], match.end()
        if closers and token == closers[-1]:
            if closers.pop() == '"':
                quotes -= 1
        elif closers[-1:] == ['"'] and token not in ("$(", "${"):
            continue
        elif token in _CLOSERS:
            closers.append(_CLOSERS[token])
            if token == '"':
                quotes += 1
            if len(closers) - quotes > MAX_DEPTH + 1:  # `$((` opens two brackets for one level.
                return True
        elif match["delimiter"]:
            heredocs.append(match["delimiter"])
        elif token in ("'", "#"):
            end = text.find("'" if token == "'" else "\n", position)
            position = len(text) if end < 0 else end + (token == "'")
        elif token == "\n" and heredocs:
            last_line = re.compile(rf"^\t*{heredocs[-1]}$", re.M).search(text, position)
            position = last_line.end() if last_line else len(text)
            heredocs.clear()
    return False


def _check_with_bash(source: bytes) -> None:
    result = _run([find_program("bash") or "/bin/bash", "--norc", "-O", "extglob", "-n"], source)
    complaints = [
        line for line in result.stderr.decode(errors="replace").splitlines() if "warning" not in line
    ]
    # Bash reports a bad `[[ ]]` and yet exits with 0.
    if result.returncode or complaints:
        raise InvalidBashError(complaints[0].partition(": ")[2] if complaints else "syntax error")


def _run(argv: list[str], source: bytes) -> subprocess.CompletedProcess[bytes]:
    try:
        return subprocess.run(
            argv,
            input=source,
            capture_output=True,
            timeout=_PARSE_SECONDS,
            env=_ONE_THREAD,
            cwd="/",
            start_new_session=True,
        )
    except subprocess.TimeoutExpired:
        raise UnreadableError("it takes too long to parse") from None
    except OSError as error:
        raise UnreadableError(f"{argv[0]} does not start ({error.strerror})") from error


@cache
def _find_shfmt() -> str:
    """Prefer the pinned copy: the tree differs between releases, and the scripts may be off PATH."""
    folders = [
        sysconfig.get_path("scripts"),
        os.path.dirname(sys.executable),
        sysconfig.get_path("scripts", sysconfig.get_preferred_scheme("user")),
    ]
    if found := shutil.which("shfmt", path=os.pathsep.join(filter(os.path.isabs, folders))) or find_program(
        "shfmt"
    ):
        return found
    raise UnreadableError("shfmt is missing (pip install shfmt-py)")


# Gaps: places where shfmt and bash are known, or likely, to read the same text differently.

_CONTROL_CHARACTER = re.compile(rb"[\x01-\x08\x0b-\x1a\x1c-\x1f\x7f]")
_SPLIT_TOKEN = re.compile(rb"[^ \t]\\\n(?![ \t])|\\\\\n")
_CONTINUED_COMMENT = re.compile(rb"(?:^|[\s;&|()<>])#")
_SUBSTITUTION = re.compile(r"\$[(\[{]|`|[<>]\(")
_DELIMITER = re.compile(rb"""\\?([\w.-]+)|'([\w .-]+)'|"([\w .-]+)\"""")


def _find_gap(source: bytes, nodes: list[Node]) -> str:
    """A description of the first such place, or "" if there is none."""
    if _CONTROL_CHARACTER.search(source):
        return "a control character, such as a carriage return"
    code = bytearray(source)
    for node in nodes:
        if gap := _gap_in_node(source, node):
            return gap
        inert = node if node.get("Type") == "SglQuoted" and not node.get("Dollar") else None
        if "Hdoc" in node and _source_of(source, node["Word"]).startswith((b"'", b'"', b"\\")):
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


def _source_of(source: bytes, node: Node) -> bytes:
    return source[node["Pos"]["Offset"] : node["End"]["Offset"]]


def _gap_in_node(source: bytes, node: Node) -> str:
    kind = node.get("Type")
    if node.get("Backquotes"):
        # Bash first looks for the closing backquote, whatever the quoting, and then strips backslashes.
        if re.search(rb'`|\\[$\\"\n]|<<', _source_of(source, node)[1:-1]):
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
    match = _DELIMITER.fullmatch(_source_of(source, redirect["Word"]))
    if not match:
        return "an unusual here-document delimiter"
    if "Hdoc" not in redirect:
        return ""
    delimiter = match[match.lastindex or 0]
    body = _source_of(source, redirect["Hdoc"])
    joined = body.replace(b"\\\n", b"") if match[0] == delimiter else body
    # Bash ends the text at the delimiter's line even inside a substitution, and after joining lines.
    tabs = rb"\t*" if redirect["Op"] == "<<-" else b""
    ending = re.compile(rb"^" + tabs + re.escape(delimiter) + rb"(?:$|.*\))", re.M)
    for text in (body, joined):
        found = ending.search(text)
        if not found or found.end() != len(text):
            return "a here-document whose end is unclear"
    return ""
