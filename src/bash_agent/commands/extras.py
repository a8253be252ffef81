"""Commands that need packages beyond the usual installation."""

from importlib import util

from bash_agent.errors import UsageError
from bash_agent.origin import extra_install_line


def require(extra: str, *modules: str) -> None:
    if not all(map(util.find_spec, modules)):
        raise UsageError(
            f"This command needs the extra {extra}. Install it with:\n{extra_install_line(extra)}"
        )
