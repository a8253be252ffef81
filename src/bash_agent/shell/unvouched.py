"""Shell state that a confined command has left, and that must not steer an unconfined one unnoticed.

`vetted` drops all but plain definitions. `marked` lists those as unvouched, for the gate to withhold or show.
"""

import os
import re
import shlex
import subprocess
from collections.abc import Collection, Mapping
from dataclasses import replace

from bash_agent.programs import own_path
from bash_agent.shell.reports import QUOTED_TEXT
from bash_agent.shell.scripts import OWN_VARIABLES
from bash_agent.shell.state import ShellState, Variable

_FUNCTION, _ALIAS = "{}()", "alias {}"


def _definitions(state: ShellState) -> dict[str, object]:
    return {
        **{name: each for name, each in state.variables.items() if name != "OLDPWD"},
        **{_FUNCTION.format(name): source for name, source in state.functions.items()},
        **{_ALIAS.format(name): text for name, text in state.aliases.items()},
    }


def marked(before: ShellState, after: ShellState, *, is_confined: bool) -> ShellState:
    """`after`, with `unvouched` updated: a confined command adds what it set, and any other removes it."""
    if not (is_confined or before.unvouched):
        return after
    old, new = _definitions(before), _definitions(after)
    changed = {name for name in new if _comparable(new[name]) != _comparable(old.get(name))}
    names = {*before.unvouched, *changed} if is_confined else set(before.unvouched) - changed
    return replace(after, unvouched=tuple(sorted(names & new.keys())))


def _comparable(definition: object) -> object:
    """`vetted` requotes a plain variable's declaration, so only its value and flags are compared."""
    if not isinstance(definition, Variable):
        return definition
    flags = definition.declaration.split()[1]
    return definition if "a" in flags.lower() else (definition.value, flags)


def affecting(cmd: str, state: ShellState) -> list[str]:
    """The unvouched names that can affect `cmd`. An unexported lower-case variable must be named in it."""
    words = set(re.findall(r"\w+", cmd))

    def matters(name: str) -> bool:
        variable = state.variables.get(name)
        return not variable or name.isupper() or name in words or "x" in variable.declaration.split()[1]

    return [*filter(matters, state.unvouched)]


def without(names: Collection[str], state: ShellState, environment: Mapping[str, str]) -> ShellState:
    """`state` without these names. A variable that the shell started with gets its value in `environment`."""
    return replace(
        state,
        variables={name: each for name, each in state.variables.items() if name not in names},
        functions={
            name: each for name, each in state.functions.items() if _FUNCTION.format(name) not in names
        },
        aliases={name: each for name, each in state.aliases.items() if _ALIAS.format(name) not in names},
        unvouched=tuple(name for name in state.unvouched if name not in names),
    ).exporting({name: environment[name] for name in names if name in environment})


def put_back(whole: ShellState, before: ShellState, after: ShellState) -> ShellState:
    """Restore what `without` took from `whole`, unless the command (from `before` to `after`) has set it."""
    old, new = _definitions(before), _definitions(after)
    names = [name for name in whole.unvouched if _comparable(old.get(name)) == _comparable(new.get(name))]
    return replace(
        after,
        variables=after.variables | {name: each for name, each in whole.variables.items() if name in names},
        functions=after.functions
        | {n: each for n, each in whole.functions.items() if _FUNCTION.format(n) in names},
        aliases=after.aliases
        | {name: each for name, each in whole.aliases.items() if _ALIAS.format(name) in names},
        unvouched=tuple(names),
    )


# The state is bash source that the next command runs, perhaps unconfined. A confined command can forge its
# report, so only plain definitions are taken from it.

_OWN_VARIABLE = re.compile(OWN_VARIABLES.replace("*", ".*"))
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
        name: variable if variable == before.variables.get(name) else _vetted_variable(name, variable, before)
        for name, variable in after.variables.items()
    }
    new = {name: source for name, source in after.functions.items() if source != before.functions.get(name)}
    refused = new.keys() - _pure_definitions({name: new[name] for name in filter(_NAME.fullmatch, new)})
    return replace(
        after,
        variables={name: variable for name, variable in variables.items() if variable},
        functions={name: source for name, source in after.functions.items() if name not in refused},
        aliases={name: text for name, text in after.aliases.items() if _NAME.fullmatch(name)},
        options="".join(f"{line}\n" for line in after.options.split("\n") if _OPTION.fullmatch(line)),
    )


def _vetted_variable(name: str, reported: Variable, before: ShellState) -> Variable | None:
    found = _DECLARATION.fullmatch(reported.declaration)
    if not found or found[2] != name or _OWN_VARIABLE.fullmatch(name):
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


def _pure_definitions(functions: dict[str, str]) -> set[str]:
    """Bash takes a function from its environment only if the text defines it and does nothing else."""
    if not functions:
        return set()
    exported = {
        f"BASH_FUNC_{name}%%": "() " + source.partition("\n")[2] for name, source in functions.items()
    }
    try:
        printed = subprocess.run(
            ["bash", "--norc", "-O", "extglob", "-c", _PRINT_FUNCTIONS, "bash", *functions],
            env={"PATH": own_path(), "LC_ALL": "C.UTF-8", **exported},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            start_new_session=True,
        ).stdout
    except (OSError, ValueError):
        return set()
    sources = os.fsdecode(printed).split("\0")
    return {name for name, source in zip(functions, sources, strict=False) if source == functions[name]}
