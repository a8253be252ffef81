"""Handing over this process's own streams: to a protocol, or to ssh when it asks for a password."""

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext


def take_stdio() -> tuple[int, int]:
    """Moves stdin and stdout where no child inherits them. Stray output then goes to stderr."""
    taken = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return taken


Lender = Callable[[], AbstractContextManager[None]]
_lenders: list[Lender] = [nullcontext]


def borrow_terminal() -> AbstractContextManager[None]:
    """Pause whoever reads the terminal, who would otherwise take a password for words to the model."""
    return _lenders[-1]()


@contextmanager
def lend_terminal(lender: Lender) -> Iterator[None]:
    """For a front end that reads the terminal: `lender` gives it up for as long as it is borrowed."""
    _lenders.append(lender)
    try:
        yield
    finally:
        _lenders.pop()
