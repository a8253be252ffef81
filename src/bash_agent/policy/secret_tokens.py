"""The tokens from sign-ins to MCP servers. They are the user's, so every masker in the process hides them."""

import contextlib
import json
from typing import Any

from bash_agent.paths import sign_ins_dir

_FIELDS = ("access_token", "refresh_token", "id_token", "client_secret", "registration_access_token")
# Masking every occurrence of a shorter one would shred ordinary text.
_SHORTEST = 6
_seen: set[bytes] = set()


def known_tokens() -> set[bytes]:
    return _seen.copy()


def learn_tokens(document: str | bytes) -> None:
    """From JSON, at any depth."""

    def learn(fields: dict[str, Any]) -> None:
        values = [fields.get(name) for name in _FIELDS]
        _seen.update(each.encode() for each in values if isinstance(each, str) and len(each) >= _SHORTEST)

    with contextlib.suppress(ValueError, RecursionError):
        json.loads(document, object_hook=learn)


def learn_stored_tokens() -> None:
    """Another process may have signed in, or renewed them."""
    with contextlib.suppress(OSError, RuntimeError):  # the latter without a home folder
        for path in sign_ins_dir().glob("*.json"):
            with contextlib.suppress(OSError):
                learn_tokens(path.read_bytes())
