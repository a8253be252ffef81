"""Keeping the request within the model's window.

The conversation itself is never changed. A `Cut` says which view of it is sent, and moves only when
the request has grown too large, so that between cuts a request only grows at its end.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from bash_agent.core import DEFAULT_OUTPUT_BYTES
from bash_agent.events import ATTACHMENT_START, Message, own_words
from bash_agent.model.history import result_fields

ASSUMED_WINDOW = 128_000
_BYTES_PER_TOKEN = 3.5
_OLD_OUTPUT_CHARS = 200
_LEAST_REQUEST_CHARS = 1000
_MOST_OUTPUT_BYTES = 120_000
_MOST_SUMMARY_WORDS = 2000
# A picture costs about a thousand tokens, whatever the size of its file.
_IMAGE_BYTES = 3500
# Cutting well below the limit makes cuts, and the cache misses they cause, rare.
_AFTER_CUT = 0.6

Summarise = Callable[[str, int], str]
"""Takes a record, and the most words that its summary may have."""
Facts = Callable[[int], str]
"""What a summary must say, whatever the model makes of it, in about so many characters."""
Standing = Callable[[], Mapping[str, str]]
"""Instructions that came in the course of the conversation, by file, and that no cut may take away."""


@dataclass
class Cut:
    start: int = 0
    """Messages before this one are replaced by the summary."""
    summary: str = ""
    task: int = 0
    """The user's messages from this one up to `start` are repeated word for word."""
    limits: list[tuple[int, int]] = field(default_factory=list)
    """A message's index, and how many characters of it are kept."""


def shorten(text: str, chars: int) -> str:
    if len(text) <= chars + 40:
        return text
    return f"{text[: chars // 2]}\n[... {len(text) - chars} characters cut ...]\n{text[-(chars // 2) :]}"


