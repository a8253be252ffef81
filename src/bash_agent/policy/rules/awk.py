"""awk only reads if its program has no output redirection, pipe or `system`."""

import re

from bash_agent.policy.allowlist import NETWORK
from bash_agent.policy.arguments import Arg
from bash_agent.policy.call import Call
from bash_agent.policy.rules.options import Options, Rule, script_text

_OPTIONS = Options(
    "F:v:",
    "field-separator= assign= posix traditional re-interval csv",
    {
        "-f --file -E --exec": "runs a program that the guard cannot see",
        "-i --include -l --load": "loads code, which can edit files in place",
        "-o -p -d --pretty-print --profile --dump-variables": "writes a file",
    },
    in_order=True,
)
_UNCLEAR = "has a program that the guard cannot follow"
_TOKEN = re.compile(
    r"""(?P<blank>[ \t]+|\\\n|\#[^\n]*)|(?P<string>"(?>[^"\\\n]|\\.)*+")"""
    r"|(?P<number>[0-9.]+(?:[eE][-+]?[0-9]+)?)|(?P<name>[A-Za-z_]\w*)|\|\||&&|\+\+|--|>=|[\n -~]",
    re.ASCII,
)
_REGEX = re.compile(r"(?>\\.|\[\^?+\]?+(?>\[:\w+:\]|\\.|[^\]\n\\])*+\]|[^/\n\\\[])*+/")
_BEFORE_REGEX = frozenset({"print", "printf", "return", "else", "do", "in", "exit"})
# After these, versions of awk disagree on whether a slash divides or starts a regular expression.
_BEFORE_EITHER = frozenset({"++", "--", "length", "getline", "case", "condition", "$", "regex"})
_REFUSED = {
    "system": "runs a command with system()",
    "|": "runs a command through a pipe",
    "@": "loads code or calls a function by name",
    "ARGV": "may choose other files to read",
    "SYMTAB": "may choose other files to read",
    '"': _UNCLEAR,
    "\\": _UNCLEAR,
}


def _tokens(program: str) -> list[str] | None:
    """Strings keep their quotes; a regular expression becomes the word `regex`."""
    tokens: list[str] = []
    opened_by: list[str] = []
    previous, is_value, position = "", False, 0
    while position < len(program):
        match = _TOKEN.match(program, position)
        if not match:
            return None
        token, position = match[0], match.end()
        if match.lastgroup == "blank":
            continue
        if token == "/" and previous in _BEFORE_EITHER:
            return None
        if token == "/" and not is_value:
            regex = _REGEX.match(program, position)
            if not regex or _ends_early_in_some_versions(regex[0], program[position:]):
                return None
            token, position = "regex", regex.end()
        tokens.append(token)
        if token == "(":
            opened_by.append(previous)
        closes_condition = token == ")" and opened_by and opened_by.pop() in ("if", "while", "for")
        is_value = token in (")", "]") or (bool(match.lastgroup) and token not in _BEFORE_REGEX)
        previous = "condition" if closes_condition else token
    return tokens


def _ends_early_in_some_versions(regex: str, rest: str) -> bool:
    """A slash inside brackets ends the expression in some versions, and what follows is then code."""
    return "/" in re.sub(r"\\.", "", regex[:-1]) and bool(re.search(r"system|getline|[|>@]", rest))


def _objection(tokens: list[str], files: list[Arg]) -> str:
    printing_at: int | None = None
    depth = 0
    for index, token in enumerate(tokens):
        if token in _REFUSED:
            return _REFUSED[token]
        depth += (token in ("(", "[")) - (token in (")", "]"))
        if token in ("print", "printf"):
            printing_at = depth
        elif token in (";", "}") or (
            token == "\n" and tokens[index - 1] not in (",", "&&", "||", "?", ":", "\n")
        ):
            printing_at = None if printing_at is None or depth <= printing_at else printing_at
        elif token in (">", ">=") and printing_at is not None and depth <= printing_at:
            target = tokens[index + 1 : index + 3]
            if (
                token == ">="
                or target[:1] not in (['"/dev/stderr"'], ['"/dev/stdout"'])
                or target[1:] not in ([";"], ["}"], ["\n"])
            ):
                return "writes a file with >"
        elif token == "getline" and "<" in (rest := _rest_of_statement(tokens, index)):
            source = [*rest[rest.index("<") + 1 :], ")", ")"]
            if not re.fullmatch(r'"[^\\]*"', source[0]) or source[1] not in (")", ">"):
                return "reads a file whose name is not known until it runs"
            files.append(Arg(source[0][1:-1]))
    return ""


def _rest_of_statement(tokens: list[str], start: int) -> list[str]:
    end = next((i for i in range(start, len(tokens)) if tokens[i] in (";", "{", "}")), len(tokens))
    return tokens[start:end]


def _awk(call: Call) -> None:
    parsed = _OPTIONS.check(call)
    files = parsed.operands[1:]
    if parsed.operands and not parsed.doubts:
        program = script_text(parsed.operands[0])
        if program is None:
            call.ask(f"the program of {call.name} cannot be checked before it runs")
        elif objection := _UNCLEAR if (tokens := _tokens(program)) is None else _objection(tokens, files):
            call.ask(f"{call.name} {objection}")
    if any(file.text.startswith("/inet") for file in files):
        call.ask(f"{call.name} opens a network connection", beyond=NETWORK)
    call.shows(files)


RULES: dict[str, Rule] = {"awk gawk mawk nawk": _awk}
