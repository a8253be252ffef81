"""The near end: starting `bash-agent gate` through the target's own client, and calling it."""

import base64
import collections
import contextlib
import os
import termios
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.remote import protocol
from bash_agent.remote.protocol import Broken, Console, Context, Wire, decoded
from bash_agent.shell.bash import Bash
from bash_agent.shell.interfaces import Listening, Stream, Watcher
from bash_agent.shell.process import ready, start_with_pipes, wait_or_kill
from bash_agent.shell.scripts import block
from bash_agent.shell.targets import TargetError, unreachable

Hear = Callable[[str, Any], None]
"""Takes a frame that is neither output nor the end of a call."""

_ABSENT = 100
# pipx and uv install into ~/.local/bin, which not every profile puts on the PATH.
_LAUNCHER = f"""
status={_ABSENT} tried=
for program in "$(type -P bash-agent)" ~/.local/bin/bash-agent /usr/local/bin/bash-agent; do
  [ -x "$program" ] && ! [ "$program" -ef "$tried" ] || continue
  tried=$program
  "$program" gate {protocol.VERSION}
  status=$?
  case $status in 1|2|126|127) ;; *) break;; esac
done
exit $status
"""
_START_SECONDS = 60
_STOP_SECONDS = 10
_KEPT_STDERR = 1000
_MOST_ERROR_CHARS = 2000


class NoGate(TargetError):
    """bash runs there, but bash-agent does not."""

    def __init__(self, why: str, *, is_other: bool = True) -> None:
        super().__init__(why)
        self.is_other = is_other
        """There is a copy, which an installer must be told to replace."""


class Dropped(TargetError):
    """The connection ended during a call."""


class _Client:
    """One run of `ssh`, `docker` or `podman`, with the far end behind it."""

    def __init__(self, bash: Bash) -> None:
        self.popen = popen = start_with_pipes(bash.target.argv(), bash.environment)
        assert popen.stdin and popen.stdout and popen.stderr
        self._pipes = popen.stdin, popen.stdout, popen.stderr
        self.wire = Wire(popen.stdout.fileno(), popen.stdin.fileno())
        self._readers = [popen.stderr.fileno(), self.wire.incoming]
        self.stderr = b""
        self.closed = threading.Event()
        self.frames: collections.deque[tuple[str, Any]] = collections.deque()
        self.wire.send_bytes(bash.target.prelude + block(_LAUNCHER.encode("ascii")))

    def greet(self, cancel: Cancel) -> None:
        """Skips whatever the far side's start-up files print."""
        seen, deadline = b"", time.monotonic() + _START_SECONDS
        while protocol.GREETING not in seen:
            cancel.check()
            if time.monotonic() > deadline:
                raise Broken(f"no answer in {_START_SECONDS} s")
            seen = seen[-len(protocol.GREETING) :] + self.wait(POLL_SECONDS)
        threading.Thread(target=self._ping, daemon=True).start()

    def _ping(self) -> None:
        while not self.closed.wait(protocol.PING_SECONDS):
            if not self.wire.unsent:
                self.wire.send("ping")

    def wait(self, seconds: float, keyboard: int | None = None) -> bytes:
        """Pass on keys and unsent frames, and return what has arrived."""
        wire, data = self.wire, b""
        readers = [*self._readers, *([] if keyboard is None else [keyboard])]
        for descriptor in ready(readers, wire.outgoing if wire.unsent else None, seconds):
            if descriptor == wire.outgoing:
                wire.flush()
            elif descriptor == wire.incoming:
                data = wire.read()
            elif descriptor == keyboard:
                with contextlib.suppress(OSError):
                    if keys := os.read(descriptor, 2**16):
                        wire.send("keys", base64.b64encode(keys).decode())
            elif said := os.read(descriptor, 2**16):
                self.stderr = (self.stderr + said)[-_KEPT_STDERR:]
            else:
                self._readers.remove(descriptor)
        return data

    def close(self) -> None:
        """The far end takes the end of its input as the order to stop."""
        if self.closed.is_set():
            return
        self.closed.set()
        self.wire.shut()
        self._pipes[0].close()
        wait_or_kill(self.popen, 2)
        os.set_blocking(self._pipes[2].fileno(), False)
        self.stderr = (self.stderr + (self._pipes[2].read(2**16) or b""))[-_KEPT_STDERR:]
        for pipe in self._pipes:
            pipe.close()


