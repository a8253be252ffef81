"""All that the two ends say to each other. Raise `VERSION` with any change here, or to a type named here.

The near end starts `bash-agent gate VERSION`, which prints `GREETING`, or exits 2 if it speaks another
version. From then on each line is a frame: `[kind, content]` in JSON.

    near: call, then any of cancel, keys, size and let_go; ping at any time
    far:  any of event, watch, listening, output and state, then return or error; jobs at any time
"""

import contextlib
import json
import os
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from bash_agent.core import Answer, Change, Draft, Effect, Grant, Judgement, Origin, Proposal, Request
from bash_agent.drafts.applying import Applied
from bash_agent.drafts.store import DraftChanged
from bash_agent.errors import AgentError, Interrupted, UsageError
from bash_agent.events import Changed, Decision, Event, Foreseen, Notice, Proposed, Result, Waiting
from bash_agent.gate.interface import NotWaiting
from bash_agent.plain_data import to_json, validated
from bash_agent.shell.bash import Completed
from bash_agent.shell.jobs import JobEnd
from bash_agent.shell.state import ShellState
from bash_agent.undo.errors import UndoError
from bash_agent.undo.kept import KeptFile
from bash_agent.undo.reversal import Outcome
from bash_agent.undo.selection import Selection
from bash_agent.undo.store import NetDiff, Step

VERSION = 8
GREETING = b"\x1ebash-agent gate %d\n" % VERSION
PING_SECONDS = 2
MOST_FRAME_BYTES = 64 * 2**20


class Context(NamedTuple):
    """What may have changed at the near end since its last call."""

    cancelled: bool = False
    approve: str | None = None
    grants: tuple[Grant, ...] = ()
    """Those that the user keeps for every project."""
    jobs: int = 0
    """How many job numbers are taken."""
    state: ShellState | None = None


class Console(NamedTuple):
    """How a command is watched."""

    size: tuple[int, int] | None
    """Rows and columns. None if there is no keyboard."""
    full_screen: bool


class JobFacts(NamedTuple):
    number: int
    cmd: str
    log: str
    running: bool
    escaped: bool
    is_kept: bool
    is_confined: bool
    pid: int
    ends: tuple[JobEnd, ...]


class StoreFacts(NamedTuple):
    workspace: str
    start: str
    """The folder from which it was looked for."""
    recent: str
    """Where the kept files are."""


CALLS: dict[str, tuple[Any, Any]] = {
    # Each one's arguments and result. The first call is one of these two, with the settings and a folder.
    "open_session": (tuple[dict[str, Any], str, bool], StoreFacts),
    "open_store": (tuple[dict[str, Any], str | None, bool], StoreFacts),
    # The gate. None stands for a ticket.
    "prepare": (tuple[Request], Proposal | Result),
    "waiting": (tuple[Origin], Proposal | None),
    "withdraw": (tuple[Proposal], None),
    "begin": (tuple[Proposal, Answer | None, bool], Proposal | Result | None),
    "run": (tuple[Console], Proposal | Result),
    "abandon": (tuple[()], None),
    "run_own": (tuple[str, Console, str], Completed),
    "look": (tuple[str], str | None),
    "judgement": (tuple[str], Judgement),
    "preview": (tuple[str, bool], Effect),
    "why_no_preview": (tuple[()], str | None),
    "why_no_draft": (tuple[()], str | None),
    "add_folder": (tuple[str, bool], str),
    "expect_changes": (tuple[()], None),
    "settle": (tuple[()], None),
    "grants": (tuple[()], list[tuple[Grant, bool]]),
    "keep_grant": (tuple[Grant, bool], None),
    "revoke_grant": (tuple[Grant], None),
    "stop_job": (tuple[int, bool], None),
    "close": (tuple[()], None),
    # The undo store.
    "resolve": (tuple[str, str], str),
    "undo": (tuple[Selection, bool, bool], Outcome),
    "redo": (tuple[Selection, bool, bool], Outcome),
    "steps": (tuple[()], list[Step]),
    "diff": (tuple[Selection], NetDiff),
    "net_changes": (tuple[list[int]], list[Change]),
    "last_undo": (tuple[list[str]], int),
    "size": (tuple[()], int),
    "clear": (tuple[()], int),
    "list_kept": (tuple[str], list[KeptFile]),
    "restore_kept": (tuple[str, str], list[str]),
    "clear_kept": (tuple[str], int),
    # The drafts.
    "waiting_drafts": (tuple[()], list[Draft]),
    "find_draft": (tuple[str, str, str], str | None),
    "draft_summary": (tuple[str], Draft),
    "read_draft": (tuple[str, bool], Draft),
    "apply_draft": (tuple[str, list[str], bool, str], Applied),
    "discard_draft": (tuple[str], None),
}
EVENTS: dict[str, type[Event]] = {
    each.__name__: each for each in (Proposed, Foreseen, Decision, Result, Changed, Notice, Waiting)
}
ERRORS: dict[str, tuple[type[BaseException], Callable[[str], BaseException]]] = {
    "interrupted": (Interrupted, lambda _: Interrupted()),
    "not waiting": (NotWaiting, lambda _: NotWaiting()),
    "draft changed": (DraftChanged, lambda _: DraftChanged()),
    "usage": (UsageError, UsageError),
    "undo": (UndoError, UndoError),
    "failure": (Exception, AgentError),
}
"""The first class that fits gives an error its name, and the function makes it anew."""


