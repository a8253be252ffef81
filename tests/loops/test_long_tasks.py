"""Room to work: output, summaries, steps and time."""

import itertools
import json
import random
import re
import subprocess
import threading

import pytest
from support.endpoint import assert_every_call_has_one_result, call, run
from support.inbox import Said

from bash_agent import Answer
from bash_agent.app.conversation import Conversation
from bash_agent.app.session import Session
from bash_agent.config.settings import Settings
from bash_agent.core import BASH_TOOL
from bash_agent.events import ATTACHMENT_START, Notice
from bash_agent.shell.capture import NO_MASKS, Capture

pytestmark = pytest.mark.usefixtures("plain_loop")

REQUEST = "Write a report for each part.\n" + " ".join(f"Rule {n}: keep ratio {n}/7." for n in range(150))
STEERING = {20: "Leave the 2024 logs alone.", 21: "And use port 8081, not 8080.", 100: "最后用中文回答。"}


@pytest.mark.parametrize("loop", ["agent", "graph", "plain"])
def test_150_steps_in_32k_with_steering_compactions_a_job_and_a_restart(endpoint, work, loop):
    inbox, steps, accepted, notices = Said(), itertools.count(1), [], []
    special = {
        2: "echo a > first.txt",
        3: "(until [ -e go ]; do sleep 0.05; done; echo 2 failed; exit 3) > ../tests.log 2>&1 &",
        140: "touch go; wait %1",
    }

    def reply(request):
        assert len(json.dumps(request, ensure_ascii=False).encode()) < 32_000 * 3.5
        if "tools" not in request:
            return "A summary that mentions nothing."
        accepted.append(request["messages"])
        if (step := next(steps)) > 150:
            return "done"
        answer = run(special.get(step, f"seq {step} {step + 500} # {'thoughts ' * 150}"))
        answer.drop = True  # so that no connection outlives the restart
        return answer

    def listen(event):
        if event.kind == "result" and len(accepted) in STEERING:
            inbox.words.append(STEERING[len(accepted)])
        if event.kind == "result" and len(accepted) == 70:
            endpoint.close()
        if isinstance(event, Notice):
            notices.append(event.text)
            if "Cannot connect" in event.text:
                threading.Thread(target=endpoint.listen).start()

    endpoint.play(reply)
    with Session(Settings(approve="all", context_window=32_000, loop=loop), emit=listen) as session:
        conversation = Conversation(session, inbox=inbox)
        turn = conversation.turn(REQUEST)
        conversation.close()
    assert (turn.answer, turn.exit_code, turn.commands_run) == ("done", 0, 150)
    assert sum("tools" not in each for each in endpoint.requests) >= 2
    assert any("Cannot connect" in each for each in notices)
    for step, messages in enumerate(accepted, 1):
        assert_every_call_has_one_result(messages)
        said = "\n".join(each["content"] for each in messages if each["role"] == "user")
        places = [said.index(words) for words in (REQUEST, *(STEERING[at] for at in STEERING if at < step))]
        assert places == sorted(places)
    summary = accepted[135][1]["content"]
    assert "created 2: first.txt" in summary and "Job 1 is still running" in summary
    waited = json.loads(accepted[140][-1]["content"])
    assert waited["exit_code"] == 3 and re.search(r"exit code 3\..*2 failed", waited["note"], re.S)


def test_a_summary_keeps_every_request_but_not_old_attachments(endpoint, chat):
    requests = [f"Request {n}: " + "and so on, " * (900 if n == 3 else 40) + f"end {n}." for n in range(8)]
    endpoint.play(lambda _: "ok")
    conversation = chat(context_window=32_000)
    for request in requests:
        conversation.turn(f"{request}{ATTACHMENT_START}f>\n" + "line\n" * 500)
    conversation.compact()
    conversation.close()
    chat(context_window=32_000, resume="last").turn("next")
    (said,) = (each["content"] for each in endpoint.requests[-1]["messages"][1:])
    assert all(request in said for request in requests) and said.count("line\n") < 2 * 500


@pytest.mark.parametrize(("window", "words"), [(4096, 200), (16_384, 200), (128_000, 1280), (10**6, 2000)])
def test_a_summary_grows_with_the_window(endpoint, chat, window, words):
    endpoint.play("a", "summary")
    conversation = chat(context_window=window)
    conversation.turn("go")
    conversation.compact()
    assert f"under {words} words" in endpoint.requests[-1]["messages"][0]["content"]


