"""Finds the cells of a table whose column is named as a secret.

Lines are read in order with no look ahead, so that a stream is masked as the whole text would be.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from bash_agent.policy.allowlist import names
from bash_agent.policy.secret_shapes import (
    CODE_WORDS,
    MASK,
    NAME_ENDINGS,
    REACH,
    Span,
    Strength,
    is_field_name,
    is_placeholder,
    looks_random,
    name_strength,
    words_of,
)

_OTHER_NAMES = names("totp pw contraseña senha kennwort wachtwoord пароль 密码 密碼 パスワード 비밀번호")
_CELL_END = rb"""(?:[a-z]{1,6}+|_base)?\d{0,2}+(?:["*`]{0,2} ?[,;\t|\xe2]| [ (]|[" ]?(?:\^m)?[$\r]?$)"""
_HINTS = [
    (word, re.compile(word + _CELL_END, re.MULTILINE))
    for word in map(str.encode, (*NAME_ENDINGS, *_OTHER_NAMES, "Пароль"))
]
_USUAL_NAME = re.compile(
    r"""(?ix) (?:(?:access\ key|user|login|account|first|last|full|secret\ access|api|client|web)[_\ ]?)?
    (?:id|name|user|login|account|e-?mail|ur[il]|host|site|title|role|date|created(?:_at)?|type|notes?
    |description|status|value|count|password|secret|token|key)"""
)
_BAR, _ALIGNED, _ONE_COLUMN = "│".encode(), b"  ", b"\n"
_SEPARATORS = (b",", b"\t", b";", b"|", _BAR, _ALIGNED, _ONE_COLUMN)
_QUOTING = (b",", b"\t", b";")
_LONGEST_HEADER = 4000
_MOST_MISSES = 3

# A byte order mark and a line's end, also as `cat -A` shows them.
_BOM = rb"(?:\xef\xbb\xbf|M-oM-;M-\?)?"
_LINE_END = re.compile(rb"(?:\^M)?\$?\Z")
_NO_PREFIX = re.compile(_BOM)
# What `cat -n`, `grep` and `diff` put before each line.
_NUMBERED, _DIFFED = re.compile(rb" *\d+(?:\t|[:-])" + _BOM), re.compile(rb"(?:[<>] |[-+ ])" + _BOM)
_FILE_NAME = re.compile(rb'([^\t,;|":]{1,300}?)(?::|(?<=\.[ct]sv)-|-(?=\d+-))(?:\d+[:-])?' + _BOM)
_QUOTED = re.compile(rb' *"((?>[^"]++|"")*+)(?:" *|\Z)')
_ALIGNED_CELL = re.compile(rb"\S+(?: \S+)*")
_COLUMN_NAME = re.compile(r"#|(?:# ?)?[\w%][\w./%?#'&-]*(?: [\w./%?#'&-]+){0,5}(?: ?\([^()]{1,30}\))?")
_NO_HEADER = re.compile(rb"[={\[]")
_LONE_NAME = re.compile(r"(?i)(?:\w+_)?password|secret[ _]access[ _]key")
_RULE = re.compile(r"(?=.*(?:--|==|─|═))[-=+|: \t─-╿]+")
_BANNER = re.compile(rb"==> .* <==|</attached>|\(\d+ rows?\)|diff --git .*")
_NOT_A_VALUE = re.compile(rb"\$\{.*\}|<[a-zA-Z _-]+>|[A-Z]+(?:_[A-Z]+)+|\\N|(?i:n/a)|[-.]+|\d{1,3}|.")
_CODE_OR_FILE = re.compile(
    rb"""[\s()\[\]{}"'`]|\.[a-z]\w{0,3}\Z|[:;,/]\Z|\A[a-z\d]+(?:[_.][a-z][a-z\d]*)+\Z"""
)


def _strength(name: str) -> Strength:
    """As `name_strength`, which also reads the words that forms use."""
    name = name.partition(" (")[0]
    words = words_of(name)
    if words[:1] in (["is"], ["has"]) or "(" in name:
        return Strength.NONE
    if is_field_name(name) or name.lower() in _OTHER_NAMES or words[-1:] == ["totp"]:
        return Strength.ALWAYS
    return Strength.IF_RANDOM if name.lower() in ("pwd", "pass") else name_strength(name)


