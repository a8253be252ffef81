"""`-p`, as scripts use it."""

import os
import subprocess

import pytest
from support.endpoint import Http, run, say, stream
from support.processes import eventually
from support.program import PROGRAM, bash_agent, json_lines


def test_only_the_answer_goes_to_stdout(endpoint):
    endpoint.play(
        Http(pieces=say("Looking.", finish=None).pieces + run("echo out; wc -l").pieces), "**Two**\nlines"
    )
    done = bash_agent("-p", "go", "--approve", "reads")
    assert (done.returncode, done.stdout) == (0, "**Two**\nlines\n")
    assert all(text in done.stderr for text in ("Looking.", "$ echo out; wc -l", "out\n0\n"))
    assert len(endpoint.bodies[0]) <= 2500


def test_json_events(endpoint, work):
    answer = stream({"content": "<think>x</think>Done."}, usage=(7, 2))
    endpoint.play(run("echo a; echo b >&2; false", "touch x", "if", usage=(5, 1)), answer)
    done = bash_agent("-p", "go", "--json", "--approve", "reads", "--loop", "agent")
    lines = json_lines(done.stdout)
    assert [line["type"] for line in lines] == ["start", *["proposal", "result"] * 3, "answer", "end"]
    assert len({line.pop("trace_id") for line in lines}) == 1 and done.returncode == 3
    assert lines[0].keys() == {"type", "conversation", "model", "cwd"}
    assert lines[1].keys() == {"type", "id", "cmd", "verdict", "reason"}
    result = {"status": "ran", "exit_code": 1, "stdout": "a\n", "stderr": "b\n", "cwd": str(work)}
    assert lines[2] == {"type": "result", "id": lines[1]["id"], **result}
    assert [line["status"] for line in lines[4:7:2]] == ["declined", "denied"]
    assert lines[-2]["text"] == "Done."
    assert lines[-1]["usage"] == {
        "prompt_tokens": 12,
        "completion_tokens": 3,
        "total_tokens": 15,
        "cached_tokens": 0,
        "cost": None,
    }


def test_json_tells_of_a_time_out(endpoint):
    endpoint.play(run("sleep 600"), "Too slow.")
    done = bash_agent("-p", "go", "--json", "--approve", "reads", "--timeout", "0.2")
    assert json_lines(done.stdout)[2]["status"] == "timeout"


def test_json_never_asks_and_plain_asks_on_the_terminal_even_with_piped_input(endpoint, terminal, work):
    endpoint.play(run("touch a"), "One.", run("touch b"), "Two.")
    assert terminal("-p", "go", "--json").wait() == 3
    assert terminal("-c", f"echo data | {PROGRAM} -p go --loop plain", program="bash").answer("y").wait() == 0
    assert os.listdir(work) == ["b"]


@pytest.mark.parametrize(
    ("reply", "arguments", "code"),
    [
        (Http(401, {}), (), 1),
        ("", ("--aprove",), 2),
        ("", ("--workspace", "none"), 2),
        (run("true"), ("--max-steps", 1), 4),
    ],
)
def test_exit_codes(endpoint, reply, arguments, code):
    endpoint.play(reply)
    done = bash_agent("-p", "go", "--approve", "all", *arguments)
    assert (done.returncode, done.stdout) == (code, "") and "Traceback" not in done.stderr


def test_an_interrupt_exits_130(endpoint, work):
    endpoint.play(run("touch started; sleep 30"))
    process = subprocess.Popen(
        [PROGRAM, "-p", "go", "--json", "--approve", "all", "--no-preview", "--loop", "agent"],
        stdin=-3,
        stdout=-1,
    )
    eventually((work / "started").exists)
    process.send_signal(2)
    lines = json_lines(process.communicate()[0])
    assert process.returncode == 130 and lines[2]["status"] == "interrupted" and lines[-1]["type"] == "end"


def test_notes_are_read_and_bounded(endpoint, work, config):
    config.with_name("notes.md").write_text("- my note")
    (work / "AGENTS.md").write_bytes(b"\xef\xbb\xbfproject rule\r\n" + b"x" * 1_000_000)
    endpoint.play("a")
    assert "Only the first" in bash_agent("-p", "go").stderr
    system = endpoint.requests[0]["messages"][0]["content"]
    assert "- my note" in system and ":\nproject rule\n" in system and len(system) < 110_000


def test_doctor_makes_a_real_call_and_names_fixes(endpoint, work):
    endpoint.play(run("touch x"), "Done.", "I cannot.", Http(401, {}))
    healthy, wordy, refused = (bash_agent("doctor") for _ in range(3))
    assert healthy.returncode == 0 and "it proposed: touch x" in healthy.stdout and os.listdir(work) == []
    assert wordy.returncode == 1 and "--tool-calls text" in wordy.stdout
    assert refused.returncode == 1 and "--api-key" in refused.stdout
