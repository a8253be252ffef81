"""One conversation's sandbox."""

import itertools
import marshal
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from bash_agent.changes import places
from bash_agent.paths import make_private_dir
from bash_agent.sandbox import bubblewrap, guards, system, tool_settings
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.sandbox.confined import Confined
from bash_agent.sandbox.jail import confine, landlock
from bash_agent.sandbox.keeper import Keeper
from bash_agent.sandbox.log import Log
from bash_agent.sandbox.ports import Ports
from bash_agent.sandbox.private_tmp import PrivateTmp
from bash_agent.sandbox.spec import SandboxSpec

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
        (self._control / "blank").mkdir(mode=0o500, exist_ok=True)
        (self._control / "blank.txt").touch(mode=0)
        self.tmp, self.log = PrivateTmp(self._scratch / "private-tmp"), Log(self._control / "log")
        self._tmpdir = str(make_private_dir(self._scratch / "tmp"))
        self._variables = {"TMPDIR": self._tmpdir, **tool_settings.NO_UPDATE_CHECKS}
        self._caches = self._find_caches(environment)
        self._untold = system.weaknesses()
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
        self.keeper = Keeper(self._caches)
        self.ports = Ports(self.keeper)

    def take_weaknesses(self) -> list[system.Lack]:
        """What this system keeps the sandbox from giving. Only the first call tells."""
        taken, self._untold = self._untold, []
        return taken

    def wall(self, spec: SandboxSpec, cmd: str = "", watch: str = "") -> Confined:
        return Confined(self, next(self._numbers), spec, cmd, watch)

    def close(self) -> None:
        self.keeper.close()
        self.ports.refresh()

    def variables(self, command: Confined) -> Mapping[str, str]:
        offline = {} if command.spec.network else tool_settings.NO_RETRIES
        return self._variables | offline | tool_settings.without_logins(command.spec.hidden, self._control)

    def entry(self, command: Confined, cwd: str) -> list[str]:
        """The program and arguments that confine what follows them."""
        if not self.keeper.is_alive:
            self._start()
        spec, extra = command.spec, command.spec.folders()
        writable = [folder for folder in extra if not places.within(folder, self.workspace)]
        writable += [self.workspace] * (not places.within_any(self.workspace, writable))
        program = [path for path in guards.installation() if not places.within(self.workspace, path)]
        own = guards.own_places([str(self._control), str(self._scratch / "undo"), *program])
        own = [
            path for path in own if places.within_any(path, writable) or places.within(self.workspace, path)
        ]
        for path in filter(lambda path: not os.path.lexists(path), own):
            make_private_dir(Path(path))
        above = {each for path in own for each in places.ancestors(path) if places.within_any(each, writable)}
        read_only = {path for path in command.spec.read_only if places.within_any(path, writable)}
        needed = [*writable, *self._caches, cwd, places.home(), self._tmpdir, *guards.installation()]
        orders = {
            "keeper": [str(self.keeper.pid), self.keeper.sandbox],
            "number": [str(command.number)],
            "watch": [command.watch] * bool(command.watch),
            "guarded": ["from hard links"] * spec.guarded,
            "network": ["shared"] * spec.network,
            # What stands in for Landlock is a must, unless the user was told that it is missing too.
            "nested": ["promised"] * (not landlock.can_confine() and system.can_nest()),
            "writable": writable,
            "private": [
                each for each in (*self._caches, self._tmpdir) if not places.within_any(each, writable)
            ],
            "tmp": [str(self.tmp.folder)],
            "shown": self.tmp.real_names(needed, command.cmd),  # the entries of the real /tmp
            "pinned": sorted(above - {*writable}),  # or they could be swapped for other folders
            "read_only": sorted({*own, *read_only}),
            "hidden": sorted(set(command.spec.hidden)),
            "secret_patterns": command.spec.secret_patterns,
            "blank": [str(self._control / name) for name in ("blank.txt", "blank")],  # shown in their place
        }
        (file := self._control / f"orders-{command.number}").write_bytes(marshal.dumps(orders))
        self.ports.watch()
        return [*bubblewrap.jail_program(confine), str(file), str(self.log.path)]


def why_no_sandbox(workspace: Path) -> str | None:
    with tempfile.TemporaryDirectory(prefix="bash-agent-") as scratch:
        try:
            Sandbox(workspace, Path(scratch), os.environ).close()
        except SandboxUnavailable as error:
            return str(error)
    return None
