"""What one command leaves for the next: folder, variables, functions, aliases and options."""

import re
import shlex
from collections.abc import Container
from dataclasses import dataclass, field, replace
from typing import NamedTuple

COPY_PREFIX = "__ba_had_"
"""Names the copy of a long value. One that still equals its copy after a command is not reported again."""
_LONG = 4096
_PLAIN = re.compile(r"declare -[-rx]+ \w+=", re.ASCII)


def path_word(path: str) -> str:
    """A path as one word that no program can take for an option. Only a leading `~` is expanded."""
    if path == "~" or path.startswith("~/"):
        return "~/" + shlex.quote(path[2:])
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


class Variable(NamedTuple):
    value: str
    """The first element, for an array."""
    declaration: str
    """As `declare -p` prints it."""


@dataclass(frozen=True)
class ShellState:
    cwd: str
    variables: dict[str, Variable] = field(default_factory=dict)
    functions: dict[str, str] = field(default_factory=dict)
    """Name to definition, as `declare -f` prints it."""
    aliases: dict[str, str] = field(default_factory=dict)
    """Name to replacement text."""
    options: str = ""
    """Commands that restore `shopt`, `pipefail` and the umask."""
    folder_stack: tuple[str, ...] = ()
    """What `pushd` has saved, newest first."""
    unvouched: tuple[str, ...] = ()
    """What confined commands have set: `NAME`, `name()` and `alias name`."""

    def value(self, name: str) -> str:
        return self.variables[name].value if name in self.variables else ""

    def values(self) -> dict[str, str]:
        return {name: variable.value for name, variable in self.variables.items()}

    @property
    def shell_options(self) -> str:
        """The `shopt` options that are on, as bash's own BASHOPTS lists them."""
        return ":".join(line.split()[-1] for line in self.options.splitlines() if " shopt -s " in line)

    @property
    def active_variables(self) -> frozenset[str]:
        """Those declared with `-i` or `-n`: assigning to one evaluates text or sets another variable."""
        return frozenset(
            n for n, each in self.variables.items() if re.match(r"declare -\w*[in]", each.declaration)
        )

    def exporting(self, values: dict[str, str]) -> "ShellState":
        exports = {
            name: Variable(value, f"declare -x {name}={shlex.quote(value)}\n")
            for name, value in values.items()
        }
        return replace(self, variables=self.variables | exports)

    def copies(self) -> dict[str, str]:
        """The long values of plain variables, under the names of their copies."""
        return {
            COPY_PREFIX + name: each.value
            for name, each in self.variables.items()
            if len(each.value) >= _LONG and _PLAIN.match(each.declaration)
        }

    def script(self, copies: Container[str] = ()) -> str:
        """Bash source that recreates this state in an empty environment.

        Its status is 0 unless the folder cannot be entered. Aliases come last and take effect only in
        text parsed afterwards, so run the command by a separate `eval`. It takes the values of `copies`
        from variables of those names, which must be set already.
        """
        quote = shlex.quote
        return "".join(
            [
                f"cd -- {quote(self.cwd)} && {{\nunset OLDPWD\n",
                *(f"pushd -n -- {quote(folder)} >/dev/null\n" for folder in reversed(self.folder_stack)),
                *(
                    f"{each.declaration.partition('=')[0]}=${COPY_PREFIX}{name}\n"
                    if COPY_PREFIX + name in copies
                    else each.declaration
                    for name, each in self.variables.items()
                ),
                # A definition may use extglob patterns although the option has since been turned off.
                "shopt -s extglob\n",
                *(f"builtin eval {quote(source)}\n" for source in self.functions.values()),
                "builtin shopt -u extglob\n",
                self.options,
                *(f"builtin alias -- {quote(f'{name}={text}')}\n" for name, text in self.aliases.items()),
                "builtin true\n} 2>/dev/null\n",
            ]
        )
