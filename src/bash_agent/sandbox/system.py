"""Which features for previews and the sandbox this system is missing, found by trying them."""

import contextlib
import errno
import functools
import os
import tempfile
from pathlib import Path
from typing import NamedTuple

from bash_agent.sandbox.bubblewrap import FeatureKind, Jail, SandboxUnavailable
from bash_agent.sandbox.jail import landlock, namespaces, seccomp
from bash_agent.sandbox.preview import Previewer
from bash_agent.sandbox.read_only import on_own_thread


class MissingFeature(NamedTuple):
    kind: FeatureKind
    text: str
    """The cause, and the fix or what follows from it."""
    blocks: bool
    """There is no preview, and mostly no sandbox either."""
    problem: str = ""
    """`text` without the advice to run `doctor --fix`, where it has that."""


def missing_features() -> list[MissingFeature]:
    """Empty if all is there. Each call tries anew, so it also tells whether a fix has worked."""
    with tempfile.TemporaryDirectory(prefix="bash-agent-") as folder:
        try:
            Previewer(Path(folder)).probe()
        except SandboxUnavailable as error:
            return [MissingFeature(error.kind, str(error), True, error.problem)]
    return weaknesses()


def weaknesses() -> list[MissingFeature]:
    """The missing features that a working sandbox makes up for only in part."""
    found = []
    if not landlock.can_confine():
        cause = "is old" if landlock.abi() else "is off"
        text = f"Landlock {cause}: a program that tries can write to a FIFO outside the sandbox"
        text += "." if can_nest() else ", or use the rights of another confined command."
        found.append(MissingFeature("landlock", text, False))
    if _is_listener_taken():
        text = "Seccomp's listener is taken, so no debugger works in the sandbox or a preview."
        found.append(MissingFeature("listener", text, False))
    return found


@functools.cache
def can_nest() -> bool:
    """Whether a user namespace can be made inside bubblewrap's."""
    try:
        jail = Jail(namespaces, [])
    except SandboxUnavailable:
        return False
    with contextlib.closing(jail):
        return bool(jail.channel.recv(1))


def _is_listener_taken() -> bool:
    try:
        os.close(on_own_thread(lambda: seccomp.install(seccomp.rules(seccomp.NOTIFY, "keyctl"))))
    except OSError as error:
        return error.errno == errno.EBUSY
    return False
