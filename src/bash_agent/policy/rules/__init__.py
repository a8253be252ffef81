"""What each known program does with its arguments. A program with no rule here is never read-only."""

from collections.abc import Callable

from bash_agent.policy.call import Call
from bash_agent.policy.rules import (
    archives,
    awk,
    builtins,
    files,
    git,
    network,
    search,
    sed,
    system,
    text,
    wrappers,
)

RULES: dict[str, Callable[[Call], None]] = {
    name: rule
    for family in (archives, awk, builtins, files, git, network, search, sed, system, text, wrappers)
    for names, rule in family.RULES.items()
    for name in names.split()
}
