"""This process's own stdin and stdout, where they carry a protocol."""

import os


def take_stdio() -> tuple[int, int]:
    """Moves them where no child inherits them. Stdin is then empty, and stray output goes to stderr."""
    taken = os.dup(0), os.dup(1)
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    return taken
