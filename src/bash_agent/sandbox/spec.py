"""What a confined command may do."""

import marshal
import os
from collections.abc import Sequence
from dataclasses import dataclass

from bash_agent.changes import places
from bash_agent.core import Need
from bash_agent.sandbox.secret_files import login_files

# They sign in with keys, agents and helpers, none of which the sandbox can give by itself.
_SIGN_IN = {"gh", "glab", "ssh", "scp", "sftp", "rsync"}


@dataclass(frozen=True)
class SandboxSpec:
    """The limits of one confined command, filled in by three stages. Paths are absolute.

    A proposal sets what the user is told of: the first four fields. `Confinement.with_guards` adds what must
    be protected at the moment that the command runs, and `Sandbox.launch` derives the mounts from both.
    """

    network: bool = False
    """It shares the machine's network, in place of the sandbox's private loopback."""
    secrets: tuple[str, ...] = ()
    """The secret files that it may read. One in the workspace stands for all there."""
    paths: tuple[str, ...] = ()
    """What it may change although that is outside the workspace, or guarded inside."""
    guarded: bool = True
    """False under `--sandbox` after a yes: it may then read all, and change all of the workspace."""

    read_only: tuple[str, ...] = ()
    """What it may not change inside a writable folder, such as git's hooks."""
    hidden: tuple[str, ...] = ()
    """Secret files and folders, which are covered with blank ones."""
    secret_patterns: tuple[str, ...] = ()
    """For secrets that nobody has listed: a regex for their names and one for exempt paths, or neither."""

    writable: tuple[str, ...] = ()
    """The real folders that it may change: the workspace, and those that hold `paths`."""
    private: tuple[str, ...] = ()
    """Folders whose changes stay in the sandbox: the caches and $TMPDIR."""
    tmp: str = ""
    """The folder that it sees as /tmp."""
    shown_in_tmp: tuple[str, ...] = ()
    """The names of the real /tmp's entries that show there, read-only."""
    pinned: tuple[str, ...] = ()
    """Folders that it may not rename or remove, because bash-agent's own files lie below them."""
    must_nest: bool = False
    """It may not run without a user namespace of its own, which makes up for a missing Landlock."""
    linked_secrets: tuple[tuple[int, int, int], ...] = ()
    """Set only by a rehearsal: the inode, size and date of each hidden file that has other hard links."""

    def folders(self) -> list[str]:
        return needed_folders(self)


def least_spec(needs: Sequence[Need], cwd: str) -> SandboxSpec | None:
    """The narrowest that meets the needs. None if they can be met only outside the sandbox."""
    kinds = {need.kind for need in needs}
    programs = sorted({need.subject.split(" ")[0] for need in needs if need.kind == "network"})
    logins = [path for program in programs for path in login_files(program)]

    def subjects(kind: str) -> tuple[str, ...]:
        named = (os.path.expanduser(need.subject) for need in needs if need.kind == kind)
        return tuple(dict.fromkeys(os.path.realpath(os.path.join(cwd, path)) for path in named))

    spec = SandboxSpec("network" in kinds, (*subjects("secrets"), *logins), subjects("files"))
    is_system = any(
        folder == "/" or places.within_any(folder, ("/dev", "/proc", "/sys"))
        for folder in needed_folders(spec)
    )
    return None if "outside" in kinds or _SIGN_IN.intersection(programs) or is_system else spec


def needed_folders(spec: SandboxSpec) -> list[str]:
    """Those that hold `spec.paths`. Most programs replace a file rather than write to it."""
    nearest = set(map(places.nearest_folder, spec.paths))
    return [folder for folder in sorted(nearest) if not places.within_any(folder, nearest - {folder})]


def allows_change(spec: SandboxSpec, guarded: str) -> bool:
    """Whether `spec.paths` lifts the guard on a path."""
    if f"{os.path.dirname(guarded)}/*" in spec.paths:
        return True
    return any(places.within(path, guarded) or places.within(guarded, path) for path in spec.paths)


def dump_spec(spec: SandboxSpec) -> bytes:
    """For `jail.view.load_spec`."""
    return marshal.dumps(vars(spec))
