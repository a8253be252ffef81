"""A shell's state is bash source that the next command runs, perhaps unconfined. A confined command can
forge its report, so only plain definitions are taken from it."""

import os
import re
import shlex
import subprocess
from dataclasses import replace

from bash_agent.shell.reports import QUOTED_TEXT
from bash_agent.shell.scripts import OWN_VARIABLES
from bash_agent.shell.state import ShellState, Variable

_OWN = re.compile(OWN_VARIABLES.replace("*", ".*"))
_NAME = re.compile(r"(?!__ba_|builtin$)[\w.:+@-]+", re.ASCII)
_DECLARATION = re.compile(r"declare -([aAilnrtuxc]+|-) (\w+)(?:=(.*))?\n", re.ASCII | re.DOTALL)
_ARRAYS = {
    "a": re.compile(rf"\((?>\[\d+\]={QUOTED_TEXT} ?)*+\)", re.DOTALL),
    "A": re.compile(rf"""\((?>\[(?:[\w./:+=,@%-]+|"[^"\\$`]*")\]={QUOTED_TEXT} ?)*+\)""", re.DOTALL),
}
_OPTION = re.compile(r"builtin (shopt -s \w+|set -o pipefail|umask \d+|export -f [\w.:+@-]+)", re.ASCII)
_PRINT_FUNCTIONS = 'for name; do builtin declare -f -- "$name"; builtin printf "\\0"; done'


def vetted(before: ShellState, after: ShellState) -> ShellState:
    variables = {
        name: variable if variable == before.variables.get(name) else _variable(name, variable, before)
        for name, variable in after.variables.items()
    }
    new = {name: source for name, source in after.functions.items() if source != before.functions.get(name)}
    refused = new.keys() - _mere_definitions({name: new[name] for name in filter(_NAME.fullmatch, new)})
    return replace(
        after,
        variables={name: variable for name, variable in variables.items() if variable},
        functions={name: source for name, source in after.functions.items() if name not in refused},
        aliases={name: text for name, text in after.aliases.items() if _NAME.fullmatch(name)},
        options="".join(f"{line}\n" for line in after.options.split("\n") if _OPTION.fullmatch(line)),
    )


def _variable(name: str, reported: Variable, before: ShellState) -> Variable | None:
    found = _DECLARATION.fullmatch(reported.declaration)
    if not found or found[2] != name or _OWN.fullmatch(name):
        return None
    flags, written = found[1], found[3]
    if "n" in flags:  # what it refers to is evaluated whenever it is read
        return None
    if written is None:
        return Variable("", reported.declaration)
    if shape := _ARRAYS.get("A" if "A" in flags else "a" if "a" in flags else ""):
        # The guard reads `value`, which must not differ from what a variable such as PATH really holds.
        was_plain = (
            name in before.variables and "=(" not in before.variables[name].declaration[: len(name) + 20]
        )
        return reported if shape.fullmatch(written) and "i" not in flags and not was_plain else None
    if "i" in flags and not re.fullmatch(r"-?[0-9]+", reported.value):
        return None
    return Variable(reported.value, f"declare -{flags} {name}={shlex.quote(reported.value)}\n")


def _mere_definitions(functions: dict[str, str]) -> set[str]:
    """Bash takes a function from its environment only if the text defines it and does nothing else."""
    if not functions:
        return set()
    exported = {
        f"BASH_FUNC_{name}%%": "() " + source.partition("\n")[2] for name, source in functions.items()
    }
    try:
        printed = subprocess.run(
            ["bash", "--norc", "-O", "extglob", "-c", _PRINT_FUNCTIONS, "bash", *functions],
            env={"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C.UTF-8", **exported},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
        ).stdout
    except (OSError, ValueError):
        return set()
    sources = os.fsdecode(printed).split("\0")
    return {name for name, source in zip(functions, sources, strict=False) if source == functions[name]}
