"""Whether an approved command can be recorded here, and the wall that has it recorded."""

import errno
import functools
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from bash_agent.sandbox import bubblewrap
from bash_agent.sandbox.recording import journal, launch
from bash_agent.shell.interfaces import Wall

_PROBE_SECONDS = 10


@dataclass(frozen=True)
class Recorded(Wall):
    watch: str
    """The folder that the undo monitor shares with the agent."""

    def prefix(self, cwd: str) -> Sequence[str]:
        return [*bubblewrap.jail_program(launch), self.watch]


@functools.cache
def why_no_recording() -> str | None:
    """Found by recording a command."""
    if sys.platform != "linux":
        return "recording needs Linux"
    try:
        with tempfile.TemporaryDirectory(prefix="bash-agent-") as top:
            (watch := Path(top, "store/watches/probe")).mkdir(parents=True)
            for name in (journal.JOURNAL, journal.OWNER, journal.MONITOR):
                (watch / name).touch()
            (watch / journal.ORDERS).write_text(json.dumps({"room": 0, "waived": [], "excluded": []}))
            done = subprocess.run(
                [*Recorded(str(watch)).prefix(top), "/bin/sh", "-c", ": > made"],
                cwd=top,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_PROBE_SECONDS,
                start_new_session=True,
            )
            kinds = [record[0] for record in journal.records((watch / journal.JOURNAL).read_bytes())]
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"recording does not work here ({error})"
    if "old" in kinds and not done.returncode:
        return None
    if os.strerror(errno.EBUSY).encode() in done.stderr:
        return "another program has seccomp's listener"
    return (
        "this system lets no process watch another"
        if "obstacle" in kinds
        else "seccomp cannot hold calls here"
    )
