"""What is written in zsh or fish, for use from bash.

Text that means the same in bash is taken as it is, so that the guard can read it. The rest is handed to a
fresh zsh or fish that holds the user's definitions, and the guard sees a program that it does not know.
"""

import contextlib
import re
import shlex
import shutil
from collections import defaultdict
from collections.abc import Iterable

from bash_agent.shell.state import ShellState, Variable

_QUOTED = r"""'[^'\\]*'(?!')|"(?:[^"\\$`!]|\$HOME(?![\w:\[]))*"|"\$[1-9@]\""""
_WORD = rf"(?!=)(?>{_QUOTED}|\$HOME(?![\w:\[])|(?<!\S)~(?=/|\s|$)|\*(?!\*)|[\w./:,+=@%-])++"
_TOKEN = re.compile(
    rf"[ \t]*(?:(?P<end>&&|\|\|?(?!&)|;|\n)|(?P<redirect>2>&1|2?>>?(?![&|?])|<(?![<&>]))|{_WORD})"
)
_SAME_BUILTINS = {"cd", "echo", "printf", "pwd", "true", "false", "test", "command", "export", "kill", ":"}
_BASH_KEEPS = re.compile(
    r"builtin|command|eval|exec|source|\.|set|unset|export|declare|local|read|cd|printf|time|if|do|done|in|select"
)
_NAME = re.compile(r"[\w.:+@][\w.:+@-]*", re.ASCII)

# The definitions come in on descriptor 3, and the folder goes out on 4, so that `mkcd` or `z` has its effect.
_START = {
    "zsh": """zsh -f -c 'source /dev/fd/3 2>/dev/null; __ba_line=$1; shift; eval "$__ba_line" 3<&- 4>&-; """
    """__ba_status=$?; builtin pwd >&4; exit $__ba_status' zsh""",
    "fish": """fish --no-config -c 'command cat <&3 | source 2>/dev/null; """
    """set __ba_line $argv[1]; set -e argv[1]; eval $__ba_line 3<&- 4>&-; """
    """set __ba_status $status; builtin pwd >&4; exit $__ba_status' --""",
}
_HAND_OVER = """in-{shell} () {{
    local __ba_folder __ba_code;
    {{ __ba_folder=$(command {start} "$@" \\
        3< <(builtin echo -E "$_{shell}_definitions") 4>&1 >&5 5>&-); }} 5>&1;
    __ba_code=$?;
    if [[ $__ba_folder && $__ba_folder != "$PWD" ]]; then builtin cd -- "$__ba_folder"; fi;
    return $__ba_code
}}
"""


class Foreign:
    def __init__(self, shell: str, records: Iterable[tuple[str, str, str]]) -> None:
        self._shell = shell
        self._tables: dict[str, dict[str, str]] = defaultdict(dict)
        for kind, name, text in records:
            self._tables[kind][name] = text
        for line in self._tables["abbreviations"].get("", "").splitlines():
            with contextlib.suppress(ValueError):
                if (words := shlex.split(line))[-3:-2] == ["--"] and "--regex" not in words:
                    self._tables["alias"][words[-2]] = words[-1]
        functions, aliases = self._tables["function"], self._tables["alias"]
        self._offered = {
            name
            for name in {*functions, *aliases}
            if _NAME.fullmatch(name) and not _BASH_KEEPS.fullmatch(name)
        } - {name for name in functions if name.startswith("_")}
        self._special = {*self._tables["builtins"].get("", "").split(), *functions, *aliases} - self._offered
        self._globs_differ = any(
            re.search("glob|clobber", name) for name in self._tables["option"].keys() - {"extendedglob"}
        )

    def as_bash(self, line: str) -> str:
        return line if self._is_plain(line) else f"in-{self._shell} {shlex.quote(line)}"

    def state(self) -> ShellState:
        helper, functions, aliases = f"in-{self._shell}", {}, {}
        arguments = "$argv" if self._shell == "fish" else '"$@"'
        for name in self._offered & self._tables["function"].keys():
            body = self._body(self._tables["function"][name])
            if not (body and self._is_plain(body, takes_arguments=True)):
                body = f'{helper} {shlex.quote(f"{name} {arguments}")} "$@"'
            functions[name] = f"{name} () {{\n{body}\n}}\n"
        for name in self._offered & self._tables["alias"].keys():
            text = self._tables["alias"][name]
            call = text if self._shell == "fish" else name
            aliases[name] = text if self._is_plain(text) else f"{helper} {shlex.quote(f'{call} {arguments}')}"
        functions[helper] = _HAND_OVER.format(shell=self._shell, start=_START[self._shell])
        name, source = f"_{self._shell}_definitions", self._source()
        exports = {name: value for name, value in self._tables["export"].items() if name.isidentifier()}
        variables = {name: Variable(source, f"declare -- {name}={shlex.quote(source)}\n")}
        return ShellState("/", variables, functions, aliases).exporting(exports)

    def _source(self) -> str:
        tables = self._tables
        parts = [text for kind in ("option", "variable", "function") for text in tables[kind].values()]
        if self._shell == "fish":
            return "\n".join(parts)
        # Each part has its own `eval`, so a syntax error loses only that one. Aliases come last, because
        # zsh has already expanded them in the functions.
        return "\n".join(
            [
                "builtin unalias -a",
                *(f"builtin eval {shlex.quote(part)}" for part in parts),
                *(f"builtin alias -- {shlex.quote('='.join(alias))}" for alias in tables["alias"].items()),
                *tables["global"].values(),
            ]
        )

    def _body(self, definition: str) -> str:
        body = "\n".join(definition.strip().split("\n")[1:-1]).strip()
        if self._shell == "zsh":
            return body
        # Inside quotes, `$argv` is no list of words.
        return re.sub(rf"({_QUOTED})|(?<=\s)\$argv(?=[\s;]|$)", lambda found: found[1] or '"$@"', body)

    def _is_plain(self, text: str, *, takes_arguments: bool = False) -> bool:
        at, is_first, text = 0, True, text.rstrip()
        while token := _TOKEN.match(text, at):
            at, word = token.end(), token[0].strip(" \t")
            if (is_first and (token["end"] or token["redirect"])) and word != "\n":
                return False
            if self._globs_differ and (token["redirect"] or "*" in word):
                return False
            if re.search(r'"\$[1-9@]"', word) and not takes_arguments:
                return False
            if word in self._tables["global"] or (is_first and not self._means_the_same(word)):
                return False
            is_first = bool(token["end"]) or (is_first and bool(re.match(r"\w+=", word)))
        return at == len(text)

    def _means_the_same(self, command: str) -> bool:
        if command in self._tables["shipped"]:  # such as fish's ls, which only adds colour
            return command in _SAME_BUILTINS or bool(shutil.which(command))
        return command in _SAME_BUILTINS or command not in self._special
