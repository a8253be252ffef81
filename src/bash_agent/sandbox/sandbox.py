"""One conversation's sandbox."""

import itertools
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from bash_agent.changes import places
from bash_agent.core import Need, SandboxSpec
from bash_agent.paths import make_private_dir
from bash_agent.sandbox import bubblewrap, guards, secret_files, system
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.sandbox.holder import NamespaceHolder, PortForwarder
from bash_agent.sandbox.jail import confine, landlock, view
from bash_agent.sandbox.private_tmp import PrivateTmp
from bash_agent.sandbox.refusals import Refusals
from bash_agent.sandbox.spec import dump_spec, needed_folders
from bash_agent.shell.interfaces import Wall

# Or a failing test would be taken for one that needs the network.
NO_UPDATE_CHECKS = {"NPM_CONFIG_UPDATE_NOTIFIER": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
# Or npm would take over a minute to find that there is no network.
NO_RETRIES = {"NPM_CONFIG_FETCH_RETRIES": "0", "PIP_RETRIES": "0"}
# Or an interactive program would be refused its history, and be taken for one that needs more.
_HISTORY_FILES = "HISTFILE PYTHON_HISTORY NODE_REPL_HISTORY SQLITE_HISTORY PSQL_HISTORY LESSHISTFILE"
_CACHES = "~/.cache ~/.npm ~/.cargo/registry ~/.cargo/git ~/go/pkg ~/.m2/repository ~/.gradle/caches /dev/shm"


class Sandbox:
    """Raises `SandboxUnavailable` unless a command can really be run in it."""

    def __init__(self, workspace: Path, scratch: Path, environment: Mapping[str, str]) -> None:
        """`environment` is the commands', and says where their caches are."""
        bubblewrap.find()
        self.workspace, self._scratch = os.path.realpath(workspace), scratch.resolve()
        if self.workspace == "/":
            raise SandboxUnavailable(
                "A sandbox around / would confine nothing. Choose a folder with --workspace."
            )
        if link := guards.symlink_to_own_folders(self.workspace):
            raise SandboxUnavailable(
                f"The sandbox cannot guard {link}, a symlink on the way to bash-agent's settings or data. "
                "Choose a smaller folder with --workspace."
            )
        self._control = make_private_dir(self._scratch / "sandbox")
        (self._control / view.BLANK_FOLDER).mkdir(mode=0o500, exist_ok=True)
        (self._control / view.BLANK_FILE).touch(mode=0)
        self.tmp = PrivateTmp(self._scratch / "private-tmp")
        self.log = Refusals(self._control / confine.LOG)
        self._tmpdir = str(make_private_dir(self._scratch / "tmp"))
        # The user's own tmux server is out of reach, so confined commands share one of their own.
        self._variables = {
            "TMPDIR": self._tmpdir,
            "TMUX_TMPDIR": self._tmpdir,
            "TMUX": "",
            **{name: f"{self._tmpdir}/.{name.lower()}" for name in _HISTORY_FILES.split()},
            **NO_UPDATE_CHECKS,
        }
        self._caches = self._find_caches(environment)
        self._unreported = system.weaknesses()
        self._numbers = itertools.count()
        self._start()
        try:
            bubblewrap.check([*self.wall(SandboxSpec()).prefix("/"), "/bin/sh", "-c", ":"])
        except SandboxUnavailable:
            self.close()
            raise

    def _find_caches(self, environment: Mapping[str, str]) -> list[str]:
        home = environment.get("HOME") or places.home()
        wanted = [
            environment.get("XDG_CACHE_HOME", ""),
            *(each.replace("~", home) for each in _CACHES.split()),
        ]
        main = Path(wanted[0] or wanted[1])
        if main.parent.is_dir() and os.access(main.parent, os.W_OK):
            main.mkdir(mode=0o700, exist_ok=True)  # there is nothing else to mount the private one on
        if not os.path.isdir(f"{home}/.npm") and "npm_config_cache" not in environment:
            self._variables["npm_config_cache"] = f"{self._tmpdir}/npm"
        return [
            folder
            for folder in sorted({os.path.realpath(each) for each in wanted if os.path.isdir(each)})
            if not any(places.within(each, folder) for each in (self.workspace, str(self._scratch)))
            and not places.within(folder, self.workspace)
        ]

    def _start(self) -> None:
        self.holder = NamespaceHolder(self._caches)
        self.ports = PortForwarder(self.holder)

    def take_weaknesses(self) -> list[system.MissingFeature]:
        """What this system keeps the sandbox from giving. Only the first call returns any."""
        taken, self._unreported = self._unreported, []
        return taken

    def wall(self, spec: SandboxSpec, cmd: str = "", watch: str = "") -> "Confined":
        return Confined(self, next(self._numbers), spec, cmd, watch)

    def close(self) -> None:
        self.holder.close()
        self.ports.refresh()

    def variables(self, command: "Confined") -> Mapping[str, str]:
        offline = {} if command.spec.network else NO_RETRIES
        return self._variables | offline | secret_files.without_logins(command.spec.hidden, self._control)

    def launch(self, command: "Confined", cwd: str) -> list[str]:
        """The program and arguments that confine what follows them, as the command's spec says."""
        if not self.holder.is_alive:
            self._start()
        spec = self._with_mounts(command.spec, command.cmd, cwd)
        control, number = str(self._control), str(command.number)
        Path(confine.spec_file(control, number)).write_bytes(dump_spec(spec))
        self.ports.watch()
        arguments = [control, number, str(self.holder.pid), self.holder.sandbox, command.watch]
        return [*bubblewrap.jail_program(confine), *arguments]

    def _with_mounts(self, spec: SandboxSpec, cmd: str, cwd: str) -> SandboxSpec:
        writable = [folder for folder in needed_folders(spec) if not places.within(folder, self.workspace)]
        if not places.within_any(self.workspace, writable):
            writable.append(self.workspace)
        own = self._own_places(writable)
        above = {each for path in own for each in places.ancestors(path) if places.within_any(each, writable)}
        read_only = {path for path in spec.read_only if places.within_any(path, writable)}
        private = (*self._caches, self._tmpdir)
        needed = [*writable, *private, cwd, places.home(), *guards.installation()]
        return replace(
            spec,
            read_only=tuple(sorted({*own, *read_only})),
            hidden=tuple(sorted(set(spec.hidden))),
            writable=tuple(writable),
            private=tuple(each for each in private if not places.within_any(each, writable)),
            tmp=str(self.tmp.folder),
            shown_in_tmp=tuple(self.tmp.real_names(needed, cmd)),
            pinned=tuple(sorted(above - {*writable})),
            # Where nesting is known not to work, the user has been told so, and the command runs without.
            must_nest=not landlock.can_confine() and system.can_nest(),
        )

    def _own_places(self, writable: list[str]) -> list[str]:
        """bash-agent's files within the command's reach. Missing ones are made, for a mount to guard."""
        program = [path for path in guards.installation() if not places.within(self.workspace, path)]
        own = guards.own_places([str(self._control), str(self._scratch / "undo"), *program])
        own = [
            path for path in own if places.within_any(path, writable) or places.within(self.workspace, path)
        ]
        for path in own:
            if not os.path.lexists(path):
                make_private_dir(Path(path))
        return own


@dataclass(frozen=True)
class Confined(Wall):
    """The wall that puts one run of one command into the sandbox."""

    sandbox: Sandbox
    number: int
    spec: SandboxSpec
    cmd: str
    watch: str = ""
    """The folder for its undo monitor, if its changes are saved."""
    is_sandbox = True

    def variables(self, cmd: str) -> Mapping[str, str]:
        return self.sandbox.variables(self)

    def prefix(self, cwd: str) -> Sequence[str]:
        return self.sandbox.launch(self, cwd)

    def on_disk(self, path: str) -> str:
        return self.sandbox.tmp.on_disk(path)

    @cached_property
    def refused(self) -> dict[Need, bool]:
        """Once it has run: what it was refused, each with whether the process that asked then failed."""
        return self.sandbox.log.take_refused(self.number, self.sandbox.ports.refresh().values())


def why_no_sandbox(workspace: Path) -> str | None:
    with tempfile.TemporaryDirectory(prefix="bash-agent-") as scratch:
        try:
            Sandbox(workspace, Path(scratch), os.environ).close()
        except SandboxUnavailable as error:
            return str(error)
    return None
