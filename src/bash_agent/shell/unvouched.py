"""What confined commands have left in the shell, and so must not steer one outside unseen."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from bash_agent.shell.state import ShellState

_FUNCTION, _ALIAS = "{}()", "alias {}"


def _definitions(state: ShellState) -> dict[str, object]:
    return {
        **{name: each for name, each in state.variables.items() if name != "OLDPWD"},
        **{_FUNCTION.format(name): source for name, source in state.functions.items()},
        **{_ALIAS.format(name): text for name, text in state.aliases.items()},
    }


def marked(before: ShellState, after: ShellState, *, is_confined: bool) -> ShellState:
    """`after`, with what a confined command has set. What another sets is vouched for again."""
    if not (is_confined or before.unvouched):
        return after
    old, new = _definitions(before), _definitions(after)
    changed = {name for name in new if _gist(new[name]) != _gist(old.get(name))}
    names = {*before.unvouched, *changed} if is_confined else set(before.unvouched) - changed
    return replace(after, unvouched=tuple(sorted(names & new.keys())))


def _gist(definition: object) -> object:
    """A variable's declaration is written anew on its way out of the sandbox."""
    if not isinstance(definition, tuple):
        return definition
    flags = definition[1].split()[1]
    return definition if "a" in flags.lower() else (definition[0], flags)


def bearing_on(cmd: str, state: ShellState) -> list[str]:
    """A plain variable in small letters, such as a loop's, matters only to a command that names it."""
    words = set(re.findall(r"\w+", cmd))

    def matters(name: str) -> bool:
        variable = state.variables.get(name)
        return not variable or name.isupper() or name in words or "x" in variable.declaration.split()[1]

    return [*filter(matters, state.unvouched)]


def without(names: Collection[str], state: ShellState, environment: Mapping[str, str]) -> ShellState:
    """A variable goes back to what it was in the first `environment`."""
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
    """After a command that went from `before`, a part of `whole`, to `after`. What it set itself stays."""
    old, new = _definitions(before), _definitions(after)
    names = [name for name in whole.unvouched if _gist(old.get(name)) == _gist(new.get(name))]
    return replace(
        after,
        variables=after.variables | {name: each for name, each in whole.variables.items() if name in names},
        functions=after.functions
        | {n: each for n, each in whole.functions.items() if _FUNCTION.format(n) in names},
        aliases=after.aliases
        | {name: each for name, each in whole.aliases.items() if _ALIAS.format(name) in names},
        unvouched=tuple(names),
    )
