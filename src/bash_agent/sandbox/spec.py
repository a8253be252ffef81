"""From what a command needs to a `SandboxSpec`, and what a spec allows."""

import marshal
import os
from collections.abc import Sequence

from bash_agent.changes import places
from bash_agent.core import Need, SandboxSpec
from bash_agent.sandbox.secret_files import login_files

# They sign in with keys, agents and helpers, none of which the sandbox can give by itself.
_SIGN_IN = {"gh", "glab", "ssh", "scp", "sftp", "rsync"}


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
