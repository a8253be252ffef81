"""Cutting a terminal's input into keys."""

import random
import sys

from bash_agent.ui.keys import ESCAPE, KeyReader, TypedLine, as_paste

KEYS = [
    *"ab[O~1;你\r\x7f\x17\x15\x01",
    "\x1b[A",
    "\x1bOD",
    "\x1b[1;5D",
    "\x1b[3~",
    "\x1b[13;2u",
    "\x1bb",
    "\x1b[[A",
    "\x1bOM",  # keypad Enter
    "\x1b[I",  # the window has got the focus
    "\x1b[97;5u",
]


def test_keys_come_out_whole_however_they_arrive():
    chance = random.Random(15)
    for _ in range(500):
        keys = chance.choices([*KEYS, as_paste("x\r\x1b[A\x1b")], k=12)
        text, reader, line, found = "".join(keys), KeyReader(), TypedLine(), []
        while text:
            size = chance.randint(1, 6)
            found, text = found + reader.feed(text[:size]), text[size:]
        assert found == keys and reader.flush() == []
        for key in keys:
            line.press(key)
            assert 0 <= line.cursor <= len(line.text)


def test_only_a_lone_escape_is_the_esc_key():
    for text, expected in {ESCAPE: [ESCAPE], 3 * ESCAPE: [ESCAPE], "\x1b[1;": [], "\x1bO": []}.items():
        reader = KeyReader()
        assert reader.feed(text) == [] and reader.is_ambiguous and reader.flush() == expected


THREE_PROMPTS = """
from bash_agent.cancel import Cancel
from bash_agent.ui.editor import LineEditor
from bash_agent.ui.terminal import Terminal

terminal = Terminal.find()
editor = LineEditor(terminal, Cancel(), "/work", {}, [])
lines = [editor.read(bool), editor.read(bool)]
terminal.discard_typed_ahead()
print("discarded", flush=True)
print([*lines, editor.read(bool)])
"""


def test_keys_read_ahead_reach_the_next_prompt_unless_discarded(terminal):
    user = terminal("-c", THREE_PROMPTS, program=sys.executable).prompt()
    user.send(f"/one\r/tw{as_paste('o')}x\x1b[D\x1b[3~\ry\r").shows("discarded").prompt().send("three\r")
    assert user.wait() == 0 and "['/one', '/two', 'three']" in user.text
