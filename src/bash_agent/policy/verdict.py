"""What the guard is told about the shell."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class ShellFacts:
    cwd: str
    variables: Mapping[str, str] = field(default_factory=dict)
    """All the shell's variables; a missing one counts as unset. `BASHOPTS` lists the `shopt` options."""
    functions: Mapping[str, str] = field(default_factory=dict)
    """Name to definition, as `declare -f` prints it."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    remote: bool = False
    """The paths are on another machine, so this disk says nothing about them."""
    active_variables: frozenset[str] = frozenset()
    """Declared with `-i` or `-n`, so that assigning to one evaluates text or sets another."""
    workspace: str = ""
    """The folder in which a confined command may write. `cwd` if not given."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "workspace", self.workspace or self.cwd)
