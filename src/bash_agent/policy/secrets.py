"""Masks secrets in text before it reaches the model or the disk, and keeps the agent's keys from commands.

Masking is best effort.
"""

import copy
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from bash_agent.config.values import Config
from bash_agent.policy.allowlist import names
from bash_agent.policy.secret_columns import SecretColumns
from bash_agent.policy.secret_shapes import (
    KEY_FOOTER,
    KEY_HEADER,
    MASK,
    REACH,
    Span,
    find_secrets,
    is_placeholder,
    is_secret_name,
)
from bash_agent.policy.secret_tokens import known_tokens, learn_stored_tokens

# Masking every occurrence of a shorter value would shred ordinary text.
_SHORTEST_KNOWN = 6
# What tutorials use as a password, and local servers suggest as a key.
_WELL_KNOWN = names("""
    postgres postgresql mariadb mongodb rabbitmq elastic grafana keycloak wordpress minioadmin docker ubuntu
    vagrant example testing development production staging localhost administrator database
    ollama lm-studio not-needed sk-no-key-required
""")
_PUBLIC_VARIABLE = re.compile(r"(?:.*_|PG)?(?:USER|USERNAME|LOGNAME|DB|DATABASE|HOST|HOSTNAME)")
_PATH = re.compile(r"(?:~|\.\.?|/[a-z]+|/Users)/")
# Words and then a number, as in `sunshine`, `my-app`, `Summer2024` or `123456`.
_WORD_LIKE = re.compile(r"(?:[A-Z]?[^\W\dA-Z]++[-. ]?|[A-Z]++(?![a-z])[-. ]?){0,3}\d*")
_LONGEST_WORD = 15
_JOINED_BEFORE = re.compile(rb"(?:[\w/]|\w[.-])\Z")
_JOINED_AFTER = re.compile(rb"[\w/]|[.-]\w")
# These end in a letter but begin no word: mysql's -p, an escaped line end, and a colour code.
_NO_WORD_BEFORE = re.compile(rb"(?:\s-[A-Za-z]|\\[nrt]|\x1b\[[\d;]*[mK])\Z")
_MASK_BYTES = MASK.encode()
MASK_ADVICE = (
    "The real file or variable is intact, so never write the mask back. "
    "The user can allow a value by starting with --reveal and a variable that holds it."
)
_OWN_KEY, _BY_SHAPE = "the agent's own key", "text that looks like a secret"
_MOST_NAMED = 5


class _Known(NamedTuple):
    source: str
    """The variable that held the value, or `_OWN_KEY`."""
    word_like: bool
    """Such a value turns up by chance inside other words and paths, so it is masked only on its own."""


class _Found(NamedTuple):
    start: int
    end: int
    source: str


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def _lines(value: str) -> list[str]:
    """A value is looked for line by line, because a stream is masked that way."""
    return [line.strip() for line in value.splitlines() if line.strip()]


def _occurrences(value: bytes, data: bytes) -> Iterator[Span]:
    start = data.find(value)
    while start >= 0:
        yield start, start + len(value)
        start = data.find(value, start + len(value))


def _stands_alone(data: bytes, start: int, end: int) -> bool:
    before = data[max(0, start - 16) : start]
    joined = _JOINED_BEFORE.search(before) and not _NO_WORD_BEFORE.search(before)
    return not (joined or _JOINED_AFTER.match(data, end))


