"""Sparing the program's start the work that does nothing for it."""

import gc
import sys


def expect_imports() -> None:
    # Imports make a million objects and next to no garbage; looking for some takes a fifth of their time.
    gc.disable()
    # LangChain loads numpy if it is installed. Only the model converter uses it, in a process of its own.
    sys.modules.setdefault("numpy", None)  # type: ignore[arg-type]


def imports_done() -> None:
    """From here on there is garbage, but none among what exists."""
    gc.freeze()
    gc.enable()
