"""Conversations across runs."""

import json
import os
import random
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from support.endpoint import assert_every_call_has_one_result, run, say
from support.processes import eventually
from support.program import PROGRAM, bash_agent, json_lines

from bash_agent.errors import UsageError
from bash_agent.transcript.archive import path_of

ALL = ("--approve", "all")


def test_messages_folder_and_shell_state_come_back(endpoint, work, tmp_path):
    setup = "mkdir s; cd s; export K=7; unset HOME; hi() { echo yo; }; alias h=hi; umask 077"
    endpoint.play(run(setup), "One.", run("echo $K ${HOME-none}; h; umask"), "Two.", "Elsewhere.", "Three.")
    first = json_lines(bash_agent("-p", "set up zebras", "--json", *ALL).stdout)[0]["conversation"]
    assert bash_agent("-c", "-p", "again", *ALL).stdout == "Two.\n"
    assert endpoint.results()[-1] == {
        "stdout": "7 none\nyo\n0077\n",
        "stderr": "",
        "exit_code": 0,
        "cwd": f"{work}/s",
    }
    assert path_of(first).stat().st_mode & 0o777 == 0o600
    os.chdir(tmp_path)
    assert bash_agent("-c", "-p", "x", *ALL).returncode == 2
    bash_agent("-p", "other", *ALL)
    assert bash_agent("--resume", first, "-p", "third", *ALL).stdout == "Three.\n"
    assert endpoint.requests[-1]["messages"][1]["content"] == "set up zebras"
    assert [
        bash_agent("history", *words).stdout.count(" turn") for words in ([], ["ZEBRAS"], ["none-such"])
    ] == [2, 1, 0]


def test_trace_last_is_that_of_the_named_workspace(endpoint, work):
    (work / "sub").mkdir()
    endpoint.play("Below.", "Here.")
    bash_agent("-p", "first", "--workspace", "sub")
    bash_agent("-p", "second")
    assert "Below." in bash_agent("trace", "last", "--workspace", "sub").stdout


def test_trace_and_verbose_show_each_step(endpoint):
    endpoint.play(run("echo hi", usage=(11, 3)), say("Done."))
    done = bash_agent("-p", "greet", "--verbose", *ALL)
    trace = bash_agent("trace", done.stderr.split()[1].rstrip(",")).stdout
    steps = [
        "request  greet",
        "11 tokens in",
        '"tool_calls"',
        "verdict  read_only",
        "decision yes",
        "result   ran, exit 0",
    ]
    assert [step for step in steps if step not in trace or step not in done.stderr] == []


@pytest.mark.parametrize("way", ["kill -9", "hang up"])
def test_after_a_sudden_end_the_outcome_is_unknown_and_nothing_runs_again(endpoint, terminal, work, way):
    endpoint.play(run("echo once >> log; sleep 30", "touch queued"), "Resumed.")
    user = terminal(*ALL, "--no-preview", "--loop", "agent").ask("go").until((work / "log").exists)
    if way == "kill -9":
        user.child.kill(9)
    else:
        with open(os.devnull) as nothing:
            os.dup2(nothing.fileno(), user.child.child_fd)
    eventually(lambda: not user.child.isalive())
    assert bash_agent("-c", "-p", "what happened?", *ALL).stdout == "Resumed.\n"
    assert "unknown" in json.dumps(endpoint.results()[0]) and "error" in endpoint.results()[1]
    assert os.listdir(work) == ["log"] and (work / "log").read_text() == "once\n"


def test_a_transcript_damaged_anywhere_still_opens(endpoint, chat, work):
    endpoint.play(run("echo 你好 >> log", "cd /usr"), "One.", run("true"), "Two.", lambda _: "Resumed.")
    first = chat(preview=False)
    first.turn("a"), first.turn("b"), first.close()
    path, rng = path_of(first.record.id), random.Random(7)
    whole = path.read_bytes()
    for _ in range(25):
        at = rng.randrange(len(whole))
        path.write_bytes(rng.choice([whole[:at], whole[:at] + b"\0" * 30 + whole[at + 30 :]]))
        for request in ("first resume", "second resume"):
            resumed = chat(resume=first.record.id)
            assert resumed.turn(request).answer == "Resumed."
            resumed.close()
            assert_every_call_has_one_result(endpoint.requests[-1]["messages"])
        assert "first resume" in json.dumps(endpoint.requests[-1])
    assert (work / "log").read_text() == "你好\n"


def test_a_command_that_cannot_be_recorded_does_not_run(endpoint, work):
    endpoint.play(run("touch made"), "Resumed.")
    full = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (700, 700))  # noqa: E731
    done = subprocess.run(
        [PROGRAM, "-p", "go", *ALL, "--no-undo"], capture_output=True, text=True, input="", preexec_fn=full
    )
    assert done.returncode == 1 and "--no-save" in done.stderr and os.listdir(work) == []
    assert bash_agent("-c", "-p", "again", *ALL).stdout == "Resumed.\n"


def test_two_agents_cannot_share_a_conversation(endpoint, chat):
    endpoint.play("One.")
    chat().turn("a")
    with pytest.raises(UsageError, match="open in another"):
        chat(resume="last")


def test_no_save_writes_nothing(endpoint, terminal, scratch_home, tmp_path, work):
    (temporary := tmp_path / "tmp").mkdir()
    endpoint.play(run("seq 9000; touch x"), "Over.")
    user = terminal("--no-save", *ALL, env={"TMPDIR": str(temporary)})
    assert user.ask("go").shows("Over.").ask("/undo").shows("Undid").quit() == 0
    assert [*scratch_home.rglob("*"), *temporary.iterdir(), *work.iterdir()] == []


def test_the_model_hears_of_an_undo_made_outside(endpoint):
    endpoint.play(run("touch x"), "One.", "Two.")
    bash_agent("-p", "go", *ALL), bash_agent("undo"), bash_agent("-c", "-p", "and?", *ALL)
    assert "I used undo" in endpoint.requests[-1]["messages"][-1]["content"]


def test_version_1_opens_whole_and_a_newer_one_is_named(endpoint, chat):
    path_of("saved").parent.mkdir(parents=True)
    shutil.copy(Path(__file__).with_name("conversation-v1.jsonl"), path_of("saved"))
    endpoint.play(run("echo $K; hi; pwd"), "Done.")
    chat(resume="saved").turn("again")
    assert endpoint.results()[-1]["stdout"] == "7\nyo\n/usr\n"
    sent = json.dumps(endpoint.requests[-1])
    assert all(text in sent for text in ("The summary.", "first request", "Second answer.", "a pending note"))
    path_of("newer").write_text('{"type": "header", "version": 4}\n')
    with pytest.raises(UsageError, match="newer bash-agent"):
        chat(resume="newer")
