"""`--tool-calls fenced` and `single`, and what keeps any model from going round in circles."""

import json
import os
import random

import pytest
from support.endpoint import run, say

from bash_agent.model.checks import BadReply, check
from bash_agent.model.draft import Draft
from bash_agent.model.small.styles import FencedCalls
from bash_agent.tools.registry import BASH


def block(cmd):
    return f"I do it.\n```bash\n{cmd}\n```"


def commands(text, finish="stop"):
    message = check(Draft(text, finish_reason=finish), [BASH.schema()], FencedCalls(), ()).message
    return [json.loads(call["function"]["arguments"])["cmd"] for call in message.get("tool_calls", ())]


def roots(endpoint):
    return [request["grammar"].partition("\n")[0].removeprefix("root ::= ") for request in endpoint.requests]


def test_any_command_comes_back_as_it_was_written():
    pieces = [
        "\\;",
        "'",
        '"',
        "\n",
        "```",
        "\n```\n",
        "\n```bash\n",
        "`",
        " ",
        "$(a)",
        "文",
        "{}",
        "<tool_call>",
    ]
    chance = random.Random(3)
    for _ in range(1000):
        cmd = "x" + "".join(chance.choices(pieces, k=6))
        call = {"id": "1", "function": {"name": BASH.name, "arguments": json.dumps({"cmd": cmd})}}
        (written,) = FencedCalls().written(
            [{"role": "assistant", "content": "I go.", "tool_calls": [call]}], {}
        )
        assert commands(written["content"]) == [cmd]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (block("ls") + "\nIt printed a.\n" + block("rm a"), ["ls"]),
        ("```sh\r\nls\r\n```\r\n", ["ls"]),
        ("It holds:\n```text\nrm a\n```", []),
        ("Use `rm a` for that.", []),
    ],
)
def test_what_counts_as_a_call(text, expected):
    assert commands(text) == expected


@pytest.mark.parametrize(
    ("text", "finish"),
    [
        ("```bash\nrm app", "stop"),
        (block("rm app"), "length"),
        (block("cat > a.md <<'E'\n```python\n1\n```\nE"), "stop"),
        (block("echo '\n```\n' > a.md"), "stop"),
    ],
)
def test_a_block_whose_end_is_in_doubt_never_runs(text, finish):
    with pytest.raises(BadReply):
        commands(text, finish)


def test_a_turn_with_no_escaping_and_results_in_words(endpoint, chat, work):
    (work / "a b.txt").write_text("x")
    cmd = r"""find . -name "*.txt" -exec rm {} \;"""
    endpoint.play(block("cat missing"), block(cmd), "Removed.")
    assert chat(tool_calls="fenced").turn("go").answer == "Removed." and os.listdir(work) == []
    *_, failure, reply, success = (message["content"] for message in endpoint.requests[-1]["messages"])
    assert failure.startswith("The command failed with exit code 1.") and reply == block(cmd)
    assert success.startswith("No output.\nIt deleted 1: a b.txt") and "tools" not in endpoint.requests[0]
    assert roots(endpoint) == ["first | peek | talk", "call", "call | answer"]
    last = endpoint.requests[-1]["messages"]
    assert all(last[: len(each["messages"])] == each["messages"] for each in endpoint.requests)


def test_finding_nothing_is_doubted_once_and_a_lost_cause_is_given_up(endpoint, chat):
    endpoint.play(*(block(f"grep -r word{n} .") for n in range(4)), "There is none.")
    assert chat(tool_calls="fenced").turn("go").answer == "There is none."
    assert roots(endpoint)[1:] == ["call", "call | answer", "call | answer", "words"]


def test_a_refusal_is_not_worked_around_and_talk_needs_no_command(endpoint, chat):
    endpoint.play(block("touch a"), "You declined.", "General question. Hello!")
    conversation = chat(tool_calls="fenced", approve="ask")
    conversation.turn("go")
    assert conversation.turn("hi").answer == "Hello!" and roots(endpoint)[1] == "call | answer"


