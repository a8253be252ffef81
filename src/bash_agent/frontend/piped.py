"""Reading what is piped to `-p`, however slow or long it is."""

import contextlib
import os
import select
import signal
import sys
import time
from collections.abc import Callable, Iterator

from bash_agent.app.session import Session
from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.errors import Interrupted, UsageError
from bash_agent.frontend.attachments import MAX_BYTES, as_text
from bash_agent.shell.capture import OutputFile
from bash_agent.ui.text import tell
from bash_agent.wording.text import format_size

_NAME = "The piped input"
_MOST_READ = 2**30
_MOST_SAVED = 64 * 2**20
# From this size on, fitting a request to the model's window may cut its middle out.
_WORTH_A_FILE = 100_000
_HEAD_CHARS, _TAIL_CHARS = 8000, 24_000
# A secret is recognised by the text around it, so the masker is given far more than will be sent.
_CONTEXT_BYTES = 2**18
_FIRST_NOTICE_SECONDS = 2
_INHERITED_PIPE_SECONDS = 20
_WRITER_ENDS_SECONDS = 1


class Piped:
    """The start and the end of the input, in bounded memory."""

    def __init__(self) -> None:
        self._start, self._end = bytearray(), b""
        self.size = 0
        self.has_ended = True

    def add(self, piece: bytes) -> None:
        if self.size < MAX_BYTES and b"\0" in piece:
            as_text(piece, _NAME)  # Refuses it, without waiting for the rest.
        self.size += len(piece)
        self._start += piece[: _MOST_SAVED - len(self._start)]
        self._end = self._end[-_CONTEXT_BYTES:] + piece
        if self.size > _MOST_READ:
            raise UsageError(f"{_NAME} is over 1 GB, so nothing was sent. Cut it with head, tail or grep.")

    @property
    def is_blank(self) -> bool:
        return not self._start.removeprefix(b"\xef\xbb\xbf").strip()

    def text(self, session: Session) -> str:
        """The text for the model, with a note on anything that is left out."""
        is_whole = self.size <= MAX_BYTES
        text, warning = (
            as_text(bytes(self._start), _NAME) if is_whole else (self._head_and_tail(session), None)
        )
        notes = [] if self.has_ended else ["The input had not ended; this is what had come so far."]
        if warning:
            tell(warning)
        saved = self._save(session) if self.size > _WORTH_A_FILE else None
        if saved:
            notes.append(saved)
        if not is_whole:
            rest = "and a file of it to search" if saved else "only"
            tell(f"{_NAME} is {format_size(self.size)}: the model gets its start and end, {rest}.")
        return "\n".join([text.rstrip("\r\n"), *(f"[{note}]" for note in notes)]) if notes else text

    def _head_and_tail(self, session: Session) -> str:
        session.learn_secrets()
        masks = session.masker.noting()
        # Together, since the start may hold the header of the table that the end is part of.
        start = bytes(self._start[: self._start.rfind(b"\n", 0, _CONTEXT_BYTES) + 1 or _CONTEXT_BYTES])
        end = self._end[self._end.find(b"\n", 0, _CONTEXT_BYTES // 2) + 1 :]
        both = masks.mask((start.removesuffix(b"\n") + b"\n" + end).decode("utf-8-sig", "replace"))
        head, tail = (part.replace("\0", "") for part in (both[:_HEAD_CHARS], both[-_TAIL_CHARS:]))
        # End on whole lines, unless the lines are very long.
        head = head[: head.rfind("\n", _HEAD_CHARS // 2) + 1] or head
        tail = tail[tail.find("\n", 0, _TAIL_CHARS // 2) + 1 :]
        note = f"\n[{said}]" if (said := masks.for_model()) else ""
        return f"{head}\n[... the middle of {self.size} bytes is cut ...]\n{tail}{note}"

    def _save(self, session: Session) -> str | None:
        """Returns what the model is told of the file, which a remote shell could not read."""
        if session.bash.target.remote:
            return None
        session.learn_secrets()
        # Replacement characters can triple the size.
        file = OutputFile(session.bash.scratch / "stdin.txt", session.masker, limit=4 * _MOST_SAVED)
        for at in range(0, len(self._start), _CONTEXT_BYTES):
            session.cancel.check()
            # One NUL would make grep call the file binary.
            file.write(bytes(self._start[at : at + _CONTEXT_BYTES]).replace(b"\0", b""))
        file.close()
        part = "the whole input" if self.size <= _MOST_SAVED else f"the first {_MOST_SAVED} bytes"
        return f"Search {part} in {file.path}" if file.complete else None


def read_stdin(cancel: Cancel, confirm: Callable[[str], bool] | None) -> Piped:
    """`confirm` asks the user. No key is read before Ctrl-C, since the writer may be sudo or ssh."""
    piped = Piped()
    if not sys.stdin or os.isatty(0):
        return piped
    started = last_input = time.monotonic()
    notices = _notice_times()
    next_notice = next(notices)
    while not cancel.requested:
        if select.select([0], [], [], POLL_SECONDS)[0]:
            if not (piece := os.read(0, 2**20)):
                break
            piped.add(piece)
            last_input = time.monotonic()
        elif time.monotonic() - last_input > _INHERITED_PIPE_SECONDS:
            if not _is_pipeline():
                tell(f"stdin is still open; going on with the {format_size(piped.size)} read so far.")
                piped.has_ended = False
                break
            last_input = time.monotonic()
        if time.monotonic() - started > next_notice:
            tell(_waiting(piped.size, next_notice, can_ask=confirm is not None))
            next_notice = next(notices)
    if cancel.requested:
        cancel.reset()
        cancel.check()
        if confirm and not cancel.resumptions:
            _stay_in_foreground()
        if not (
            piped.size and confirm and confirm(f"\nGo on with the {format_size(piped.size)} read so far?")
        ):
            raise Interrupted
        piped.has_ended = False
    return piped


def _stay_in_foreground() -> None:
    """A bash subshell that Ctrl-C ends gives the terminal away, though its pipeline still runs."""
    deadline = time.monotonic() + _WRITER_ENDS_SECONDS
    while (left := deadline - time.monotonic()) > 0 and select.select([0], [], [], left)[0]:
        if not os.read(0, 2**20):
            break
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
    with contextlib.suppress(OSError):
        os.tcsetpgrp(2, os.getpgrp())
    signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _notice_times() -> Iterator[int]:
    yield from (_FIRST_NOTICE_SECONDS, 10, 30)
    yield from range(60, sys.maxsize, 60)


def _waiting(size: int, seconds: int, *, can_ask: bool) -> str:
    if not size:
        return f"Waiting for stdin: nothing in {seconds} s. If none is meant, add </dev/null."
    hint = " Ctrl-C stops reading." if can_ask else ""
    return f"Waiting for stdin to end: {format_size(size)} in {seconds} s.{hint}"


def _is_pipeline() -> bool:
    """A shell keeps neither end of the pipe in `a | b`. A parent that has one may never write or close it."""
    try:
        own = os.readlink("/proc/self/fd/0")
        with os.scandir(f"/proc/{os.getppid()}/fd") as held:
            return own.startswith("pipe:") and all(os.readlink(each.path) != own for each in held)
    except OSError:
        return False
