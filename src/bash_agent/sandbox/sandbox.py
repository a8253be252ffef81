"""One conversation's sandbox."""

import contextlib
import glob
import itertools
import os
import re
import socket
import tempfile
import weakref
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from bash_agent.changes import places
from bash_agent.core import Need, SandboxSpec
from bash_agent.paths import cache_dir, make_private_dir
from bash_agent.programs import distrust
from bash_agent.sandbox import bubblewrap, guards, logins, resolver_files, secret_files, system
from bash_agent.sandbox.broker.keys import Keys
from bash_agent.sandbox.broker.server import Broker
from bash_agent.sandbox.bubblewrap import SandboxUnavailable
from bash_agent.sandbox.caches import Caches, Filled
from bash_agent.sandbox.holder import NamespaceHolder, PortForwarder
from bash_agent.sandbox.jail import confine, landlock, view
from bash_agent.sandbox.permits import Permit
from bash_agent.sandbox.private_tmp import PrivateTmp
from bash_agent.sandbox.refusals import Refusals
from bash_agent.sandbox.repositories import Steering
from bash_agent.sandbox.spec import (
    allows_change,
    dump_spec,
    in_upper_layer,
    neighbours,
    opened_folders,
    upper_layers,
)
from bash_agent.sandbox.tool_settings import Cache, ToolSettings
from bash_agent.sandbox.trusted_programs import TrustedPrograms
from bash_agent.shell.interfaces import Wall