def _whole_lines(text: str, chars: int) -> str:
    """Lines are counted from each end, which stays true where the middle was cut before."""
    head, tail = text[: chars // 2].rpartition("\n")[0], text[-(chars // 2) :].partition("\n")[2]
    if len(text) <= chars + 100 or not (head and tail.strip()):
        return shorten(text, chars)
    first, last = head.count("\n") + 1, tail.removesuffix("\n").count("\n") + 1
    advice = "; read them in smaller parts, as with sed -n" if chars > _OLD_OUTPUT_CHARS else ""
    return f"{head}\n[... cut: all lines but the first {first} and the last {last}{advice} ...]\n{tail}"


def _shrunk(message: Message, chars: int) -> Message:
    """A result stays JSON, and keeps its exit code. Of a request, what is attached goes first."""
    if message["role"] != "tool":
        words, start, attached = message["content"].partition(ATTACHMENT_START)
        room = max(chars - len(words), _OLD_OUTPUT_CHARS)
        return {**message, "content": shorten(words, chars) + start + _whole_lines(attached, room)}
    if (result := result_fields(message["content"])) is None:
        return {**message, "content": _whole_lines(message["content"], chars)}
    for key, value in result.items():
        text = "\n".join(map(str, value)) if isinstance(value, list) else value
        if isinstance(text, str) and key not in ("cwd", "changes") and len(text) > chars:
            result[key] = _whole_lines(text, chars)
    return {**message, "content": json.dumps(result, ensure_ascii=False)}


def unfinished_task(messages: list[Message]) -> int:
    """The index of the request that is being worked on. Later words of the user add to it."""
    answers = (
        at
        for at, each in enumerate(messages[:-1])
        if each["role"] == "assistant" and not each.get("tool_calls")
    )
    return max(answers, default=-1) + 1


def output_bytes(window: int) -> int:
    """How much of a stream the model gets: about a ninth of its window."""
    return min(max(window * 3 // 8, DEFAULT_OUTPUT_BYTES), _MOST_OUTPUT_BYTES)


def estimate(messages: list[Message]) -> float:
    """Tokens, roughly. A real tokenizer would have to be downloaded, and would fit only one model."""
    size = 0
    for message in messages:
        text = message["content"]
        size += 16 + len(text if text.isascii() else text.encode(errors="replace"))
        size += _IMAGE_BYTES * len(message.get("images", ()))
        for call in message.get("tool_calls", ()):
            size += 60 + len(call["function"]["arguments"].encode())
        if echo := message.get("echo"):
            size += sum(len(value) for value in echo.values() if isinstance(value, str))
    return size / _BYTES_PER_TOKEN


class Context:
    def __init__(
        self, cut: Cut | None = None, facts: Facts = lambda _chars: "", standing: Standing = dict
    ) -> None:
        self.cut, self._facts, self._standing = cut or Cut(), facts, standing
        self.window = ASSUMED_WINDOW
        self.overhead = 0.0
        """Estimated tokens of the system prompt and the tools."""
        self._scale = 1.0
        self._seen: list[Message] | None = None
        self._cache: dict[tuple[int, int], Message] = {}

    def follow(self, messages: list[Message]) -> None:
        """Drop the cut if what it stands for has been edited: its summary might hold what was removed."""
        covered = max([self.cut.start, *(index + 1 for index, _ in self.cut.limits)])
        if self._seen is not None and messages[:covered] != self._seen[:covered]:
            self.cut, self._cache = Cut(), {}
        self._seen = list(messages)

    def view(self, messages: list[Message]) -> list[Message]:
        shown = self._cut_view(messages)
        first = next((at for at, each in enumerate(shown) if each["role"] == "user"), None)
        if first is not None and (self.cut.start or self.cut.limits) and (lost := self._lost(shown)):
            shown[first] = {**shown[first], "content": "\n\n".join([*lost, shown[first]["content"]])}
        return shown

    def _lost(self, shown: list[Message]) -> list[str]:
        """The latest first get room, of which there is under half the window."""
        room, lost = self.window * 3 // 2, []
        for path, text in reversed([*self._standing().items()]):
            forms = (text, json.dumps(text, ensure_ascii=False)[1:-1])
            if any(form in message["content"] for message in shown for form in forms):
                continue
            if (size := len(text.encode())) <= room:
                lost.append(f"[These instructions from {path} still hold:\n{text}]")
                room -= size
            else:
                lost.append(f"[No room for the instructions in {path}. Read them in parts if need be.]")
        return lost[::-1]

    def _cut_view(self, messages: list[Message]) -> list[Message]:
        cut = self.cut
        shown = list(messages)
        self._cache = {key: self._cache.get(key) or _shrunk(messages[key[0]], key[1]) for key in cut.limits}
        for (index, _), message in self._cache.items():
            shown[index] = message
        if not cut.start:
            return shown
        parts = [
            f"Earlier I wrote:\n{shown[index]['content']}"
            for index in range(cut.task, cut.start)
            if shown[index]["role"] == "user"
        ]
        if cut.task > 0:
            first = _shrunk(messages[0], min(self.window // 4, 4000))
            parts.insert(0, f"My first request was:\n{first['content']}")
        parts.append(f"Summary of the conversation so far:\n{cut.summary}")
        standing = [message for message in messages[: cut.start] if message["role"] == "system"]
        return [*standing, {"role": "user", "content": "\n\n".join(parts)}, *shown[cut.start :]]

    def tokens(self, messages: list[Message]) -> int:
        return int((self.overhead + estimate(self.view(messages))) * self._scale)

    def calibrate(self, estimated: float, counted: int) -> None:
        """Learn from the server's own count how far the estimate falls short."""
        if counted:
            self._scale = min(max(counted / estimated, 1.0), 3.0)

    def overflowed(self, messages: list[Message], window: int | None) -> None:
        """The server says that the view is too large, so believe it over the estimate."""
        sent = self.tokens(messages)
        self.window = min(self.window, window or sent)
        if sent <= self._budget:
            self._scale *= self.window / sent

    @property
    def _budget(self) -> int:
        """The rest is left for the reply."""
        return self.window - min(self.window // 4, 16_000)

    def fit(self, messages: list[Message], summarise: Summarise) -> bool:
        """Cut as little as will do: old output, then old turns, then the newest. Returns whether it cut."""
        if (tokens := self.tokens(messages)) <= self._budget:
            return False
        before = (self.cut.start, list(self.cut.limits))
        goal = self._budget * _AFTER_CUT
        newest = max(index for index, message in enumerate(messages) if message["role"] != "tool")
        excess = tokens - goal
        limits = dict(self.cut.limits)
        for index in range(self.cut.start, newest):
            if excess > 0 and messages[index]["role"] == "tool" and limits.get(index) != _OLD_OUTPUT_CHARS:
                was = self._cache.get((index, limits.get(index, 0)), messages[index])
                excess -= (
                    estimate([was]) - estimate([_shrunk(messages[index], _OLD_OUTPUT_CHARS)])
                ) * self._scale
                limits[index] = _OLD_OUTPUT_CHARS
        self.cut.limits = sorted(limits.items())
        # No summary makes room for one huge output; that is shrunk below.
        huge = max(estimate(messages[newest:]) * self._scale - goal / 2, 0)
        if self.tokens(messages) - huge > goal * 1.2:
            self._summarise(messages, self._start_for(messages, newest, goal / 3), summarise)
        while self.tokens(messages) > self._budget and self._halve_largest(messages):
            pass
        if self.tokens(messages) > self._budget:
            start = len(messages) - 1 if messages[-1]["role"] == "user" else len(messages)
            self._summarise(messages, start, summarise)
        return before != (self.cut.start, self.cut.limits)

    def compact(self, messages: list[Message], summarise: Summarise) -> None:
        self._summarise(messages, len(messages), summarise)

    def _start_for(self, messages: list[Message], newest: int, room: float) -> int:
        """The earliest message from which the rest fits in `room`. Never between a call and its result."""
        shown, start, size = self._cut_view(messages), newest, 0.0
        for back in range(1, len(messages) - self.cut.start):
            size += estimate([shown[-back]]) * self._scale
            if size > room:
                break
            if shown[-back]["role"] != "tool":
                start = min(start, len(messages) - back)
        return start

    def _summarise(self, messages: list[Message], start: int, summarise: Summarise) -> None:
        if start <= max(self.cut.start, 1):
            return
        chars = int(self._budget * _BYTES_PER_TOKEN / self._scale)
        # Results get less room each before any turn is left out of the record.
        for result_chars in (self.window // 50, 400, 150):
            lines = (
                _as_line(message, max(result_chars, 150)) for message in messages[self.cut.start : start]
            )
            record = "\n".join(filter(None, [self.cut.summary, *lines]))
            if (size := len(record.encode(errors="replace"))) <= chars * 2 // 3:
                break
        # Text in other scripts takes more bytes, and so more tokens, a character.
        chars = int(chars * len(record) / max(size, 1))
        words = min(max(self.window // 100, 200), _MOST_SUMMARY_WORDS)
        summary = summarise(shorten(record, chars * 2 // 3), words) or record
        parts = [shorten(summary, min(chars // 6, max(6000, 12 * words))), self._facts(chars // 12)]
        task, limits = self._requests_to_keep(messages, start)
        limits |= {index: kept for index, kept in self.cut.limits if index >= start}
        self.cut = Cut(start, "\n\n".join(filter(None, parts)), task, sorted(limits.items()))

    def _requests_to_keep(self, messages: list[Message], start: int) -> tuple[int, dict[int, int]]:
        """From which index on the user's messages before `start` are repeated, and the limits of long ones.

        Those of the unfinished task stay whole. Earlier ones lose their attachments, and go if room ends.
        """
        room, earlier = self._budget / 4, dict(self.cut.limits)
        limits: dict[int, int] = {}
        task, latest = start, unfinished_task(messages)
        for index in reversed(range(start)):
            if (message := messages[index])["role"] != "user":
                continue
            if index >= latest:
                chars = earlier.get(index)
            else:
                words = own_words(message["content"])
                # A very long one leaves a quarter of the room to those before it.
                share = room * 0.75 / (estimate([{"content": words}]) * self._scale)
                chars = min(len(words), max(int(len(words) * share), _LEAST_REQUEST_CHARS))
            least = _shrunk(message, _LEAST_REQUEST_CHARS if index >= latest else chars or 1)
            room -= estimate([{"content": least["content"]}]) * self._scale
            if room < 0 and (task < start or index < latest):
                return task, limits
            task = index
            if chars and chars < len(message["content"]):
                limits[index] = chars
        return 0, limits

    def _halve_largest(self, messages: list[Message]) -> bool:
        limits = dict(self.cut.limits)
        # The user's own words go last, and only the bulk of an attachment.
        for role, first, floor in (
            ("tool", self.cut.start, _OLD_OUTPUT_CHARS),
            ("user", self.cut.task, _LEAST_REQUEST_CHARS),
        ):
            sizes = {
                index: limits.get(index, len(messages[index]["content"]))
                for index in range(first, len(messages))
                if messages[index]["role"] == role
            }
            if sizes and sizes[largest := max(sizes, key=sizes.__getitem__)] > floor:
                self.cut.limits = sorted((limits | {largest: max(sizes[largest] // 2, floor)}).items())
                return True
        return False


def _as_line(message: Message, result_chars: int) -> str:
    calls = [call["function"]["arguments"] for call in message.get("tool_calls", ())]
    chars = result_chars if message["role"] == "tool" else 5 * result_chars
    return f"{message['role']}: {shorten(' '.join([message['content'], *calls]).strip(), chars)}"