def _split(text: bytes, start: int, separator: bytes) -> tuple[list[Span], bool]:
    """The cells without their quotes and padding, and whether the last one's quote is still open."""
    if separator == _ALIGNED:
        return [match.span() for match in _ALIGNED_CELL.finditer(text, start)], False
    cells: list[Span] = []
    while True:
        quoted = _QUOTED.match(text, start) if separator != _BAR else None
        is_open = bool(quoted and quoted.end(1) == len(text))
        if quoted and is_open and separator in _QUOTING:
            return [*cells, quoted.span(1)], True
        if quoted and not is_open and (quoted.end() == len(text) or text.startswith(separator, quoted.end())):
            end = quoted.end()
            cells.append(quoted.span(1))
        else:
            end = found if (found := text.find(separator, start)) >= 0 else len(text)
            first = end - len(text[start:end].lstrip())
            cells.append((first, first + len(text[first:end].rstrip())))
        if end == len(text):
            return cells, False
        start = end + len(separator)


def _is_spaced(line: bytes, separator: bytes) -> bool:
    """Whether a space follows every separator, as in prose, code and drawn tables."""
    return line.rstrip(separator).count(separator) == line.count(separator + b" ") > 0


def _column_names(line: bytes, cells: list[Span], most_odd: int = 0) -> list[str]:
    """Empty if more than `most_odd` cells do not look like a column's name."""
    found = [line[start:end].decode(errors="replace").strip("*`") for start, end in cells]
    columns = [name if _COLUMN_NAME.fullmatch(name) else "" for name in found]
    return columns if columns.count("") - found.count("") <= most_odd else []


def _are_usual(columns: list[str]) -> bool:
    """Whether these names are too typical of a header to be a row's values."""
    return sum(bool(_USUAL_NAME.fullmatch(name) or _strength(name)) for name in columns) >= 2


class _Header(NamedTuple):
    prefix: re.Pattern[bytes]
    separator: bytes
    starts: list[int]
    """Where each column begins."""
    secret: dict[int, Strength]
    """The strength of each secret column's name, by its index."""
    is_usual: bool
    is_spaced: bool
    is_sure: bool
    """Otherwise the line may be code or prose, and only values that look random are masked."""


def _prefixes(line: bytes) -> Iterator[re.Pattern[bytes]]:
    if _NUMBERED.match(line):
        yield _NUMBERED
    if named := _FILE_NAME.match(line):
        yield re.compile(re.escape(named[1]) + rb"[:-](?:\d+[:-])?" + _BOM)
    if _DIFFED.match(line) and not _is_spaced(line, b"|") and not line.startswith(b"  "):
        yield _DIFFED
    yield _NO_PREFIX


