"""Expands words as bash would, leaving markers for what only running the command could tell."""

import os
import re
from collections.abc import Callable
from dataclasses import replace

from bash_agent.policy.arguments import (
    NUMBER,
    PIPE,
    PLAIN,
    UNKNOWN,
    Arg,
    either,
    is_known,
    is_numeric,
    may_start_with_dash,
    shown,
)
from bash_agent.policy.findings import Findings
from bash_agent.policy.scope import Scope
from bash_agent.policy.syntax import Node
from bash_agent.policy.variables import NAME, assign

# Markers that are used only while a word is being expanded.
_SPLIT = "\ud810"
_QUOTED = "\ud811"  # Marks `""`, which stays a word although it is empty.
_MANY = "\ud812"

_SIMPLE_WORD = re.compile(r"[^\\*?\[{~]*")
_ANSI_ESCAPE = re.compile(r"\\(x[0-9a-fA-F]{1,2}|[0-7]{1,3}|.)", re.S)
_ANSI_LETTERS = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))
_ARITHMETIC_ASSIGNMENT = re.compile(r"\+\+|--|(?:[-+*/%&|^]|<<|>>)?=")


class Expander:
    def __init__(self, scope: Scope, findings: Findings, substitute: Callable[[list[Node]], str]) -> None:
        """`substitute` judges the statements of a substitution, and returns what they print."""
        self._scope = scope
        self._findings = findings
        self._substitute = substitute

    def words(self, words: list[Node]) -> list[Arg]:
        args = [arg for word in words for arg in self._word(word.get("Parts", []))]
        self._findings.mentions.update(arg.text for arg in args)
        return args

    def text(self, word: Node | None) -> str:
        """Expand without splitting or matching files, as in an assignment."""
        parts = word.get("Parts", []) if word else []
        pattern = "".join(p["Value"] if p["Type"] == "Lit" else _quote(self._value(p)) for p in parts)
        return _unquote(self._tilde(pattern))

    def arithmetic(self, node: Node | None) -> None:
        """Bash evaluates a variable's text as an expression, and runs any `$(...)` in a subscript there."""
        if not node:
            return
        self._scope.may_abort = True
        if node.get("Type", "Word") == "Word":
            self._number(self.text(node))
            return
        operator = node.get("Op", "")
        if operator != "=":
            self.arithmetic(node.get("X"))
        self.arithmetic(node.get("Y"))
        if _ARITHMETIC_ASSIGNMENT.fullmatch(operator):
            with self._scope.uncertain():
                name = self.text(node["X"]) if "Parts" in node["X"] else UNKNOWN
                assign(name, NUMBER, self._scope, self._findings)

    def _number(self, text: str) -> None:
        value = (self._scope.get(text) or "") if NAME.fullmatch(text) else text
        if not is_numeric(value) and not re.fullmatch(rf"0x[0-9a-fA-F]+|10#[0-9{NUMBER}]+", value):
            self._findings.ask("does arithmetic on text that bash could run as a command")

    def _word(self, parts: list[Node]) -> list[Arg]:
        if len(parts) == 1 and parts[0]["Type"] == "Lit" and _SIMPLE_WORD.fullmatch(parts[0]["Value"]):
            return [Arg(parts[0]["Value"])]
        self._findings.step()
        if _is_all_parameters(parts):
            return list(self._scope.parameters)
        pattern = "".join(map(self._pattern, parts))
        choices = _expand_braces(pattern) if "{" in pattern else [pattern]
        if choices is None or (choices != [pattern] and _braces_make_expansions(parts)):
            self._findings.ask("uses braces whose expansion the guard cannot follow")
            choices = [UNKNOWN + _MANY]
        args = []
        for choice in choices:
            for word in filter(None, self._tilde(choice).split(_SPLIT)):
                found = _expand_glob(word.replace(_QUOTED, "").replace(_MANY, ""), self._scope)
                self._findings.step(len(found) // 10 + 1)
                args += [replace(arg, many=True) for arg in found] if _MANY in word else found
        return args

    def _pattern(self, part: Node) -> str:
        kind = part["Type"]
        if kind == "Lit":
            return str(part["Value"])
        if kind == "ExtGlob":
            return UNKNOWN + _MANY
        value = self._value(part)
        if kind in ("SglQuoted", "DblQuoted", "ProcSubst"):
            is_list = any(map(_is_list, part.get("Parts", ())))
            return _QUOTED + _quote(value) + (_SPLIT + UNKNOWN + _MANY if is_list else "")
        if (
            self._scope.get("IFS") != " \t\n"
            or ("\\" in value and re.search(r"[*?\[]", value))
            or "(" in value
        ):
            value = UNKNOWN
        pattern = re.sub(r"[ \t\n]+", _SPLIT, re.sub(r"[\\{},~]", r"\\\g<0>", value))
        if UNKNOWN in value or PLAIN in value:
            return pattern + _SPLIT + UNKNOWN + _MANY
        return pattern + (_MANY if NUMBER in value else "")

    def _tilde(self, pattern: str) -> str:
        match = re.match(r"(\w+=)?~([\w.+-]*)(?=/|$)", pattern)
        if not match:
            return pattern
        if not match[2]:
            home = self._scope.get("HOME") or "/" + PLAIN
        elif match[2][0].isalpha() and not self._scope.facts.remote:
            home = os.path.expanduser("~" + match[2])
        else:
            home = self._scope.folder if match[2] == "+" else UNKNOWN
        return (match[1] or "") + _quote(home) + pattern[match.end() :]

    def _value(self, part: Node) -> str:
        match part["Type"]:
            case "Lit":  # Inside double quotes.
                return re.sub(r'\\([$`"\\])', r"\1", part["Value"])
            case "SglQuoted":
                return _decode_ansi(part.get("Value", "")) if part.get("Dollar") else part.get("Value", "")
            case "DblQuoted":
                return "".join(map(self._value, part.get("Parts", ())))
            case "ParamExp":
                return self._parameter(part)
            case "CmdSubst":
                if part.get("TempFile") or part.get("ReplyVar"):
                    self._findings.opaque("runs a substitution inside the current shell")
                return self._substitute(part.get("Stmts", []))
            case "ProcSubst":
                self._substitute(part.get("Stmts", []))
                return PIPE
            case "ArithmExp":
                self.arithmetic(part.get("X"))
                return NUMBER
            case "ExtGlob":
                return UNKNOWN
        self._findings.opaque(f"uses syntax that the guard does not know ({part['Type']})")
        return UNKNOWN

    def _parameter(self, node: Node) -> str:
        name = node.get("Param", {}).get("Value", "")
        value = self._scope.get(name)
        if not node.keys() & {"Index", "Excl", "Length", "Slice", "Repl", "Exp", "Width"}:
            self._scope.may_abort |= not name
            return value or ""
        if "Index" in node:
            if _literal(node["Index"]) not in ("@", "*"):
                self.arithmetic(node["Index"])
            value = UNKNOWN
        if node.get("Excl"):
            if "Names" not in node and _literal(node.get("Index", {})) not in ("@", "*"):
                self._findings.ask(f"${{!{name}}} takes a name from a variable, which can run a command")
            value = UNKNOWN
        for bound in node.get("Slice", {}).values():
            self.arithmetic(bound)
            value = UNKNOWN
        for word in node.get("Repl", {}).values():
            if isinstance(word, dict):
                self.text(word)
        if "Repl" in node:
            value = UNKNOWN
        if "Exp" in node:
            value = self._operator(name, value, node["Exp"])
        return NUMBER if node.get("Length") else value or ""

    def _operator(self, name: str, value: str | None, expansion: Node) -> str:
        operator, word = expansion["Op"], expansion.get("Word")
        with self._scope.uncertain():
            operand = self.text(word)
        if operator == "@":
            if operand not in ("Q", "U", "L", "u", "E", "A", "a"):
                self._findings.ask(f"${{{name}@{shown(operand)}}} can run commands held in the variable")
            return UNKNOWN
        if operator[0] in "%#":
            return _trim(value or "", operator, _literal(word or {}))
        if operator[-1] not in "-=+?":
            return UNKNOWN
        # How the operand is split depends on its quotes, which its expanded text no longer shows.
        if not _reads_the_same_in_quotes(word or {}, operand):
            operand = either(operand, "")
        present = bool(value) if operator[0] == ":" else value is not None
        if (value and not is_known(value)) or (value == "" and name in self._scope.assigned):
            result = either(value, operand)
        elif operator[-1] == "+":
            result = operand if present else ""
        else:
            result = (value or "") if present else UNKNOWN if operator[-1] == "?" else operand
        if operator[-1] == "=":
            assign(name, result, self._scope, self._findings)
        return result


def _literal(word: Node) -> str | None:
    parts = word.get("Parts", ())
    return parts[0]["Value"] if len(parts) == 1 and parts[0]["Type"] == "Lit" else None


def _reads_the_same_in_quotes(word: Node, text: str) -> bool:
    parts = word.get("Parts", ())
    escaped = any(part["Type"] == "SglQuoted" or "\\" in part.get("Value", "") for part in parts)
    return not escaped and not re.search(r"[\s*?\[]", text)


def _is_list(part: Node) -> bool:
    """Whether it gives several words even inside double quotes."""
    if part["Type"] != "ParamExp" or part.get("Length"):
        return part["Type"] == "DblQuoted" and any(map(_is_list, part.get("Parts", ())))
    marks = (part.get("Param", {}).get("Value"), _literal(part.get("Index", {})), part.get("Names"))
    return "@" in marks or any(map(_is_list, part.get("Exp", {}).get("Word", {}).get("Parts", ())))


def _is_all_parameters(parts: list[Node]) -> bool:
    match parts:
        case [{"Type": "DblQuoted", "Parts": [{"Param": {"Value": "@"}} as inner]}]:
            return not inner.keys() & {"Excl", "Length", "Slice", "Repl", "Exp", "Index"}
    return False


def _braces_make_expansions(parts: list[Node]) -> bool:
    """Braces come first, so `{$,}x` gives `$x` and `$a{b,c}` gives `$ab`."""
    for part, following in zip(parts, [*parts[1:], {}], strict=True):
        if part["Type"] == "Lit" and "$" in part["Value"]:
            return True
        if part.get("Short") and following.get("Type") == "Lit" and following["Value"][0] in "{},":
            return True
    return False


def _trim(value: str, operator: str, pattern: str | None) -> str:
    if pattern is None or "[" in pattern or "~" in pattern or not is_known(value) or len(value) > 1000:
        return PLAIN if operator[0] == "%" and not may_start_with_dash(value) else UNKNOWN
    regex = _glob_regex(pattern)
    lengths = range(len(value) + 1)
    for length in reversed(lengths) if len(operator) == 2 else lengths:
        cut = length if operator[0] == "#" else len(value) - length
        removed, kept = (value[:cut], value[cut:]) if operator[0] == "#" else (value[cut:], value[:cut])
        if regex.fullmatch(removed):
            return kept
    return value


def _decode_ansi(text: str) -> str:
    def decode(match: re.Match[str]) -> str:
        escape = match[1]
        if escape in _ANSI_LETTERS:
            return _ANSI_LETTERS[escape]
        if escape[0] in "01234567" or len(escape) > 1:
            code = int(escape[1:], 16) if escape[0] == "x" else int(escape, 8)
            return chr(code) if 0 < code < 128 else UNKNOWN
        return UNKNOWN if escape in "cuUx" else match[0]

    decoded, mark, _ = _ANSI_ESCAPE.sub(decode, text).partition(UNKNOWN)
    return decoded + mark  # A NUL would end the string, so nothing after an unknown escape is certain.


# Brace and file name expansion. In a pattern, a backslash marks a character that was quoted.

_MAX_WORDS = 256
_MAX_ENTRIES = 5_000

_GLOB_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?>\[:\w+:\]|\\.|[^\]/]){0,200}+\]|.", re.S)
_BRACE_TOKEN = re.compile(r"\\.|[{},]", re.S)
_NUMBER_RANGE = re.compile(r"([0-9]{1,9})\.\.([0-9]{1,9})(\.\.[0-9]+)?")
_LETTER_RANGE = re.compile(r"[a-z]\.\.[a-z]|[A-Z]\.\.[A-Z]")