class Masker:
    """What it has learned is replaced, never changed, because background jobs mask on other threads."""

    def __init__(self, known: Iterable[str] = (), reveal: Iterable[str] = ()) -> None:
        """`known` are the agent's keys. The values of the variables named in `reveal` are never masked."""
        self._reveal = frozenset(reveal)
        self._revealed: frozenset[bytes] = frozenset()
        self._known: dict[bytes, _Known] = {}
        for value in known:
            self._remember(_OWN_KEY, value, public=set())

    def learn(self, variables: Mapping[str, str], *, whatever_the_name: bool = False) -> None:
        """Also mask the values of those variables whose names say that they are secret."""
        learn_stored_tokens()
        for name in self._reveal & variables.keys():
            # Copying another variable's secret into a revealed one does not reveal it.
            self._revealed |= {
                line
                for line in map(_encode, _lines(variables[name]))
                if line not in self._known or self._known[line].source == _OWN_KEY
            }
        public = {value.lower() for name, value in variables.items() if _PUBLIC_VARIABLE.fullmatch(name)}
        for name, value in variables.items():
            if (whatever_the_name or is_secret_name(name)) and not _PATH.match(value):
                self._remember(name, value, public | set(name.lower().split("_")))

    def mask(self, text: str) -> str:
        return _mask(text, self._find)

    def stream(self) -> "MaskedStream":
        return MaskedStream(self._find)

    def noting(self) -> "NotingMasker":
        """For one command's output or one request."""
        return NotingMasker(self._find)

    def _remember(self, source: str, value: str, public: set[str]) -> None:
        """`public` are words that are in plain sight anyway, such as the user's name."""
        new = {}
        for line in _lines(value):
            if _encode(line) in self._known:
                continue
            word_like = len(line) <= _LONGEST_WORD and bool(_WORD_LIKE.fullmatch(line))
            harmless = (
                len(line) < _SHORTEST_KNOWN
                or line.lower() in _WELL_KNOWN
                or (word_like and line.lower() in public)
                or is_placeholder(line)
                or line in MASK
                or line.startswith("-----")
            )
            if not harmless:
                new[_encode(line)] = _Known(source, word_like)
        self._known = self._known | new

    def _find(self, data: bytes, cells: list[Span]) -> list[_Found]:
        """In order, and not overlapping. `cells` are the secrets that `SecretColumns` has found."""
        found = [_Found(start, end, _BY_SHAPE) for start, end in (*find_secrets(data), *cells)]
        for value, known in (self._known | dict.fromkeys(known_tokens(), _Known(_OWN_KEY, False))).items():
            found += [
                _Found(start, end, known.source)
                for start, end in _occurrences(value, data)
                if not known.word_like or _stands_alone(data, start, end)
            ]
        merged: list[_Found] = []
        for each in sorted(found):
            if self._is_revealed(data, each):
                continue
            if merged and each.start <= merged[-1].end:
                last = merged.pop()
                source = each.source if last.source == _BY_SHAPE else last.source
                each = _Found(last.start, max(last.end, each.end), source)
            merged.append(each)
        return merged

    def _is_revealed(self, data: bytes, found: _Found) -> bool:
        """Whether it lies within a revealed value, as a password does within a URL."""
        return any(
            data.find(value, max(0, found.end - len(value)), found.start + len(value)) >= 0
            for value in self._revealed
        )


_Finder = Callable[[bytes, list[Span]], list[_Found]]


def _mask(text: str, find: _Finder) -> str:
    data = _encode(text)
    return _decode(_replace(data, find(data, SecretColumns().find(data)), 0, len(data)))


class NotingMasker:
    """Masks as its `Masker` does, with all that one learns later, and can then say what it has masked."""

    def __init__(self, find: _Finder) -> None:
        self._find = find
        self._sources: frozenset[str] = frozenset()

    def mask(self, text: str) -> str:
        return _mask(text, self._find_and_note)

    def stream(self) -> "MaskedStream":
        return MaskedStream(self._find_and_note)

    def note(self) -> str | None:
        """For the user, and with `MASK_ADVICE` for the model. None if nothing was masked."""
        if not (sources := self._sources):
            return None
        variables = sorted(sources - {_OWN_KEY, _BY_SHAPE})
        named = ", ".join(variables[:_MOST_NAMED]) + (" and others" if variables[_MOST_NAMED:] else "")
        what = [*([f"the value of {named}"] if named else []), *sorted(sources & {_OWN_KEY, _BY_SHAPE})]
        how = f" (--reveal {variables[0]} allows it)" if variables else ""
        return f"A model sees {MASK} for {' and '.join(what)}{how}."

    def advice(self) -> list[str]:
        return [MASK_ADVICE] if self._sources else []

    def for_model(self) -> str | None:
        return (note := self.note()) and f"{note} {MASK_ADVICE}"

    def _find_and_note(self, data: bytes, cells: list[Span]) -> list[_Found]:
        found = self._find(data, cells)
        self._sources |= {each.source for each in found}
        return found


