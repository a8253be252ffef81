"""Masks secrets in output before it reaches the model or the disk. Best effort."""

from collections.abc import Iterable, Iterator, Mapping

from bash_agent.policy.allowlist import names
from bash_agent.policy.secret_shapes import (
    KEY_FOOTER,
    KEY_HEADER,
    MASK,
    REACH,
    Span,
    find_secrets,
    is_secret_name,
)

__all__ = ["MASK", "MaskedStream", "Masker", "is_secret_name"]

# Masking every occurrence of a shorter value would shred ordinary text.
_SHORTEST_KNOWN = 6
# Ordinary words, and the placeholder keys that local servers suggest.
_NOT_SECRETS = names("unused disabled enabled default required password secret ollama lm-studio not-needed")
_MASK_BYTES = MASK.encode()


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _decode(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


class Masker:
    def __init__(self, known: Iterable[str] = ()) -> None:
        """`known` are exact values to mask whatever their shape."""
        self._known: frozenset[bytes] = frozenset()
        self._remember(known)

    def learn(self, variables: Mapping[str, str]) -> None:
        """Also mask the values of those variables whose names say that they are secret."""
        self._remember(
            value
            for name, value in variables.items()
            if is_secret_name(name) and not (value.startswith(("/", "~/")) and "CREDENTIALS" in name)
        )

    def mask(self, text: str) -> str:
        data = _encode(text)
        return _decode(_replace(data, self._spans(data), 0, len(data)))

    def stream(self) -> "MaskedStream":
        return MaskedStream(self)

    def _remember(self, values: Iterable[str]) -> None:
        # Line by line, because a stream is masked that way.
        lines = {line.strip() for value in values for line in value.splitlines()}
        self._known |= {
            _encode(line)
            for line in lines
            if len(line) >= _SHORTEST_KNOWN
            and line.lower() not in _NOT_SECRETS
            and line not in MASK
            and not line.startswith("-----")
        }

    def _find_known(self, data: bytes) -> Iterator[Span]:
        for value in self._known:
            start = data.find(value)
            while start >= 0:
                yield start, start + len(value)
                start = data.find(value, start + len(value))

    def _spans(self, data: bytes) -> list[Span]:
        merged: list[Span] = []
        for start, end in sorted([*self._find_known(data), *find_secrets(data)]):
            if merged and start <= merged[-1][1]:
                merged[-1] = merged[-1][0], max(end, merged[-1][1])
            else:
                merged.append((start, end))
        return merged


class MaskedStream:
    """Masks text that arrives in arbitrary chunks. An unfinished line is held back, up to a bound."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._pending = bytearray()
        self._context = b""
        """Text already given out that can still reveal a secret in what follows."""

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

    def flush(self) -> str:
        rest = self._release(len(self._pending))
        self._context = b""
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
        return _decode(_replace(data, self._masker._spans(data), start, end))


def _replace(data: bytes, spans: list[Span], start: int, end: int) -> bytes:
    """`data[start:end]` with each span masked. One that began earlier has had its mask already."""
    pieces, position = [], start
    for span_start, span_end in spans:
        if span_end <= start or span_start >= end:
            continue
        if span_start >= start:
            pieces += [data[position:span_start], _MASK_BYTES]
        position = span_end
    return b"".join([*pieces, data[position:end]])
