import json
import random

import pytest

from bash_agent.model.checks import BadReply, check
from bash_agent.model.draft import Draft, DraftCall
from bash_agent.model.responder import CALL_STYLES
from bash_agent.model.text_calls import MalformedCall, split_reasoning, tagged_calls, visible_so_far
from bash_agent.tools.registry import BASH


def forms(cmd):
    body = json.dumps({"name": "exec_bash_command", "arguments": {"cmd": cmd}})
    return [
        f"<tool_call>\n<function=exec_bash_command>\n<parameter=cmd>\n{cmd}\n</parameter>\n</function>\n</tool_call>",
        f"<TOOLCALL>[{body}]</TOOLCALL>",
        f"<tool_call>{body}</tool_call>",
        f"[TOOL_REQUEST]{body}[END_TOOL_REQUEST]",
    ]


def read(content, *, text_mode=False, finish="stop"):
    message = check(
        Draft(content, finish_reason=finish),
        [BASH.schema()],
        CALL_STYLES["text" if text_mode else "native"],
        used_ids=(),
    ).message
    return message["content"], [
        json.loads(c["function"]["arguments"])["cmd"] for c in message.get("tool_calls", [])
    ]


@pytest.mark.parametrize("form", forms("ls -l"))
@pytest.mark.parametrize(
    ("before", "prose"),
    [
        ("", ""),
        ("Let me look.\n", "Let me look."),
        ("Let me look. ", "Let me look."),
        ("I will run:\n\n", "I will run:"),
        ("I could not, so I check the syntax:\n", "I could not, so I check the syntax:"),
        ("<think>hmm</think>", ""),
        ("hmm\n</think>\n\n", ""),
    ],
)
def test_a_call_written_as_text(form, before, prose):
    assert read(before + form + "\n") == (prose, ["ls -l"])


@pytest.mark.parametrize("form", forms("rm a"))
@pytest.mark.parametrize(
    "frame",
    [
        "Use `{}`",
        "A call is written as {} in this model.",
        "You can write {}",
        "```\n{}\n```",
        "```xml\n{}",
        "For example:\n{}",
        "Here is an example.\n\n{}",
        "It looks like this:\n\n{}",
        "{}\nThat is how a call is written.",
        "<think>{}</think>No need.",
        "I might do\n{}\n</think>No need.",
        "Well.\n<think>\n{}",
    ],
)
def test_an_example_or_a_thought_is_no_call(form, frame):
    assert read(frame.format(form))[1] == []


def test_no_beginning_of_a_call_ever_yields_a_command():
    for form in forms("rm app.log"):
        for length in range(1, len(form)):
            try:
                assert read(form[:length])[1] == []
            except BadReply:
                continue


def test_any_command_comes_through_unchanged():
    rng = random.Random(3)
    pieces = [*"ab '\"\\`$<>{}[]&", "\n", "```", "</think>", "<think>", "  ", "你", "<tool_call>"]
    for _ in range(300):
        cmd = "x" + "".join(rng.choices(pieces, k=8))
        for form in forms(cmd):
            assert read(form) == ("", [cmd])
        assert read(json.dumps({"tool": "exec_bash_command", "arguments": {"cmd": cmd}}), text_mode=True)[
            1
        ] == [cmd]


def test_tags_and_thoughts_never_show_while_streaming():
    for content in (f"<think>secret</think>Looking. {form}" for form in forms("ls")):
        assert all("Looking. ".startswith(visible_so_far(content[:length])) for length in range(len(content)))


ACTION = '{"tool": "exec_bash_command", "arguments": {"cmd": "ls"}}'


@pytest.mark.parametrize("content", [ACTION, f"Looking.\n{ACTION}", f"Looking.\n```json\n{ACTION}\n```\n"])
def test_a_json_action_counts_only_in_text_mode(content):
    assert read(content, text_mode=True)[1] == ["ls"]
    assert read(content)[1] == []


@pytest.mark.parametrize(
    "content", ['{"name": "demo"}', f"For example:\n{ACTION}", f"{ACTION}\nis the shape."]
)
def test_other_json_is_an_answer(content):
    assert read(content, text_mode=True) == (content, [])


@pytest.mark.parametrize(
    "arguments",
    [
        '{"cmd": "rm app',
        '{"cmd": ["ls"]}',
        '{"cmd": 1}',
        "{}",
        '"ls"',
        '{"cmd": " "}',
        '{"cmd": "a", "cmd": "b"}',
        '{"cmd": "a\\u0000"}',
        '{"cmd": "\\ud800"}',
        '{"cmd": "a"}{"cmd": "b"}',
    ],
)
def test_invalid_arguments(arguments):
    draft = Draft(calls=[DraftCall("1", "exec_bash_command", arguments)], finish_reason="tool_calls")
    with pytest.raises(BadReply):
        check(draft, [BASH.schema()], CALL_STYLES["native"], used_ids=())


def test_missing_and_repeated_ids_are_replaced():
    calls = [DraftCall(name, "exec_bash_command", '{"cmd": "ls"}') for name in ("", "old", "new", "new")]
    message = check(
        Draft(calls=calls, finish_reason="stop"), [BASH.schema()], CALL_STYLES["native"], used_ids={"old"}
    )[0]
    assert len({call["id"] for call in message["tool_calls"]} - {"", "old"}) == 4


def test_a_model_that_loops_does_not_overflow_the_stack():
    assert split_reasoning("<think>a</think>\n" * 5000 + "Done.") == ("a" * 5000, "Done.")
    with pytest.raises(MalformedCall):
        tagged_calls("<tool_call>" + "[" * 200_000 + "</tool_call>")