def _read_header(line: bytes, previous: bytes) -> _Header | None:
    if _NO_HEADER.search(line):
        return None
    line = _LINE_END.sub(b"", line) if line.endswith(b"$") else line
    for prefix in _prefixes(line):
        start = found.end() if (found := prefix.match(line)) else 0
        for separator in _SEPARATORS:
            if separator != _ONE_COLUMN and line.find(separator, start) < 0:
                continue
            cells = _split(line, start, separator)[0]
            is_spaced = _is_spaced(line[start:], separator)
            is_row = previous.count(separator) == line.count(separator) > 0
            is_file_start = separator in _QUOTING and not is_row and b", " not in line
            columns = _column_names(line, cells, len(cells) // 4 if is_file_start else 0)
            secret = {index: strength for index, name in enumerate(columns) if (strength := _strength(name))}
            if not secret or (separator != _ONE_COLUMN and sum(map(bool, columns)) < 2):
                continue
            is_usual = _are_usual(columns)
            if separator == _ONE_COLUMN:
                is_sure = False
                is_possible = cells[0][0] <= start + 1 and bool(_LONE_NAME.fullmatch(columns[0]))
            elif separator == _ALIGNED:
                is_sure = is_possible = is_usual and len(columns) > 1
            else:
                is_code = line[start : start + 1].isspace() or is_spaced
                is_sure = not is_code and (is_usual or not is_row)
                is_possible = is_usual or not (is_row and is_spaced)
            if is_possible:
                starts = [first - start for first, _ in cells]
                return _Header(prefix, separator, starts, secret, is_usual, is_spaced, is_sure)
    return None


def _is_secret(value: bytes, strength: Strength, *, is_sure: bool) -> bool:
    if not value or value == MASK.encode() or _NOT_A_VALUE.fullmatch(value) or CODE_WORDS.fullmatch(value):
        return False
    if is_placeholder(value.decode(errors="replace")):
        return False
    if is_sure:
        return strength is Strength.ALWAYS or looks_random(value)
    return looks_random(value.ljust(8, b"x")) and len(value) >= 6 and not _CODE_OR_FILE.search(value)


class _Table:
    def __init__(self, header: _Header) -> None:
        self.header, self._is_sure = header, header.is_sure
        self._lines = self._misses = 0
        self._open_column: int | None = None
        """Of a quoted cell that goes on in the next line."""
        self._open_bytes = 0

    @property
    def has_ended(self) -> bool:
        return self._misses >= (_MOST_MISSES if self._is_sure else 1)

    def read(self, line: bytes) -> list[Span]:
        header = self.header
        self._lines += 1
        if _BANNER.fullmatch(line):
            self._misses = _MOST_MISSES
            return []
        if not (prefix := header.prefix.match(line)):
            self._misses += 1
            return []
        start = prefix.end()
        if self._open_column is None and _RULE.fullmatch(line[start:].decode(errors="replace")):
            self._is_sure |= self._lines == 1 and header.separator != _ONE_COLUMN
            return []
        cells, is_open = _split(line, start, header.separator)
        if self._open_column is not None:
            # After a stray quote, whole rows follow.
            whole = self._secrets(line, cells) if len(cells) == len(header.starts) else []
            return [*whole, *self._continue_quoted_cell(line, start, self._open_column)]
        if is_open and self._is_sure:
            self._open_column, self._open_bytes = len(cells) - 1, 0
            # The quote may be a stray one, in a format that has no quoting.
            unquoted = _split(line.replace(b'"', b"'"), start, header.separator)[0]
            return self._secrets(
                line, unquoted if len(cells) < len(unquoted) == len(header.starts) else cells
            )
        return self._read_row(line, start, cells)

    def _continue_quoted_cell(self, line: bytes, start: int, column: int) -> list[Span]:
        """The line begins inside the quoted cell of `column`."""
        cells, is_open = _split(b'"' + line[start:], 0, self.header.separator)
        self._open_bytes += len(line) + 1
        self._open_column = column + len(cells) - 1 if is_open and self._open_bytes < REACH else None
        in_line = [(max(first - 1, 0) + start, end - 1 + start) for first, end in cells]
        return self._secrets(line, [(0, 0)] * column + in_line)

    def _read_row(self, line: bytes, start: int, cells: list[Span]) -> list[Span]:
        header = self.header
        extra = len(cells) - len(header.starts)
        if self._is_next_header(_column_names(line, cells)):
            self._misses = _MOST_MISSES
            return []
        is_prose = not header.is_spaced and _is_spaced(line[start:], header.separator)
        is_near = self._is_sure and not self._misses and len(cells) > 1
        if (extra and not is_near) or (is_prose and (extra or self._misses)) or not line[start:].strip():
            self._misses += 1
            return []
        if header.separator == _ONE_COLUMN and b" " in line[start:].strip():
            self._misses += 1
            return []
        self._misses = 0
        if extra and header.separator == _ALIGNED:  # An empty cell leaves no trace but its width.
            by_start = {len(line[start:first].decode(errors="replace")): (first, end) for first, end in cells}
            cells = [by_start.get(first, (0, 0)) for first in header.starts]
        elif extra > 0:  # The separator may be a part of the secret.
            ends = [end for _, end in cells[extra:]]
            cells = [(first, end) for (first, _), end in zip(cells, ends, strict=False)]
        return self._secrets(line, cells)

    def _is_next_header(self, columns: list[str]) -> bool:
        """As when `cat` prints several files. In doubt the line is a row."""
        usual = [index for index, name in enumerate(columns) if _USUAL_NAME.fullmatch(name)]
        if len(usual) < 2:
            return False
        if len(columns) != len(self.header.starts):
            return not any(map(str.isdigit, "".join(columns)))
        return all(index in usual and not _strength(columns[index]) for index in self.header.secret)

    def _secrets(self, text: bytes, cells: list[Span]) -> list[Span]:
        return [
            cells[index]
            for index, strength in self.header.secret.items()
            if index < len(cells) and _is_secret(text[slice(*cells[index])], strength, is_sure=self._is_sure)
        ]


def _named_value(line: bytes) -> list[Span]:
    """A row that is a name and its value, as `psql -x` prints."""
    for separator in (*_QUOTING, b"|"):
        if separator in line and len(cells := [c for c in _split(line, 0, separator)[0] if c[0] < c[1]]) == 2:
            name, value = _column_names(line, cells[:1]), line[slice(*cells[1])]
            is_named = name and not line[:1].isspace() and _strength(name[0]) is Strength.ALWAYS
            if (
                is_named
                and not _strength(value.decode(errors="replace"))
                and _is_secret(value, Strength.ALWAYS, is_sure=False)
            ):
                return cells[1:]
    return []


class SecretColumns:
    """Reads one text, in pieces that end with a line."""

    def __init__(self) -> None:
        self._tables: list[_Table] = []
        """The newest two, because a row can look like a header."""
        self._previous = b""

    def find(self, data: bytes) -> list[Span]:
        spans: list[Span] = []
        hinted, at = _hinted_lines(data), 0
        ahead = iter(sorted(hinted))
        while at < len(data):
            if not self._tables:
                at = next((start for start in ahead if start >= at), len(data))
            if at < len(data):
                end = found if (found := data.find(b"\n", at)) >= 0 else len(data)
                previous = self._line_before(data, at) if at in hinted else None
                in_line = self._read(data[at:end].rstrip(b"\r"), previous)
                spans += [(at + first, at + last) for first, last in in_line]
                at = end + 1
        self._previous = self._line_before(data, len(data))
        return spans

    def _line_before(self, data: bytes, at: int) -> bytes:
        if not at:
            return self._previous
        return data[data.rfind(b"\n", 0, at - 1) + 1 : at][:_LONGEST_HEADER]

    def _read(self, line: bytes, previous: bytes | None) -> list[Span]:
        """`previous` is given if the line has a word that a secret's name could have."""
        spans = [span for table in self._tables for span in table.read(line)]
        self._tables = [table for table in self._tables if not table.has_ended]
        if previous is None or len(line) > _LONGEST_HEADER:
            return spans
        header = _read_header(line, previous)
        if header and header.is_usual and not _has_secret_values(line, spans):
            self._tables = [_Table(header)]
            return []
        if not self._tables and (value := _named_value(line)):
            return value
        if header:
            self._tables = [*self._tables[:1], _Table(header)]
        return spans


def _has_secret_values(line: bytes, spans: list[Span]) -> bool:
    """Whether a line that reads like a header has more than a usual name where the last table has secrets."""
    return not all(_USUAL_NAME.fullmatch(line[start:end].decode(errors="replace")) for start, end in spans)


def _hinted_lines(data: bytes) -> set[int]:
    """Where the lines begin that could be a header. Most text has few, and is skipped at memory speed."""
    lowered, is_ascii, starts = data.lower(), data.isascii(), set()
    for word, hint in _HINTS:
        at = lowered.find(word) if word.isascii() or not is_ascii else -1
        while at >= 0 and (found := hint.search(lowered, at)):
            starts.add(lowered.rfind(b"\n", 0, found.start()) + 1)
            at = lowered.find(b"\n", found.start())
    return starts
