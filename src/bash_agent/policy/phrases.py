"""Lists in a question, without the same opening words before every entry."""

from collections.abc import Iterable
from itertools import groupby

READING = "read-only uses of "


def listed(phrases: Iterable[str], separator: str, *, sharing: str) -> str:
    """Neighbours that start with `sharing` say it once: "a change to a, b"."""
    parts: list[str] = []
    for shares, group in groupby(phrases, lambda phrase: phrase.startswith(sharing)):
        run = list(group)
        parts += [sharing + ", ".join(phrase.removeprefix(sharing) for phrase in run)] if shares else run
    return separator.join(parts)


def of_grants(labels: Iterable[str]) -> str:
    return listed(labels, "; ", sharing=READING)