class MaskedStream:
    """Masks text that arrives in arbitrary chunks. An unfinished line is held back, up to a bound."""

    def __init__(self, find: _Finder) -> None:
        self._find = find
        self._columns = SecretColumns()
        self._pending = bytearray()
        self._context = b""
        """Text already given out that can still mark what follows as a secret, such as a key's header."""

    def feed(self, text: str) -> str:
        chunk = _encode(text)
        self._pending += chunk
        last_line = len(chunk) - chunk.rfind(b"\n") - 1 if b"\n" in chunk else len(self._pending)
        if last_line <= 4 * REACH:
            return self._release(len(self._pending) - last_line)
        count = len(self._pending) - REACH
        while self._pending[count] & 0xC0 == 0x80:  # Never cut a character in two.
            count -= 1
        return self._release(count)

    def held(self) -> str:
        """The unfinished line, as it would be masked if it ended here."""
        twin = copy.copy(self)
        twin._pending, twin._columns = self._pending.copy(), copy.deepcopy(self._columns)
        return twin.flush()

    def flush(self) -> str:
        rest = self._release(len(self._pending))
        self._context, self._columns = b"", SecretColumns()
        return rest

    def _release(self, count: int) -> str:
        if not count:
            return ""
        data = self._context + self._pending
        start, end = len(self._context), len(self._context) + count
        del self._pending[:count]
        tail = data[max(0, end - REACH) : end]
        in_key = any(KEY_FOOTER not in tail[header.end() :] for header in KEY_HEADER.finditer(tail))
        self._context = tail if in_key else tail.rpartition(b"\n")[2]
        cells = [(start + first, start + last) for first, last in self._columns.find(data[start:end])]
        return _decode(_replace(data, self._find(data, cells), start, end))


def _replace(data: bytes, spans: list[_Found], start: int, end: int) -> bytes:
    """`data[start:end]` with each span masked. One that began earlier has had its mask already."""
    pieces, position = [], start
    for span_start, span_end, _ in spans:
        if span_end <= start or span_start >= end:
            continue
        if span_start >= start:
            pieces += [data[position:span_start], _MASK_BYTES]
        position = span_end
    return b"".join([*pieces, data[position:end]])


_KEY_VARIABLES = (
    *("BASH_AGENT_API_KEY", "NVIDIA_API_KEY", "OPENAI_API_KEY"),
    # With either of these, a command could approve the task service's questions.
    *("BASH_AGENT_SERVE_TOKEN", "BASH_AGENT_DATABASE"),
)
# A shorter key is a placeholder such as "x", which an innocent variable may equal.
_SHORTEST_KEY = 8


def without_keys(
    environment: Mapping[str, str], secrets: Collection[str], reveal: Collection[str]
) -> tuple[dict[str, str], list[str]]:
    """The environment for commands, and the names that were withheld from it."""
    withheld = [
        name
        for name, value in environment.items()
        if value
        and name not in reveal
        and (name.upper() in _KEY_VARIABLES or (value.strip() in secrets and len(value) >= _SHORTEST_KEY))
    ]
    return {name: value for name, value in environment.items() if name not in withheld}, sorted(withheld)


def withheld_note(withheld: Collection[str], *texts: str) -> str | None:
    """What to say if a command or its output mentions a withheld variable."""
    mentioned = [
        name
        for name in withheld
        if any(re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.ASCII) for text in texts)
    ]
    if not mentioned:
        return None
    return (
        f"{', '.join(mentioned)} is set, but bash-agent withholds model keys from commands. "
        f"Starting it with --reveal {','.join(mentioned)} allows that."
    )


def masker_for(settings: Config, more_keys: Iterable[str] = ()) -> Masker:
    """It knows the secrets that the settings hold."""
    masker = Masker([*settings.secrets(), *more_keys], settings.reveal)
    masker.learn(settings.mcp_variables)
    for values in settings.server_secrets():
        masker.learn(values, whatever_the_name=True)
    return masker