class Link:
    """One call at a time. After a drop, the next call connects again and repeats the `opening` call."""

    def __init__(
        self,
        bash: Bash,
        opening: tuple[Any, ...],
        cancel: Cancel,
        mask: Callable[[str], str],
        *,
        attended: bool,
        context: Callable[[bool], Context] = lambda _is_new: Context(),
        hearer: Callable[[], Hear] = lambda: lambda _kind, _content: None,
    ) -> None:
        """Raises `NoGate`. `context` is told whether the far end is a new one.

        `hearer` serves each call that brings no `hear` of its own.
        """
        self.name = bash.target.name
        self._bash, self._opening, self._cancel, self._mask = bash, opening, cancel, mask
        self._attended, self._context, self._hearer = attended, context, hearer
        self._lock = threading.RLock()
        self._in_call = False
        self.facts: protocol.StoreFacts = self._connect()

    @property
    def is_up(self) -> bool:
        """Also takes in what the far end has said since the last call."""
        if self._lock.acquire(blocking=False):
            try:
                if not (self._in_call or self._client.closed.is_set()):
                    self._client.frames += self._client.wire.frames(self._client.wait(0))
                    while self._client.frames:
                        if (frame := self._client.frames.popleft())[0] != "jobs":
                            raise Broken
                        self._hearer()(*frame)
            except Broken:
                self._drop()
            finally:
                self._lock.release()
        return not self._client.closed.is_set()

    def call(
        self,
        name: str,
        *arguments: object,
        hear: Hear | None = None,
        watcher: Watcher | None = None,
        anew: bool = True,
    ) -> Any:
        """Reconnects after a drop, unless `anew` is off: for a call that a new far end could not serve."""
        with self._lock:
            if not self.is_up and anew:
                self._connect()
            return self._exchange(name, arguments, self._context(False), hear or self._hearer(), watcher)

    def close(self) -> None:
        with self._lock:
            self._client.close()

    def _connect(self) -> Any:
        bash = self._bash
        bash.target.connect(bash.scratch, bash.environment, self._attended)
        self._client = client = _Client(bash)
        weakref.finalize(self, client.close)
        bash.target.when_closed(client.close)
        try:
            decoded(None, None)  # loads pydantic while the far end starts
            client.greet(self._cancel)
            name, *arguments = self._opening
            return self._exchange(name, arguments, self._context(True), self._hearer(), None)
        except Broken as broken:
            client.close()
            raise self._why_not_started(str(broken)) from None
        except BaseException:
            client.close()
            raise

    def _why_not_started(self, cause: str) -> TargetError:
        status, said = self._client.popen.returncode, self._mask(self._client.stderr.decode(errors="replace"))
        if status in (125, 255):  # docker, podman or ssh itself has failed
            return unreachable(self._bash.target, said)
        if status == _ABSENT:
            return NoGate(f"bash-agent is not installed on {self.name}", is_other=False)
        if status == 2:
            return NoGate(f"bash-agent on {self.name} is of an incompatible version")
        cause = cause or "".join(said.strip().splitlines()[-1:]) or f"exit code {status}"
        return NoGate(f"bash-agent on {self.name} does not start ({cause[:200]})")

    def _drop(self) -> None:
        self._client.close()
        self._bash.target.close()

    def _exchange(
        self, name: str, arguments: Sequence[object], context: Context, hear: Hear, watcher: Watcher | None
    ) -> Any:
        self._in_call = True
        try:
            self._client.wire.send(
                "call", [name, arguments, context._replace(cancelled=self._cancel.requested)]
            )
            with contextlib.closing(_Watching(watcher)) as watching:
                for kind, content in self._frames(watching):
                    if kind == "return":
                        return decoded(protocol.CALLS[name][1], content)
                    if kind == "error":
                        error = self._error(*decoded(tuple[str, str], content))
                        break
                    if not watching.takes(kind, content):
                        hear(kind, content)
        except Broken as broken:
            self._drop()
            cause = f"was ended, as {broken}" if str(broken) else "dropped"
            raise Dropped(f"The connection to {self.name} {cause}.") from None
        except BaseException:  # the rest of this call's frames would be taken for the next one's
            self._client.close()
            raise
        finally:
            self._in_call = False
        raise error

    def _frames(self, watching: "_Watching") -> Iterator[tuple[str, Any]]:
        client, deadline = self._client, None
        while not client.closed.is_set():
            while client.frames:
                yield client.frames.popleft()
            if self._cancel.requested and deadline is None:
                deadline = time.monotonic() + _STOP_SECONDS
                client.wire.send("cancel", self._cancel.exit_signal)
            if deadline and time.monotonic() > deadline:
                raise Broken("it did not stop when told to")
            for frame in watching.news():
                client.wire.send(*frame)
            client.frames += client.wire.frames(client.wait(POLL_SECONDS, watching.keys))
        raise Broken

    def _error(self, name: str, message: str) -> BaseException:
        make = protocol.ERRORS.get(name, protocol.ERRORS["failure"])[1]
        return make(f"{self.name}: {self._mask(message[: 2 * _MOST_ERROR_CHARS])[:_MOST_ERROR_CHARS]}")


def console_of(watcher: Watcher) -> Console:
    if watcher.keyboard is None:
        return Console(None, watcher.full_screen)
    try:
        return Console(termios.tcgetwinsize(watcher.keyboard), watcher.full_screen)
    except termios.error:
        return Console((0, 0), watcher.full_screen)


class _Watching:
    """The far end gets the screen and the keys only in a call that runs a command, and only once."""

    def __init__(self, watcher: Watcher | None) -> None:
        self._waiting = watcher
        self._active: Watcher | None = None
        self._entered = contextlib.ExitStack()
        self._size: tuple[int, int] | None = None
        self._listening, self._has_let_go = Listening(), False
        self.keys: int | None = None

    def news(self) -> Iterator[tuple[str, object]]:
        """The frames that tell the far end what the user has done."""
        if not self._active:
            return
        self._active.tick()
        if (size := console_of(self._active).size) != self._size:
            self._size = size
            yield "size", size
        if not self._has_let_go and self._active.wants_background():
            self._has_let_go = True
            yield "let_go", None

    def takes(self, kind: str, content: Any) -> bool:
        if (kind, content) == ("watch", "start") and (watcher := self._waiting):
            self.keys = watcher.begin(None if watcher.keyboard is None else lambda: self._listening)
            self._entered.enter_context(watcher)
            self._active, self._waiting = watcher, None
        elif kind == "listening":
            self._listening = decoded(Listening, content)
        elif (kind, content) == ("watch", "end"):
            self.close()
        elif (kind, content) == ("watch", "silent") and self._active:
            self._active.silent()
        elif kind == "output" and self._active:
            stream, text = decoded(tuple[Stream, str], content)
            try:
                data = base64.b64decode(text)
            except ValueError:
                raise Broken("it sent output of the wrong form") from None
            self._active.output(stream, data)
        return kind in ("watch", "listening", "output")

    def close(self) -> None:
        self._active = self.keys = None
        self._entered.close()
