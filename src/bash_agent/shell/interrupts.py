"""Which of an interrupted command's processes may still be cleaning up."""

import signal
from typing import NamedTuple


class Member(NamedTuple):
    """A process of a command, as the supervisor lists it."""

    parent: int
    ignores_interrupt: bool
    is_sleeping_shell: bool


Members = dict[int, Member]


def read_members(listing: bytes) -> Members:
    """Entries that are not numbers are skipped, since a command can write reports too."""
    members = {}
    for entry in listing.split(b";"):
        fields = entry.split()
        if len(fields) == 4 and all(field.isdigit() and len(field) <= 20 for field in fields):
            pid, parent, ignored, is_sleeping_shell = map(int, fields)
            members[pid] = Member(parent, bool(ignored >> (signal.SIGINT - 1) & 1), bool(is_sleeping_shell))
    return members


def is_cleaning_up(interrupted: Members, now: Members) -> bool:
    """`interrupted` were listed just before the signal: a handler often ignores further interrupts."""
    parents = {member.parent for member in now.values()}
    with_new_children = {member.parent for pid, member in now.items() if pid not in interrupted}
    for pid, member in now.items():
        # A shell acts on an interrupt only once its child has ended, so the child decides.
        only_waits = member.is_sleeping_shell and pid in parents and pid not in with_new_children
        if not (interrupted.get(pid, member).ignores_interrupt or only_waits):
            return True
    return False
