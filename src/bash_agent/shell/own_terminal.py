"""Letting a program such as ssh ask on this process's terminal, although a front end is reading it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

Lender = Callable[[], AbstractContextManager[None]]
_lenders: list[Lender] = [nullcontext]


def borrowed() -> AbstractContextManager[None]:
    """Without this, a password would be taken for words to the model."""
    return _lenders[-1]()


@contextmanager
def lent_by(lender: Lender) -> Iterator[None]:
    _lenders.append(lender)
    try:
        yield
    finally:
        _lenders.pop()
