"""Finding the files and folders that a request names as @path."""

import os
import re
from collections.abc import Iterator
from typing import NamedTuple

_MENTION = re.compile(
    r"""@(?:"([^"\n]{1,999})"|'([^'\n]{1,999})'|“([^”\n]{1,999})”"""
    # A name may hold an @, as `icon@2x.png` does, but ends at one that could start the next mention.
    r"|((?:\\ |[^\s@]|(?<=[A-Za-z0-9/_.-])@){1,999}))"
)
_OPENING = "([{\"',;:"
_CLOSING = ")]}\"',;:?!"
_FILE_LIKE = re.compile(r"[\w./~ -]*[./][A-Za-z0-9_]+|[\w./~-]+/")
_MAIL_DOMAIN = re.compile(r"(?i)[a-z\d.-]+\.(?:com|org|net|edu|gov|cn|tw|hk|jp|kr|th)")


class Mention(NamedTuple):
    name: str
    """As it was typed."""
    path: str | None
    """None if the name looks like a file's and there is no such file."""


def find_mentions(request: str, cwd: str) -> list[Mention]:
    """An e-mail address, or a word such as @alice, is no mention."""
    mentions, position = [], 0
    while match := _MENTION.search(request, position):
        position = match.start() + 1
        before = request[match.start() - 1] if match.start() else " "
        if not (before.isspace() or before in _OPENING or _needs_no_space(before)):
            continue
        quoted = match[1] or match[2] or match[3]
        typed = quoted or match[4].replace("\\ ", " ")
        for name in [typed] if quoted else _possible_names(typed):
            path = os.path.join(cwd, os.path.expanduser(name) if name.isprintable() else name)
            # In `@docs/说明.md` the folder is not what is meant.
            if os.path.isfile(path) or (os.path.isdir(path) and not _goes_on_as_path(typed[len(name) :])):
                mentions.append(Mention(name, path))
                position += len(name)
                break
        else:
            missing = _FILE_LIKE.match(typed)
            if missing and not (before.isalpha() and _MAIL_DOMAIN.fullmatch(missing[0])):
                mentions.append(Mention(missing[0], None))
    return list(dict.fromkeys(mentions))


def _needs_no_space(character: str) -> bool:
    """Scripts without capitals, such as Chinese, and their punctuation, may touch a name."""
    return not character.isascii() and character.lower() == character.upper()


def _possible_names(typed: str) -> Iterator[str]:
    """Longest first: all of `typed`, then each start of it after which the sentence could go on."""
    yield typed
    for end in range(len(typed) - 1, 0, -1):
        full_stop = typed[end] == "." and not re.match(r"\w", typed[end + 1 :], re.ASCII)
        if (full_stop or typed[end] in _CLOSING or _needs_no_space(typed[end])) and typed[:end].strip("."):
            yield typed[:end]


def _goes_on_as_path(rest: str) -> bool:
    return bool(_FILE_LIKE.match(rest))
