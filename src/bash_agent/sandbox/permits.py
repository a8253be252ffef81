"""What a running command may have from outside the sandbox, and its wait for the user to say so."""

import errno
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from bash_agent.config.hosts import Destination
from bash_agent.core import GrantSort

_POLL_SECONDS = 0.2


class Asker(NamedTuple):
    process: int
    program: str


@dataclass(frozen=True)
class Want:
    kind: GrantSort
    """`host`, `keys` or `secret`."""
    subject: str
    """The host as `--network` would name it, `ssh` or `gpg`, or the path of a secret file."""
    destination: Destination | None = field(default=None, compare=False)
    by_name: str = field(default="", compare=False)
    """The name that has led to this private address."""


@dataclass(eq=False)
class Permit:
    """One for each confined command, and shared by its jobs."""

    cmd: str = ""
    is_granted: Callable[[Want], bool] = lambda _: False
    can_ask: bool = False
    is_trusted: bool = False
    """If it is refused anything and fails, it runs again outside the sandbox."""
    logins: tuple[str, ...] = ()
    """As in its `SandboxSpec`."""
    is_no_secret: Callable[[str], bool] = lambda _: False
    """For a file that has only the name of one, and that no listing has reached."""
    proxies: dict[Destination, str] = field(default_factory=dict)
    """The URLs of the user's own, by the address at which the command looks for each."""
    answers: dict[Want, bool] = field(default_factory=dict)
    reasons: list[str] = field(default_factory=list)
    """What the user has said with a no."""
    refused: dict[Want, None] = field(default_factory=dict)
    unknown: dict[str, None] = field(default_factory=dict)
    """The names that were allowed, and have no address."""
    reached: dict[Destination, bool] = field(default_factory=dict)
    """Each with whether that is yet to be told."""

    def take_reached(self) -> list[Destination]:
        new = [place for place, is_new in self.reached.copy().items() if is_new]
        self.reached.update(dict.fromkeys(new, False))
        return new

    def standing(self, want: Want) -> bool | None:
        """None if the user must be asked."""
        return self.is_granted(want) or self.answers.get(want, None if self.can_ask else False)


class Waiter(NamedTuple):
    permit: Permit
    want: Want
    asker: Asker


class Waiters:
    """The calls that wait for an answer, oldest first. Any thread may use it."""

    def __init__(self) -> None:
        self._changed, self._is_closed = threading.Condition(), False
        self._waiting: list[Waiter] = []

    def require(self, permit: Permit, want: Want, asker: Asker) -> None:
        """Waits for as long as the asker lives. Raises `PermissionError` unless it may."""
        waiter = Waiter(permit, want, asker)
        with self._changed:
            self._waiting.append(waiter)
            while (may := permit.standing(want)) is None and self._still_waits(asker):
                self._changed.wait(_POLL_SECONDS)
            self._waiting.remove(waiter)
            self._changed.notify_all()
            if may is False:
                permit.refused[want] = None
        if not may:
            raise PermissionError(errno.EACCES, want.subject)

    def wait_for_answers(self, permit: Permit, asker: Asker) -> None:
        """Until the command has no open question, or it would use up its retries on that one."""
        with self._changed:
            while any(each.permit is permit for each in self._waiting) and self._still_waits(asker):
                self._changed.wait(_POLL_SECONDS)

    def _still_waits(self, asker: Asker) -> bool:
        return not self._is_closed and os.path.exists(f"/proc/{asker.process}")

    def unanswered(self) -> list[Waiter]:
        with self._changed:
            return [each for each in self._waiting if each.permit.standing(each.want) is None]

    def answer(self, waiter: Waiter, *, may: bool | None) -> None:
        """None refuses all that the command waits for, or yet will."""
        with self._changed:
            if may is None:
                waiter.permit.can_ask = False
            else:
                waiter.permit.answers[waiter.want] = may
            self._changed.notify_all()

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()