def _quote(text: str) -> str:
    return re.sub(r"[\\*?\[\]{},~=]", r"\\\g<0>", text)


def _unquote(pattern: str) -> str:
    return re.sub(r"\\(.)", r"\1", pattern, flags=re.S) if "\\" in pattern else pattern


def _expand_braces(pattern: str) -> list[str] | None:
    """None if there are too many words, or the braces are of a form that is not understood."""
    done: list[str] = []
    waiting = [pattern]
    for _ in range(4 * _MAX_WORDS):
        if not waiting:
            return done
        word = waiting.pop()
        group = _first_brace_group(word)
        if group is None:
            done.append(word)
            continue
        start, end, choices = group
        if not choices or len(word) > 10_000:
            return None
        waiting += [word[:start] + choice + word[end:] for choice in reversed(choices)]
    return None


def _first_brace_group(word: str) -> tuple[int, int, list[str]] | None:
    opened: list[list[int]] = []
    groups = []
    stray_closer = False
    for token in _BRACE_TOKEN.finditer(word):
        if token[0] == "{":
            opened.append([token.start()])
        elif token[0] == "," and opened:
            opened[-1].append(token.start())
        elif token[0] == "}" and opened:
            cuts = [*opened.pop(), token.start()]
            if len(cuts) > 2 or ".." in word[cuts[0] : cuts[1]]:
                groups.append(cuts)
        elif token[0] == "}":
            stray_closer = True
    if stray_closer and "{" in word and "," in word:
        return 0, 0, []  # Bash reads `{a},b}` as two words.
    if not groups:
        return None
    cuts = min(groups)
    choices = [word[cuts[i] + 1 : cuts[i + 1]] for i in range(len(cuts) - 1)]
    return cuts[0], cuts[-1] + 1, choices if len(choices) > 1 else _brace_range(choices[0])


