"""A few rows as lines of text, with their secrets masked."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence

from bash_agent.changes.diffs import clipped
from bash_agent.policy.secret_shapes import MASK, is_secret_name
from bash_agent.policy.secrets import Masker

_VALUE_CHARS, _ROW_CHARS, _SEARCHED_CHARS = 40, 400, 100_000


class Samples:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self._masker = Masker()
        self._masker.learn(os.environ)

    def add(
        self, table: str, sign: str, columns: Sequence[str], values: Sequence[object], shown: Iterable[int]
    ) -> None:
        """`shown` are the places of the columns to show."""
        cells = [*self._cells(columns, values)]
        self.lines.append(clipped(f"{sign} {table}: {', '.join(cells[n] for n in shown)}", _ROW_CHARS))

    def _cells(self, columns: Sequence[str], values: Sequence[object]) -> Iterator[str]:
        """A row may also be a setting, whose name says that the next value is secret."""
        follows_a_name = False
        for column, value in zip(columns, values, strict=False):
            if value is None:
                shown = "NULL"
            elif follows_a_name or _names_a_secret(column):
                shown = MASK
            elif isinstance(value, bytes):
                shown = f"({len(value):,} bytes)"
            elif isinstance(value, str):
                shown = repr(clipped(self._masker.mask(value[:_SEARCHED_CHARS]), _VALUE_CHARS))
            else:
                shown = str(value)
            follows_a_name = isinstance(value, str) and len(value) <= _VALUE_CHARS and _names_a_secret(value)
            yield f"{column}={shown}"


def _names_a_secret(name: str) -> bool:
    """Also as `password_hash` does."""
    ends = re.finditer(r"[ _.-]|(?<=[a-z])(?=[A-Z])|$", name)
    return any(
        is_secret_name(part) or is_secret_name(part.upper()) for part in (name[: end.start()] for end in ends)
    )
