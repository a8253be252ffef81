"""What goes along with a request: the files, folders and pictures named as @path."""

import base64
import os
import re
from collections.abc import Iterator
from typing import NamedTuple

from bash_agent.app.listing import listing
from bash_agent.app.session import Session
from bash_agent.errors import UsageError
from bash_agent.events import ATTACHMENT_START, Notice, attach

_MENTION = re.compile(
    r"""@(?:"([^"\n]{1,999})"|'([^'\n]{1,999})'|“([^”\n]{1,999})”"""
    # A name may hold an @, as `icon@2x.png` does, but ends at one that could start the next mention.
    r"|((?:\\ |[^\s@]|(?<=[A-Za-z0-9/_.-])@){1,999}))"
)
_OPENING = "([{\"',;:"
_CLOSING = ")]}\"',;:?!"
_FILE_LIKE = re.compile(r"[\w./~ -]*[./][A-Za-z0-9_]+|[\w./~-]+/")
_ENDING = re.compile(r"\.\w{1,5}\Z")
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
            if os.path.isfile(path) or (os.path.isdir(path) and not _FILE_LIKE.match(typed[len(name) :])):
                mentions.append(Mention(name, path))
                position += len(name)
                break
        else:
            missing = _FILE_LIKE.match(typed)
            is_mail = missing and before.isalpha() and _MAIL_DOMAIN.fullmatch(missing[0])
            if missing and not is_mail and (quoted or _is_meant_as_file(missing[0], match, cwd)):
                mentions.append(Mention(missing[0], None))
    return list(dict.fromkeys(mentions))


def _is_meant_as_file(name: str, match: re.Match[str], cwd: str) -> bool:
    """Pasted code has decorators and the scopes of packages, such as `@app.get(` and `@types/node`."""
    if "/" in name:
        first = os.path.expanduser(name.partition("/")[0] or "/")
        return name.endswith("/") or os.path.isdir(os.path.join(cwd, first)) or bool(_ENDING.search(name))
    line_start = match.string.rfind("\n", 0, match.start()) + 1
    starts_later_line = line_start and not match.string[line_start : match.start()].strip(" \t>+-")
    is_call = match[4].startswith(f"{name}(")
    return bool(_ENDING.search(name) or name.startswith(".")) and not (is_call or starts_later_line)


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


MAX_BYTES = 2**20
MAX_IMAGE_BYTES = 5 * 2**20
LISTING_BYTES = 8000
_IMAGE_ENDINGS = (".png", ".jpg", ".jpeg", ".gif", ".webp")
# Endpoints check the type against the content, and a picture is often saved under the wrong ending.
_IMAGE_TYPE = re.compile(rb"(?s)(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF.{4}WEBP)")


class Attached(NamedTuple):
    text: str
    """The request, followed by what is attached. Not masked."""
    images: tuple[str, ...] = ()
    """Data URLs."""


def as_text(data: bytes, name: str) -> tuple[str, str | None]:
    """Also returns a warning if the text is damaged, which then ends with one for the model."""
    if len(data) > MAX_BYTES:
        raise UsageError(
            f"{name} is over 1 MB, so nothing was sent. Name a file in the request to have it searched."
        )
    if b"\0" in data:
        raise UsageError(f"{name} is binary or UTF-16, so nothing was sent. Give it as UTF-8 text.")
    try:
        return data.decode("utf-8-sig"), None
    except UnicodeDecodeError:
        warning = f"{name} is not UTF-8: U+FFFD stands for the bytes that could not be read."
        text = data.decode("utf-8-sig", errors="replace").rstrip()
        return f"{text}\n[{warning} Do not write this text back.]", warning


def without_attachments(request: str) -> str:
    return request.partition(f"{ATTACHMENT_START}from=")[0]


def attach_mentioned(request: str, session: Session) -> Attached:
    """Raises `UsageError` if something that is named exists and cannot be attached."""
    if session.bash.target.remote:
        if re.search(r"(?<![!-~])@\S{0,999}[./]\w", request):
            session.emit(Notice("Nothing is attached on a remote target; the model can read the file there."))
        return Attached(request)
    full, images, notices = request, [], []
    for name, path in find_mentions(request, session.bash.cwd):
        if path is None:
            notices.append(Notice(f"There is no file {name} to attach."))
            continue
        warning = None
        try:
            if os.path.isdir(path):
                text = _listing(path)
            elif path.lower().endswith(_IMAGE_ENDINGS):
                images.append(data_url(_read(path, MAX_IMAGE_BYTES), name))
                text = f"Image {len(images)} of this message."
            else:
                text, warning = as_text(_read(path, MAX_BYTES), name)
        except OSError as error:
            raise UsageError(f"Cannot attach {name}: {error.strerror}. Nothing was sent.") from None
        full = attach(full, name, text)
        notices += [Notice(f"Attached {name}."), *([Notice(warning, warning=True)] if warning else [])]
    # Only now, since a later file may yet stop the whole request.
    for notice in notices:
        session.emit(notice)
    return Attached(full, tuple(images))


def _read(path: str, limit: int) -> bytes:
    """One byte more than `limit` shows that the file is too large."""
    with open(path, "rb") as file:
        return file.read(limit + 1)


def data_url(data: bytes, name: str) -> str:
    if len(data) > MAX_IMAGE_BYTES:
        raise UsageError(f"{name} is over 5 MB, so nothing was sent. Attach a smaller picture.")
    if not (kind := _IMAGE_TYPE.match(data)):
        raise UsageError(f"{name} is not a PNG, JPEG, GIF or WebP picture, so nothing was sent.")
    return f"data:image/{kind.lastgroup};base64,{base64.b64encode(data).decode()}"


def _listing(folder: str) -> str:
    os.scandir(folder).close()  # Raises for a folder that cannot be read, which `listing` takes for empty.
    return listing(folder, LISTING_BYTES) or "[The folder is empty.]"
