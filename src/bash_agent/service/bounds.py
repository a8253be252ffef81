"""What a task is kept to, and what is kept from the database."""

import json
import os
from collections.abc import Collection
from typing import TypeVar

from bash_agent.changes import places

WORKER_NAME = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,54}$"
"""With its prefix it names a Postgres channel, which has at most 63 bytes."""
# A shorter one is a placeholder, and replacing it would damage ordinary text.
_SHORTEST_SECRET = 12
_Data = TypeVar("_Data")


def folder_within(root: str, folder: str) -> str | None:
    """By name alone. Not a hidden one: as a workspace, `.git/hooks` would lose the sandbox's guard."""
    path = os.path.normpath(os.path.join(root, folder))
    if "\0" in path or folder.startswith("~") or not places.within(path, root):
        return None
    return None if "/." in "/" + path.removeprefix(root) else path


def without(secrets: Collection[str], data: _Data) -> _Data:
    """Only these very values. A masker would also hide parts of a command from whoever approves it."""
    text = json.dumps(data)
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(json.dumps(secret)[1:-1], "[key]")
    cleaned: _Data = json.loads(text)
    return cleaned
