"""The shell's state at one point of a command: folder, variables, functions and parameters."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from bash_agent.policy.arguments import ANY_WORDS, NUMBER, PLAIN, UNKNOWN, Arg, either, is_known
from bash_agent.policy.syntax import Node

_NUMBERS = re.compile(r"[?$#!]|RANDOM|SRANDOM|SECONDS|LINENO|E?UID|PPID|BASHPID|EPOCHSECONDS|SHLVL|OPTIND")
_SET_BY_BASH = re.compile(
    r"[-_0]|BASH\w*|REPLY|OPTARG|OPTERR|MAPFILE|FUNCNAME|PIPESTATUS|DIRSTACK|GROUPS|HOST(NAME|TYPE)|OSTYPE"
    r"|MACHTYPE|SHELLOPTS|EPOCHREALTIME|HISTCMD|COMP_\w+|PS4"
)
_DEFAULTS = {"IFS": " \t\n", "PATH": "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"}
_MAX_FOLDERS = 6
# On this disk these would lead to the agent's open files, not the command's.
_OWN_DESCRIPTORS = ("/dev/fd/", "/proc/self/fd/")


@dataclass(frozen=True)
class ShellFacts:
    """What the guard is told about the shell before a command."""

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


@dataclass
class Scope:
    facts: ShellFacts
    folders: frozenset[str]
    """Where the shell may be if every `cd` succeeds. `UNKNOWN` is anywhere."""
    fallback_folders: frozenset[str] = frozenset()
    """Where it may be instead, if a `cd` fails or goes through a link."""
    assigned: dict[str, str] = field(default_factory=dict)
    functions: dict[str, Node] = field(default_factory=dict)
    """Those defined by this command."""
    parameters: tuple[Arg, ...] = (ANY_WORDS,)
    ran_unseen_code: bool = False
    """Code that cannot be seen has run, so any variable may be set."""
    may_abort: bool = False
    """An expansion may have failed, which makes bash skip the rest of that line."""
    _history: list[tuple[str, str]] = field(default_factory=list)
    _visited: list[str] = field(default_factory=list)

    @classmethod
    def start(cls, facts: ShellFacts) -> "Scope":
        return cls(facts, frozenset({facts.cwd if os.path.isabs(facts.cwd) else UNKNOWN}))

    def subshell(self) -> "Scope":
        return replace(
            self, assigned=dict(self.assigned), functions=dict(self.functions), _history=[], _visited=[]
        )

    def assume_any_state(self) -> None:
        """For code that is stored to run later, in any folder and with any variable set."""
        self.ran_unseen_code = True
        self.folders = frozenset({UNKNOWN})

    def get(self, name: str) -> str | None:
        """A variable's value, or None if it is unset."""
        if _NUMBERS.fullmatch(name):
            return NUMBER
        if name.isdecimal() and name != "0":
            leading = self.parameters[: int(name)]
            if any(parameter.many for parameter in leading):
                return UNKNOWN
            return leading[-1].text if len(leading) == int(name) else None
        if _SET_BY_BASH.fullmatch(name) or name in ("@", "*"):
            return UNKNOWN
        if name in self.assigned:
            return self.assigned[name]
        if name == "PWD":
            return self.folder
        value = self.facts.variables.get(name, _DEFAULTS.get(name))
        return UNKNOWN if value is None and (self.ran_unseen_code or self.facts.remote) else value

    def set(self, name: str, value: str) -> None:
        self._history += [(name, self.get(name) or ""), (name, value)]
        self.assigned[name] = value

    @property
    def folder(self) -> str:
        """The absolute path of the current folder, as text."""
        only = next(iter(self.folders))
        return only if len(self.folders) == 1 and only != UNKNOWN else "/" + PLAIN

    def move(self, targets: frozenset[str], *, may_fail: bool) -> None:
        self.set("OLDPWD", self.folder)
        self._visited += self.folders
        if may_fail or self.may_abort:
            self.fallback_folders = _bounded(self.fallback_folders | self.folders)
        self.folders = _bounded(targets)

    def paths(self, text: str) -> list[str]:
        """Every absolute path that `text` may mean. In an unknown folder, one starts with `UNKNOWN`."""
        if text.startswith("/"):
            return [text]
        return [os.path.join(folder, text) for folder in sorted(self.folders | self.fallback_folders)]

    def intended_paths(self, text: str) -> list[str]:
        """Like `paths`, but only those that it may mean if every `cd` succeeds."""
        return [text] if text.startswith("/") else [os.path.join(folder, text) for folder in self.folders]

    def only_path(self, text: str) -> str | None:
        """The absolute path that `text` means if every `cd` succeeds, unless there are several."""
        if text.startswith("/"):
            return text
        folder = next(iter(self.folders))
        if len(self.folders) > 1 or not is_known(folder) or not is_known(text[:1]):
            return None
        return os.path.join(folder, text)

    def on_disk(self, path: str) -> bool:
        """Whether this machine's disk can say anything about `path`."""
        return not self.facts.remote and is_known(path) and not path.startswith(_OWN_DESCRIPTORS)

    def finds(self, text: str, test: Callable[[str], bool] = os.path.exists) -> bool:
        """Whether this machine's disk has something that `text` may mean and that passes `test`."""
        return any(self.on_disk(path) and test(path) for path in self.paths(text))

    def state(self) -> object:
        """A value to compare, to see whether a loop's pass has changed anything."""
        return dict(self.assigned), self.folders, self.fallback_folders, self.parameters, self.may_abort

    @contextmanager
    def uncertain(self) -> Iterator[None]:
        """For code that may be skipped or left early: afterwards the scope covers every state it passed."""
        history, visited = len(self._history), len(self._visited)
        yield
        merged: dict[str, str] = {}
        for name, value in self._history[history:]:
            merged[name] = either(merged.get(name, value), value)
        self.assigned.update(merged)
        self.folders = _bounded(self.folders | frozenset(self._visited[visited:]))


def _bounded(folders: frozenset[str]) -> frozenset[str]:
    return folders if len(folders) <= _MAX_FOLDERS else frozenset({UNKNOWN})