# Or every command would want its registry.
NO_UPDATE_CHECKS = {"NPM_CONFIG_UPDATE_NOTIFIER": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
# Or an interactive program would be refused its history, and be taken for one that needs more.
_HISTORY_FILES = "HISTFILE PYTHON_HISTORY NODE_REPL_HISTORY SQLITE_HISTORY PSQL_HISTORY LESSHISTFILE"
_SHARED_MEMORY = "/dev/shm"
_SSH_SETTINGS = "/etc/ssh/ssh_config.d/*.conf"


class Sandbox:
    """Raises `SandboxUnavailable` unless a command can really be run in it."""

    def __init__(
        self, workspace: Path, scratch: Path, environment: Mapping[str, str], *, keeps_caches: bool = True
    ) -> None:
        """`environment` is the one that the user started with."""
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
        self._environment, self._keeps_caches = environment, keeps_caches
        ssh_agent = str(self._scratch / "ssh-agent")
        # The user's own tmux server is out of reach, so confined commands share one of their own.
        self._variables = {
            "TMPDIR": self._tmpdir,
            "TMUX_TMPDIR": self._tmpdir,
            "TMUX": "",
            **{name: f"{self._tmpdir}/.{name.lower()}" for name in _HISTORY_FILES.split()},
            **NO_UPDATE_CHECKS,
            **resolver_files.VARIABLES,
        }
        self._defaults = {"SSH_AUTH_SOCK": ssh_agent, "UV_LINK_MODE": "copy"}
        """Unless the shell has them. uv cannot link from its cache, which is another mount."""
        self._unreported = system.weaknesses()
        self._numbers = itertools.count()
        self._start()
        keys = Keys(TrustedPrograms(environment, self.workspace), environment, ssh_agent)
        sandbox = weakref.proxy(self)  # or the broker's thread would keep it alive
        self.broker = Broker(
            str(self._control / confine.BROKER), keys, lambda: sandbox.ports.refresh().values()
        )
        self._close_broker = weakref.finalize(self, self.broker.close)
        try:
            bubblewrap.check([*self.wall(SandboxSpec()).prefix("/"), "/bin/sh", "-c", ":"])
        except SandboxUnavailable:
            self.close()
            raise

    def _start(self) -> None:
        self.holder = NamespaceHolder(str(make_private_dir(self._control / "layers")))
        self.ports = PortForwarder(self.holder)
        self.caches = Caches(self.holder, self.workspace, lasting=self._keeps_caches)
        self._name_servers: list[str] = []

    def take_weaknesses(self) -> list[system.MissingFeature]:
        """What this system keeps the sandbox from giving. Only the first call returns any."""
        taken, self._unreported = self._unreported, []
        return taken

    def wall(
        self,
        spec: SandboxSpec,
        cmd: str = "",
        watch: str = "",
        permit: Permit | None = None,
        tools: ToolSettings | None = None,
    ) -> "Confined":
        """Without a `permit` it reaches no host. `tools` are as the shell now has them."""
        distrust(*spec.folders)
        tools = tools or ToolSettings(self._environment, self._environment, self.workspace)
        return Confined(
            self,
            next(self._numbers),
            spec,
            cmd,
            watch,
            permit or Permit(),
            tools,
            opened_folders(spec, self.workspace),
        )

    def end_processes(self) -> None:
        """The next command starts it anew."""
        self.holder.close()
        self.caches.close()
        self.ports.refresh()

    def close(self) -> None:
        self.end_processes()
        self._close_broker()

    def variables(self, command: "Confined") -> Mapping[str, str]:
        tools, spec = command.tools, command.spec
        unset = {name: value for name, value in self._defaults.items() if not tools.variables.get(name)}
        proxies = {} if spec.network else tools.proxies()[1]
        past_logins = logins.variables_past(spec.hidden, self._scratch)
        return self._variables | unset | tools.redirections() | proxies | past_logins

    def revive(self) -> None:
        if not self.holder.is_alive:
            self.caches.close()
            self._start()

    def launch(self, command: "Confined", cwd: str) -> list[str]:
        """The program and arguments that confine what follows them, as the command's spec says."""
        self.revive()
        spec = self._with_names(self._with_mounts(command, cwd))
        control, number = str(self._control), str(command.number)
        Path(confine.spec_file(control, number)).write_bytes(dump_spec(spec))
        if command.watch:
            Path(confine.judged_file(control, number)).touch()
        command.permit.proxies, command.permit.logins = command.tools.proxies()[0], spec.logins
        self.broker.permits[command.number] = command.permit
        self.ports.watch()
        arguments = [control, number, str(self.holder.pid), self.holder.sandbox, command.watch]
        return [*bubblewrap.jail_program(confine), *arguments]

    def returned(self, command: "Confined") -> None:
        Path(confine.judged_file(str(self._control), command.number)).unlink(missing_ok=True)

    def take_filled(self, command: "Confined") -> list[Filled]:
        quiet = [_SHARED_MEMORY, *([] if "gnupg" in command.cmd else [secret_files.gpg_folder()])]
        return [*self.caches.take_filled(command.tools.main_cache, quiet, command.cmd)]

    def _with_names(self, spec: SandboxSpec) -> SandboxSpec:
        """A laptop's name servers change with its network."""
        for address in [each for each in resolver_files.name_servers() if each not in self._name_servers]:
            self._name_servers.append(address)
            with contextlib.suppress(OSError):
                server = self.holder.descriptor("name server", address, len(self._name_servers))
                self.broker.serve_names(socket.socket(fileno=server))
        copies = {} if spec.network else resolver_files.copies()
        if os.geteuid():  # root's files seem to be nobody's, and ssh refuses to include such a file
            copies |= {path: guards.text_of(path) for path in map(os.path.realpath, glob.glob(_SSH_SETTINGS))}
        unchanged = (each for each in copies.items() if not places.within_any(each[0], spec.writable))
        return replace(spec, copies=(*spec.copies, *unchanged), name_servers=tuple(self._name_servers))

    def _with_mounts(self, command: "Confined", cwd: str) -> SandboxSpec:
        spec, workspace = command.spec, self.workspace
        roots, opened = (workspace, *spec.folders), command.opened
        whole = {*roots, *spec.for_git}
        writable = sorted(places.outermost(whole) | {*opened, *dict(spec.draft_layers)})
        read_only = {*neighbours(spec, opened)} - {*whole, *opened}
        read_only |= {path for path in spec.read_only if places.within_any(path, writable)}
        writable += [each for each in whole - {*writable} if places.within_any(each, read_only - {each})]
        layers, kept = self._layers(command, [*roots, *spec.paths], opened)
        writable += [each for each in whole - {*writable} if places.within_any(each, layers)]
        if places.within_any(store := os.path.realpath(cache_dir()), layers) and os.path.isdir(store):
            # It is made read-only below. A layer cannot show the folder that holds it.
            writable += [store] if not spec.draft or places.within_any(store, dict(spec.draft_layers)) else []
        own = self._own_places(writable)
        above = {each for path in own for each in places.ancestors(path) if places.within_any(each, writable)}
        needed = [*writable, *layers, cwd, places.home(), *guards.installation()]
        return replace(
            spec,
            folders=(*roots, *opened),
            read_only=tuple(sorted({*own, *read_only, *kept} - layers.keys())),
            hidden=tuple(sorted(set(spec.hidden))),
            writable=tuple(writable),
            layers=tuple(layers.items()),
            tmp=str(self.tmp.folder),
            shown_in_tmp=tuple(self.tmp.real_names(needed, command.cmd)),
            pinned=tuple(sorted(above - {*writable})),
            # Where nesting is known not to work, the user has been told so, and the command runs without.
            must_nest=not landlock.can_confine() and system.can_nest(),
        )

    def private_caches(self, tools: ToolSettings, cmd: str, real: Collection[str]) -> list[Cache]:
        """A cache in a `real` folder is written like the rest of it, unless that is the whole home folder."""
        real = [each for each in real if not places.within(places.home(), each)]
        closed = [*real, *places.NOT_FILES, str(self._scratch), *guards.own_places([])]
        return [
            cache
            for cache in tools.caches(cmd)
            if not places.within_any(cache.folder, closed)
            if not any(places.within(each, cache.folder) for each in (places.home(), str(self._scratch)))
        ]

    def _layers(
        self, command: "Confined", real: list[str], opened: list[str]
    ) -> tuple[dict[str, str], list[str]]:
        """With what stays read-only in them."""
        caches = [
            each
            for each in self.private_caches(command.tools, command.cmd, real)
            if each.folder not in opened and each.folder not in command.spec.drafted_caches
        ]
        passing = [Cache(_SHARED_MEMORY)]
        with contextlib.suppress(OSError):  # gpg writes locks beside its keys, even to sign
            names = os.listdir(gpg := secret_files.gpg_folder())
            unwritten = (name for name in names if not re.fullmatch(secret_files.WRITTEN_BY_GPG, name))
            passing.append(Cache(gpg, kept=tuple(f"{gpg}/{name}" for name in unwritten)))
        passing = [
            each
            for each in passing
            if not places.within_any(each.folder, real[1:]) and each.folder not in opened
        ]
        layers = self.caches.layers(caches) | self.caches.layers(passing, lasting=False)
        kept = [path for each in (*caches, *passing) if each.folder in layers for path in each.kept]
        read_only = [path for path in kept if not allows_change(command.spec, path)]
        return layers | {self._tmpdir: self._tmpdir}, read_only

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
    watch: str
    """The folder for its undo monitor, if its changes are saved."""
    permit: Permit
    tools: ToolSettings
    opened: list[str]
    """From `opened_folders`, before the command has made any."""
    steering: Steering | None = None
    """Its repositories as they were before it, if it is guarded."""
    is_sandbox = True

    def variables(self, cmd: str) -> Mapping[str, str]:
        return self.sandbox.variables(self)

    def prefix(self, cwd: str) -> Sequence[str]:
        return self.sandbox.launch(self, cwd)

    def on_disk(self, path: str) -> str:
        uppers = upper_layers(self.spec.draft, dict(self.spec.draft_layers))
        return in_upper_layer(path, uppers) or self.sandbox.tmp.on_disk(path)

    def has_failed(self, exit_code: int | None) -> bool:
        """Once it has run: as a whole, or in a part that was refused a host."""
        _ = self.refused  # reads the log
        return bool(exit_code) or self.number in self.sandbox.log.failed_without_host

    @cached_property
    def refused(self) -> dict[Need, bool]:
        """Once it has run: what it was refused, each with whether that left work undone."""
        return self.sandbox.log.take_refused(self.number, self.sandbox.ports.refresh().values())


def why_no_sandbox(workspace: Path) -> str | None:
    with tempfile.TemporaryDirectory(prefix="bash-agent-") as scratch:
        try:
            Sandbox(workspace, Path(scratch), os.environ, keeps_caches=False).close()
        except SandboxUnavailable as error:
            return str(error)
    return None
