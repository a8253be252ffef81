"""Picking a saved conversation, and saying where it left off."""

import time
from collections.abc import Iterable, Iterator
from itertools import chain

from bash_agent.app.conversation import Conversation
from bash_agent.cancel import Cancel
from bash_agent.errors import UsageError
from bash_agent.frontend.attachments import without_attachments
from bash_agent.transcript.archive import Summary
from bash_agent.ui.picker import Choice, pick
from bash_agent.ui.screen import Screen
from bash_agent.ui.terminal import Terminal
from bash_agent.ui.text import clipped, one_line
from bash_agent.wording.text import counted, near


def pick_conversation(
    saved: Iterable[Summary], here: str, terminal: Terminal, cancel: Cancel, words: str = ""
) -> str | None:
    """Its id, or None if the user leaves. One from another folder than `here` is listed with it."""
    choices = _choices(saved, here)
    if not (first := next(choices, None)):
        raise UsageError("There is no conversation to resume. bash-agent history lists all that are saved.")
    if terminal.is_dumb:
        raise UsageError("This terminal cannot show the list. Give an id from bash-agent history.")
    with terminal.mode("line"):
        return pick("Resume a conversation", chain([first], choices), cancel, words)


def _choices(saved: Iterable[Summary], here: str) -> Iterator[Choice]:
    for each in saved:
        if each.turns:
            when = time.strftime("%b %d %H:%M", time.localtime(each.time))
            where = "" if each.workspace == here else f"{near(each.workspace)}: "
            label = f"{when}  {counted(each.turns, 'turn'):>9}  {where}{each.title}"
            yield Choice(each.id, label, f"{each.id} {each.words}")


def recap(conversation: Conversation, screen: Screen) -> None:
    record = conversation.record
    requests = [without_attachments(request.text) for request in record.timeline.requests()]
    answers = [each["text"] for each in record.timeline.records if each["type"] == "answer"]
    screen.say(f"Resumed {record.id} after {counted(len(requests), 'request')}.")
    for label, texts in (("you", requests), ("agent", answers)):
        for text in texts[-1:]:
            screen.say(clipped(f"{label}: {one_line(text[:300])}", screen.console.width - 2), indent=2)