def test_compact_takes_guidance(endpoint, terminal):
    endpoint.play("One.", "summary")
    terminal().ask("go").shows("One.").ask("/compact keep the {port} numbers").shows("Compacted")
    assert "keep the {port} numbers" in endpoint.requests[-1]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        ({}, 36_000),
        ({"model": "gpt-4.1"}, 36_000),
        ({"context_window": 16_384}, 12_000),
        ({"max_output": 900}, 900),
    ],
)
def test_output_grows_with_the_window(endpoint, chat, work, options, shown):
    (work / "f").write_text("".join(f"{n:035}\n" for n in range(1000)))
    endpoint.play(run("cat f"), "done")
    chat(**options).turn("go")
    lines = re.findall(r"(?m)^\d+\n", endpoint.results()[0]["stdout"])
    assert shown - 72 < len("".join(lines)) <= shown


def test_a_cut_names_the_missing_lines_and_the_command_that_prints_them(tmp_path):
    chance = random.Random(3)
    for _ in range(40):
        size = chance.choice([400, 1000, 12_000])
        text = "\n".join(
            chance.choice("aé") * chance.randrange(size // 5) for _ in range(80)
        ) + chance.choice(["", "\n"])
        capture = Capture(NO_MASKS, size)
        capture.write(text.encode())
        shown = capture.text(lambda: (tmp_path / "o t").unlink(missing_ok=True) or tmp_path / "o t")
        head, select, tail = re.fullmatch(
            r"(.*\n)\[\.\.\. lines \d+-\d+ .* with (sed .*) or search .*?\]\n(.*)", shown, re.S
        ).groups()
        assert head + subprocess.check_output(["bash", "-c", select], text=True) + tail == text


def test_one_long_line_is_cut_within():
    capture = Capture(NO_MASKS, 200)
    capture.write(b"a\n" + b"x" * 5000 + b"\nz\n")
    assert re.fullmatch(r"a\nx{98}\n\[\.\.\. part of line 2 of 3, .*\]\nx{97}\nz\n", capture.text(None))


def test_output_that_is_cut_for_the_context_is_cut_between_lines(endpoint, chat):
    endpoint.play(run("seq 100001 101700"), "done")
    chat(context_window=4096).turn("go")
    head, first, last, tail = re.split(
        r"\[.* first (\d+) and the last (\d+).*\]\n", endpoint.results()[0]["stdout"]
    )
    assert head.split() == [str(100_001 + n) for n in range(int(first))]
    assert tail.split() == [str(101_701 - n) for n in range(int(last), 0, -1)]


def test_the_model_is_warned_before_the_step_limit(endpoint, chat):
    endpoint.play(lambda _: run("echo"))
    assert chat(max_steps=20).turn("go").exit_code == 4
    notes = {at: each["note"] for at, each in enumerate(endpoint.results(), 1) if "note" in each}
    assert notes.keys() == {15, 19} and "5 steps are left" in notes[15] and "Answer now" in notes[19]


@pytest.mark.parametrize("words", [[], ["-p"]])
def test_a_terminal_offers_to_go_on(endpoint, terminal, words):
    endpoint.play(lambda _: run("echo"))
    user = terminal("--approve", "all", "--max-steps", 2, *words, "go")
    user.shows("Go on for 2 more?").answer("y").shows("Go on for 2 more?", 2).answer("")
    user.shows("Stopped after 2 steps")
    assert len(endpoint.requests) == 4


@pytest.mark.parametrize(
    ("ceiling", "asked", "told", "outcome"),
    [
        (None, 0.2, "after 120 s, unless you set", "time limit of 0.2 s"),
        (0.2, 50, "after 0.2 s; its timeout can only be shorter", "time limit of 0.2 s"),
        (50, "0.2", "after 50 s", "time limit of 0.2 s"),
        (None, -1, "after 120 s", "timeout is in seconds"),
    ],
)
def test_the_model_knows_the_time_limit_and_can_set_one(endpoint, chat, ceiling, asked, told, outcome):
    endpoint.play(call(BASH_TOOL, cmd="sleep 30", timeout=asked), "done")
    chat(timeout=ceiling).turn("go")
    assert told in endpoint.requests[0]["messages"][0]["content"]
    assert outcome in json.dumps(endpoint.results()[0])


def test_a_timeout_lifts_the_default_limit(endpoint, chat, monkeypatch):
    monkeypatch.setattr("bash_agent.gate.interface._UNATTENDED_SECONDS", 0.1)
    endpoint.play(call(BASH_TOOL, cmd="sleep 0.5", timeout=60), run("sleep 30"), "done")
    chat().turn("go")
    assert [each["exit_code"] for each in endpoint.results()] == [0, 124]


def test_the_model_is_told_when_nobody_can_be_asked(endpoint, chat):
    endpoint.play("a", "b")
    chat().turn("go")
    chat(lambda _: Answer("no"), approve="ask").turn("go")
    alone, attended = (each["messages"][0]["content"] for each in endpoint.requests)
    assert "Nobody can be asked" in alone and "Check your work" in alone and "Nobody" not in attended