class Broken(Exception):
    """The other end has gone, or has said something that this protocol does not allow."""


def decoded(shape: Any, content: object) -> Any:
    try:
        return validated(shape, content)
    except (ValueError, TypeError):
        raise Broken("it sent data of the wrong form") from None


def _number(parse: Callable[[str], float]) -> Callable[[str], float]:
    def bounded(text: str) -> float:
        if not abs(number := parse(text)) < 2**63:
            raise ValueError(text)
        return number

    return bounded


_DECODER = json.JSONDecoder(parse_int=_number(int), parse_float=_number(float), parse_constant=_number(float))


class Wire:
    """Frames over two descriptors, which never block. Any thread may send, and one at a time receive."""

    def __init__(self, incoming: int, outgoing: int) -> None:
        self.incoming, self.outgoing = incoming, outgoing
        os.set_blocking(outgoing, False)
        self.unsent = bytearray()
        self._received = bytearray()
        self._sending = threading.RLock()
        self._is_shut = False

    def send(self, kind: str, content: object = None) -> None:
        self.send_bytes(to_json([kind, content]).encode() + b"\n")

    def send_bytes(self, data: bytes) -> None:
        with self._sending:
            self.unsent += data
            self.flush()

    def flush(self) -> None:
        """As much as the other end takes now. That it has gone is noticed by receiving."""
        with self._sending, contextlib.suppress(BlockingIOError):
            try:
                while self.unsent and not self._is_shut:
                    del self.unsent[: os.write(self.outgoing, self.unsent)]
            except ConnectionError:
                self._is_shut = True
            if self._is_shut:
                self.unsent.clear()

    def shut(self) -> None:
        """Nothing is written after this, so the descriptor can be closed."""
        with self._sending:
            self._is_shut = True
            self.unsent.clear()

    def read(self) -> bytes:
        """Call it when `incoming` is ready."""
        try:
            data = os.read(self.incoming, 2**18)
        except BlockingIOError:  # both descriptors may be one socket
            return b""
        except OSError:
            data = b""
        if not data:
            raise Broken
        return data

    def frames(self, data: bytes) -> list[tuple[str, Any]]:
        """Those that `data` completes."""
        self._received += data
        if len(self._received) > MOST_FRAME_BYTES:
            raise Broken(f"a message was larger than {MOST_FRAME_BYTES // 2**20} MB")
        if b"\n" not in data:
            return []
        *lines, self._received = self._received.split(b"\n")
        try:
            return [
                (str(kind), content) for kind, content in map(_DECODER.decode, map(bytearray.decode, lines))
            ]
        except (ValueError, TypeError, RecursionError):
            raise Broken("it sent something that is not a message") from None
