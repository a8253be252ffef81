"""Brace and file name expansion. In a pattern, a backslash marks a character that was quoted."""

import os
import re

from bash_agent.policy.arguments import NUMBER, PLAIN, UNKNOWN, Arg, is_known
from bash_agent.policy.scope import Scope

_MAX_WORDS = 256
_MAX_ENTRIES = 5_000

_GLOB_TOKEN = re.compile(r"\\.|\[[!^]?+\]?+(?>\[:\w+:\]|\\.|[^\]/]){0,200}+\]|.", re.S)
_BRACE_TOKEN = re.compile(r"\\.|[{},]", re.S)
_NUMBER_RANGE = re.compile(r"([0-9]{1,9})\.\.([0-9]{1,9})(\.\.[0-9]+)?")
_LETTER_RANGE = re.compile(r"[a-z]\.\.[a-z]|[A-Z]\.\.[A-Z]")


def quote(text: str) -> str:
    return re.sub(r"[\\*?\[\]{},~=]", r"\\\g<0>", text)


def unquote(pattern: str) -> str:
    return re.sub(r"\\(.)", r"\1", pattern, flags=re.S) if "\\" in pattern else pattern


def expand_braces(pattern: str) -> list[str] | None:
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
    return cuts[0], cuts[-1] + 1, choices if len(choices) > 1 else _range(choices[0])


def _range(text: str) -> list[str]:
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


def has_wildcard(pattern: str) -> bool:
    return bool(re.search(r"[*?\[]", pattern)) and any(map(_is_wild, _GLOB_TOKEN.findall(pattern)))


def matcher(pattern: str) -> re.Pattern[str]:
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


def expand_glob(pattern: str, scope: Scope) -> list[Arg]:
    """Match against the disk now. If the command only reads, it will find the same names."""
    text = unquote(pattern)
    if not has_wildcard(pattern):
        return [Arg(text)]
    whole = re.fullmatch(r"(.*/)?\*+/?", pattern, re.S)
    covers = unquote(whole[1] or ".") if whole else ""
    tokens = _GLOB_TOKEN.findall(pattern)
    prefix = unquote("".join(tokens[: next(i for i, token in enumerate(tokens) if _is_wild(token))]))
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
            if not has_wildcard(segment):
                found = [stem + unquote(segment) for stem in stems]
                continue
            regex, found = matcher(segment), []
            shows_hidden = dots or unquote(segment).startswith(".")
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