def _brace_range(text: str) -> list[str]:
    if numbers := _NUMBER_RANGE.fullmatch(text):
        first, last = int(numbers[1]), int(numbers[2])
        if numbers[3] or not 0 <= last - first < 10 or re.search(r"\b0\d", text):
            return [NUMBER, NUMBER]
        return [str(number) for number in range(first, last + 1)]
    if _LETTER_RANGE.fullmatch(text):
        low, high = sorted((ord(text[0]), ord(text[-1])))
        return [chr(code) for code in range(low, high + 1)]
    return []


def _is_wild(token: str) -> bool:
    return token in ("*", "?") or (token[0] == "[" and len(token) > 1)


def _has_wildcard(pattern: str) -> bool:
    return bool(re.search(r"[*?\[]", pattern)) and any(map(_is_wild, _GLOB_TOKEN.findall(pattern)))


def _glob_regex(pattern: str) -> re.Pattern[str]:
    """Matches at least the names that bash would, in any locale."""
    runs = [""]
    for token in _GLOB_TOKEN.findall(pattern):
        if token == "*":
            runs.append("")
        elif re.fullmatch(r"\[(?:a-z|A-Z|0-9|\w)+\]", token):
            runs[-1] += f"(?i:{token})"
        else:
            runs[-1] += "." if _is_wild(token) else re.escape(token[-1])
    # Atomic groups keep a pattern with many stars linear.
    middle = "".join(f"(?>.*?{run})" for run in runs[1:-1])
    return re.compile(runs[0] + middle + (f".*{runs[-1]}" if len(runs) > 1 else ""), re.S)


