"""Putting text on the clipboard."""

import base64
import shutil
import subprocess
import sys

_PROGRAMS = (
    ["pbcopy"],
    ["wl-copy"],
    ["xclip", "-selection", "clipboard"],
    ["xsel", "--clipboard", "--input"],
)


def copy(text: str) -> str:
    """Returns what to tell the user."""
    data, nowhere = text.encode(errors="replace"), subprocess.DEVNULL
    for argv in _PROGRAMS:
        if (
            shutil.which(argv[0])
            and not subprocess.run(argv, input=data, stdout=nowhere, stderr=nowhere).returncode
        ):
            return "Copied."
    sys.stdout.write(f"\x1b]52;c;{base64.b64encode(data).decode()}\a")
    sys.stdout.flush()
    return (
        "Sent to the terminal's clipboard, which some terminals ignore. If so, install wl-clipboard or xclip."
    )
