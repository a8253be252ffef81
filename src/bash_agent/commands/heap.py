"""Sparing the start the garbage collector, which would take a fifth of its time."""

import gc


def expect_imports() -> None:
    """Imports make a million objects, and next to no garbage."""
    gc.set_threshold(200_000)


def imports_done() -> None:
    """From here on there is garbage, but none among what exists."""
    gc.freeze()
    gc.set_threshold(2000)