def _expand_glob(pattern: str, scope: Scope) -> list[Arg]:
    """Match against the disk now. If the command only reads, it will find the same names."""
    text = _unquote(pattern)
    if not _has_wildcard(pattern):
        return [Arg(text)]
    whole = re.fullmatch(r"(.*/)?\*+/?", pattern, re.S)
    covers = _unquote(whole[1] or ".") if whole else ""
    tokens = _GLOB_TOKEN.findall(pattern)
    prefix = _unquote("".join(tokens[: next(i for i, token in enumerate(tokens) if _is_wild(token))]))
    folders = ["/"] if text.startswith("/") else scope.paths("")
    matches = None
    if is_known(text) and all(map(scope.on_disk, folders)) and not re.fullmatch(r"-[^=]*", prefix):
        matches = _match_on_disk(pattern, folders, scope)
    if matches is None:
        return [Arg(prefix + (PLAIN if prefix[:1] not in "-" else UNKNOWN), True, text, covers)]
    if not matches:
        return [Arg(text, "nullglob" in scope.facts.variables.get("BASHOPTS", ""), text, covers)]
    many = len(matches) > 1 or len(folders) > 1 or "[" in pattern
    # The order of matches depends on the locale, so one like an option may land anywhere.
    return [Arg(UNKNOWN if name.startswith("-") else name, many, text, covers) for name in matches]


def _match_on_disk(pattern: str, folders: list[str], scope: Scope) -> list[str] | None:
    variables = scope.facts.variables
    dots = "dotglob" in variables.get("BASHOPTS", "") or bool(variables.get("GLOBIGNORE"))
    budget = _MAX_ENTRIES
    matches: set[str] = set()
    for folder in folders:
        found = [""]
        for index, segment in enumerate(pattern.split("/")):
            stems = [stem + "/" for stem in found] if index else found
            if not _has_wildcard(segment):
                found = [stem + _unquote(segment) for stem in stems]
                continue
            regex, found = _glob_regex(segment), []
            shows_hidden = dots or _unquote(segment).startswith(".")
            for stem in stems:
                names = _names_in(os.path.join(folder, stem))
                if (budget := budget - len(names) - 1) < 0:
                    return None
                found += [stem + n for n in names if regex.fullmatch(n) and (shows_hidden or n[0] != ".")]
        matches.update(name for name in found if os.path.lexists(os.path.join(folder, name)))
    return sorted(matches)


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []
