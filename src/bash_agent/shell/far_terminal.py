"""A terminal for a command on a machine that has only bash.

`ssh -t` and `exec -t` would merge the command's streams with its terminal. So the supervisor starts in a
session that has a terminal, and a second session, which has none, carries its three streams through named
pipes.
"""

import contextlib
import os
import signal
import subprocess
import termios
import time
from collections.abc import Mapping

from bash_agent.shell.process import Listening, Pty, ready
from bash_agent.shell.scripts import BOOTSTRAP, block
from bash_agent.shell.targets import Target

# Plain enough for any login shell, as BOOTSTRAP is. $0 names the pipes' folder, and $1 is BOOTSTRAP.
_WITH_TERMINAL = (
    'd=${TMPDIR:-/tmp}/$0; [ -t 0 ] && hash cat rm mkfifo && mkdir -m 700 "$d" || exit; '
    'tidy() { rm -r "$d"; }; trap tidy EXIT; mkfifo "$d/0" "$d/1" "$d/2" && printf "<%s>" "$0" && '
    'exec 7<&0 <"$d/0" >"$d/1" 2>"$d/2" && tidy && exec "$BASH" --norc -c "$1"'
)
_CARRIER = """
d=${TMPDIR:-/tmp}/%s
exec 3>"$d/0" 4<"$d/1" 5<"$d/2" || exit
cat <&0 >&3 2>/dev/null 4<&- 5<&- &
exec 3>&-
cat <&5 >&2 &
cat <&4
wait $!
"""
_START_SECONDS = 30


class FarTerminal(Pty):
    """The client that leads to the far terminal sits on this one."""

    is_far = True

    def __init__(self, target: Target, env: Mapping[str, str], keyboard: int) -> None:
        super().__init__()
        self.name = ""  # the supervisor finds it open already
        self._folder = f"bash-agent-{os.urandom(12).hex()}"
        self.prelude = block((_CARRIER % self._folder).encode("ascii"))
        super().fit(keyboard)
        os.set_blocking(self._slave, True)
        try:
            self._client = subprocess.Popen(
                target.argv_on_terminal(["bash", "--norc", "-c", _WITH_TERMINAL, self._folder, BOOTSTRAP]),
                stdin=self._slave,
                stdout=self._slave,
                stderr=subprocess.DEVNULL,
                env=env,
                cwd="/",
                start_new_session=True,
            )
        finally:
            os.close(self._slave)  # so that the client's end is the end of `master`

    @classmethod
    def open(cls, target: Target, env: Mapping[str, str], keyboard: int) -> "FarTerminal | None":
        """None where the server gives no terminal, or a program or a temporary folder is missing."""
        terminal = cls(target, env, keyboard)
        if terminal._has_started():
            return terminal
        terminal.close()
        return None

    def _has_started(self) -> bool:
        """What the far side's start-up files print is skipped."""
        mark, seen, deadline = f"<{self._folder}>".encode(), b"", time.monotonic() + _START_SECONDS
        with contextlib.suppress(OSError):
            while (left := deadline - time.monotonic()) > 0 and ready([self.master], None, left):
                if not (data := os.read(self.master, 2**16)):
                    break
                if mark in (seen := seen[-len(mark) :] + data):
                    return True
        return False

    def listening(self) -> Listening:
        """The far terminal's modes cannot be seen from here."""
        return Listening()

    def fit(self, terminal: int) -> None:
        with contextlib.suppress(termios.error):
            if termios.tcgetwinsize(terminal) != termios.tcgetwinsize(self.master):
                super().fit(terminal)
                self._client.send_signal(signal.SIGWINCH)

    def close(self) -> None:
        self._client.kill()
        self._client.wait()
        os.close(self.master)
