"""How far a confined command may go beyond changing the workspace."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from bash_agent.changes import places
from bash_agent.core import Need
from bash_agent.sandbox.tool_settings import login_files

# They sign in with keys, agents and helpers, none of which the sandbox can give by itself.
_SIGN_IN = {"gh", "glab", "ssh", "scp", "sftp", "rsync"}


@dataclass(frozen=True)
class SandboxSpec:
    network: bool = False
    secrets: tuple[str, ...] = ()
    """The secret files that it may read. One in the workspace stands for all there."""
    paths: tuple[str, ...] = ()
    """What it may change although that is outside the workspace, or guarded inside."""
    guarded: bool = True
    """False under `--sandbox` after a yes: it may then read all, and change all of the workspace."""
    read_only: tuple[str, ...] = ()
    hidden: tuple[str, ...] = ()
    secret_patterns: tuple[str, ...] = ()

    @classmethod
    def least(cls, needs: Sequence[Need], cwd: str) -> "SandboxSpec | None":
        """None if the needs can be met only outside the sandbox."""
        kinds = {need.kind for need in needs}
        programs = sorted({need.subject.split(" ")[0] for need in needs if need.kind == "network"})
        logins = [path for program in programs for path in login_files(program)]

        def subjects(kind: str) -> tuple[str, ...]:
            named = (os.path.expanduser(need.subject) for need in needs if need.kind == kind)
            return tuple(dict.fromkeys(os.path.realpath(os.path.join(cwd, path)) for path in named))

        spec = cls("network" in kinds, (*subjects("secrets"), *logins), subjects("files"))
        is_system = any(
            folder == "/" or places.within_any(folder, ("/dev", "/proc", "/sys")) for folder in spec.folders()
        )
        return None if "outside" in kinds or _SIGN_IN.intersection(programs) or is_system else spec

    def folders(self) -> list[str]:
        """Most programs replace a file rather than write to it, so they need its folder."""
        nearest = set(map(places.nearest_folder, self.paths))
        return [folder for folder in sorted(nearest) if not places.within_any(folder, nearest - {folder})]

    def allows(self, guarded: str) -> bool:
        if f"{os.path.dirname(guarded)}/*" in self.paths:
            return True
        return any(places.within(path, guarded) or places.within(guarded, path) for path in self.paths)
