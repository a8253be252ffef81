"""A shell agent that shows what a command will do before you say yes, and can take it back.

The names below are the public API. Each is imported on first use, so that the program starts quickly.
"""

from bash_agent.version import __version__ as __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from bash_agent.app.confirm import ExecOnConfirm as ExecOnConfirm
    from bash_agent.app.library import build_agent as build_agent
    from bash_agent.config.sources import load_settings as load_settings
    from bash_agent.core import Answer as Answer
    from bash_agent.errors import AgentError as AgentError
    from bash_agent.gate.question import Question as Question
    from bash_agent.shell.bash import Bash as Bash

_HOMES = {
    "AgentError": "errors",
    "Answer": "core",
    "Bash": "shell.bash",
    "ExecOnConfirm": "app.confirm",
    "Question": "gate.question",
    "Settings": "config.settings",
    "build_agent": "app.library",
    "load_settings": "config.sources",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    # Not `importlib`: the sandbox starts programs of this package for every command, and they would load it.
    return getattr(__import__(f"{__name__}.{_HOMES[name]}", fromlist=[name]), name)
