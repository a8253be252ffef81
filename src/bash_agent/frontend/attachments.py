"""Text that goes along with a request: piped stdin, and files named as @path."""

import os
import re
import select
import sys
import time

from bash_agent.app import Session
from bash_agent.cancel import POLL_SECONDS, Cancel
from bash_agent.errors import UsageError
from bash_agent.events import Notice
from bash_agent.policy.secrets import Masker

MAX_BYTES = 2**20
_SAY_AFTER_SECONDS = 2
# Once a program has written something it is worth more patience than a pipe that may just be inherited.
_GIVE_UP_SECONDS = {False: 5, True: 20}
_MENTION = re.compile(r"""(?<!\S)@(?:"([^"\n]+)"|'([^'\n]+)'|((?:\\ |\S)+))""")


def _as_text(data: bytes, name: str) -> str:
    if len(data) > MAX_BYTES:
        raise UsageError(
            f"{name} is over 1 MB, so nothing was sent. Name a file in the request to have it searched."
        )
    if b"\0" in data:
        raise UsageError(f"{name} is binary or UTF-16, so nothing was sent. Give it as UTF-8 text.")
    return data.decode("utf-8-sig", errors="replace")


def read_stdin(cancel: Cancel) -> str:
    data, heard, said = b"", time.monotonic(), False
    while sys.stdin and not os.isatty(0) and len(data) <= MAX_BYTES:
        cancel.check()
        silence = time.monotonic() - heard
        if select.select([0], [], [], POLL_SECONDS)[0]:
            if not (piece := os.read(0, 2**16)):
                break
            data, heard = data + piece, time.monotonic()
        elif silence > _GIVE_UP_SECONDS[bool(data)]:
            print(f"stdin is still open; going on with the {len(data)} bytes read so far.", file=sys.stderr)
            break
        elif silence > _SAY_AFTER_SECONDS and not said:
            said = True
            print(
                "Waiting for stdin to end. Add </dev/null if there is nothing to attach.",
                file=sys.stderr,
                flush=True,
            )
    return _as_text(data, "The piped input")


def attach(request: str, name: str, text: str, masker: Masker) -> str:
    return f"{request}\n\n<attached from={name!r}>\n{masker.mask(text).rstrip()}\n</attached>"


def attach_mentioned(request: str, session: Session) -> str:
    """The request with its files. A word such as @alice stays a word."""
    if session.bash.target.remote:
        return request
    cwd, masker = session.bash.cwd, session.executor.masker
    notices, full = [], request
    for name in dict.fromkeys(
        match[1] or match[2] or match[3].replace("\\ ", " ") for match in _MENTION.finditer(request)
    ):
        candidates = {
            each: os.path.join(cwd, os.path.expanduser(each)) for each in (name, name.rstrip(".,;:?!)，。？"))
        }
        name, path = next(
            ((each, path) for each, path in candidates.items() if os.path.isfile(path)), (name, "")
        )
        if path:
            try:
                with open(path, "rb") as file:
                    full = attach(full, name, _as_text(file.read(MAX_BYTES + 1), name), masker)
            except OSError as error:
                raise UsageError(f"Cannot attach {name}: {error.strerror}. Nothing was sent.") from None
            notices.append(f"Attached {name}.")
        elif re.search(r"[./]\w", name):
            notices.append(f"There is no file {name} to attach.")
    # Only now, since a later file may yet stop the whole request.
    for notice in notices:
        session.emit(Notice(notice))
    return full