@pytest.mark.parametrize("slip", ["ls /path/to/x", "find / -maxdepth 0"])
def test_a_usual_slip_is_objected_to_once(endpoint, chat, slip):
    endpoint.play(block(slip), block(slip), "Done.")
    assert chat(tool_calls="fenced").turn("go").commands_run == 1
    assert "Not so" in endpoint.requests[1]["messages"][-1]["content"]


def test_a_file_is_read_before_it_is_parsed_or_given_up_on(endpoint, chat, work):
    for name in ("a.csv", "b.log", "c.ini"):
        (work / name).write_text("x,1\n")
    parse = block("cut -d, -f2 ./a.csv")
    endpoint.play(parse, block("head -c 500 a.csv"), parse, block("gzip b.log"), block("grep y c.ini"), "No.")
    assert chat(tool_calls="fenced").turn("go").commands_run == 4
    forced = [root.partition("head -c 500 ")[2].partition("\\")[0] for root in roots(endpoint)]
    assert forced == ["", "a.csv", "", "", "", "c.ini"]


@pytest.mark.parametrize(("answer", "requests"), [("It is 5432.", 3), ("It is 6543, on 1 line.", 2)])
def test_a_number_that_no_result_shows_is_sent_back_once(endpoint, chat, answer, requests):
    endpoint.play(block("expr 6542 + 1"), answer, answer)
    assert chat(tool_calls="fenced").turn("port?").answer == answer and len(endpoint.requests) == requests


def test_the_examples_and_instructions_come_before_anything_that_varies(endpoint, chat, work):
    endpoint.play(lambda _: "Hello.")
    for name in "ab":
        (work / name).touch()
        chat(tool_calls="fenced").turn(name)
    first, second = (request["messages"] for request in endpoint.requests)
    assert first[:-1] == second[:-1] and len(first) > 10 and "Files here: a, b" in second[-1]["content"]


@pytest.mark.parametrize("between", [[], ["ls"]], ids=["in a row", "alternating"])
def test_any_model_is_stopped_from_repeating_a_failing_command(endpoint, chat, work, between):
    failing = "echo x >> log; false"
    endpoint.play(*[run(cmd) for cmd in [failing, *between] * 3], lambda _: run(failing))
    turn = chat(preview=False).turn("go")
    assert turn.exit_code == 4 and "repeats" in turn.error and len(endpoint.requests) < 10
    assert len((work / "log").read_text().split()) == 2 + len(between)
    assert "different command" in endpoint.requests[-1]["messages"][-1]["content"]


def test_a_model_that_heeds_the_warning_goes_on(endpoint, chat):
    endpoint.play(*[run("false")] * 3, run("true"), say("Mended."))
    assert chat().turn("go").answer == "Mended."


def test_trying_again_after_a_change_or_a_new_request_is_no_loop(endpoint, chat):
    steps = [run(cmd) for n in range(3) for cmd in ("test -e 2", f"touch {n}")]
    endpoint.play(*steps, run("false"), run("false"), "It fails.", run("false"), "Still.")
    conversation = chat(preview=False)
    assert [conversation.turn(request).commands_run for request in ("go", "again")] == [8, 1]


def test_a_tiny_model_is_held_to_one_command_for_each_request(endpoint, chat, work):
    (work / "a.txt").write_text("otter")
    endpoint.play("```bash\ncat b.txt\n```", "There is none.", "```bash\ncat a.txt\n```", "An otter.")
    conversation = chat(tool_calls="single")
    assert [conversation.turn(name).answer for name in ("b?", "a?")] == ["There is none.", "An otter."]
    assert roots(endpoint) == ["block | action", "words"] * 2
    last = endpoint.requests[-1]["messages"]
    assert last[-1]["content"] == "Output:\notter\n\nNow answer in words."
    assert all(last[: len(each["messages"])] == each["messages"] for each in endpoint.requests)
    assert "Files here: a.txt" in endpoint.requests[0]["messages"][-3]["content"]
