"""Undo, diff and rewind in the REPL."""

import json
import os
import subprocess

import pytest
from effects.trees import sh, texts
from support.endpoint import Http, assert_every_call_has_one_result, run
from support.processes import eventually
from support.program import PROGRAM, bash_agent, json_lines

from bash_agent import paths

ALL = ("--approve", "all", "--no-preview")
PLAIN = (*ALL, "--loop", "plain")
CLEAR_LINE = "\x15"


def offered(user, text):
    return user.until(lambda: user.cursor_line.endswith(f"> {text}"))


@pytest.mark.parametrize("loop", ["agent", "graph", "plain"])
def test_rewind_takes_back_files_shell_and_conversation_also_after_a_restart(endpoint, terminal, work, loop):
    sh("echo one > a", work)
    look = run("echo $K $MY_TOKEN; pwd")
    endpoint.play(
        *(run("export K=1 MY_TOKEN=k7Qw9Zx2Lp4Rt8Vb; touch first"), "One."),
        *(run("mkdir s; cd s; K=2; unset MY_TOKEN", "rm ../a"), "Two.", look, "Three."),
    )
    user = terminal(*ALL, "--loop", loop).ask("alpha").shows("One.").ask("beta @a").shows("Two.")
    offered(user.ask("/rewind"), "beta @a").enter(" again").shows("Three.")
    assert sorted(os.listdir(work)) == ["a", "first"]
    assert endpoint.results()[-1]["stdout"] == f"1 [masked-secret]\n{work}\n"
    sent = json.dumps(endpoint.requests[-1]["messages"][1:])
    assert "One." in sent and "Two." not in sent and "mkdir" not in sent and user.quit() == 0

    endpoint.play(run("echo ${K-none}"), "Four.")
    user = terminal("-c", *ALL, "--loop", loop).shows("after 2 requests")
    offered(user.ask("/rewind 2"), "alpha").enter("").shows("Four.")
    assert os.listdir(work) == ["a"] and [result["stdout"] for result in endpoint.results()] == ["none\n"]
    assert_every_call_has_one_result(endpoint.requests[-1]["messages"])
    assert [each["role"] for each in endpoint.requests[-1]["messages"]] == [
        "system",
        "user",
        "assistant",
        "tool",
    ]


def test_a_rewind_crosses_a_summary_and_a_retry_and_can_be_redone(endpoint, terminal, work):
    failure = Http(400, {"error": {"message": "no"}})
    endpoint.play("One.", run("touch x; K=2"), failure, run("touch y"), "Two.", "The summary.")
    user = terminal(*PLAIN).ask("alpha").shows("One.").ask("beta").shows("/retry").ask("/retry").shows("Two.")
    offered(user.ask("/compact").shows("Compacted").ask("/rewind"), "beta").send(CLEAR_LINE)
    assert os.listdir(work) == [] and user.ask("/rewind 2").shows("has 1 request").quit() == 0

    endpoint.play(run("echo $K"), "Three.")
    user = terminal("-c", *PLAIN).ask("/redo").shows("Brought back").ask("gamma").shows("Three.")
    assert sorted(os.listdir(work)) == ["x", "y"] and endpoint.results()[-1]["stdout"] == "2\n"
    assert "The summary." in json.dumps(endpoint.requests[-1])


def test_a_rewind_that_would_lose_work_changes_nothing_and_names_what_stays(endpoint, terminal, work):
    endpoint.play(run("touch lasting"), "One.", run("echo x > a; touch b"), "Two.", "Three.")
    bash_agent("-p", "alpha", *PLAIN, "--no-undo")
    user = terminal("-c", *PLAIN).ask("beta").shows("Two.")
    (work / "a").write_text("mine")
    user.ask("/rewind 2").shows("Nothing was changed")
    assert sorted(os.listdir(work)) == ["a", "b", "lasting"]
    offered(user.ask("/rewind 2 --force").shows("stays: touch lasting"), "alpha").enter("").shows("Three.")
    assert (
        os.listdir(work) == ["lasting"] and "touch lasting" in endpoint.requests[-1]["messages"][1]["content"]
    )


def test_each_repl_takes_back_its_own_and_a_turn_as_one(endpoint, terminal, work):
    endpoint.play(run("echo 1 > a", "echo 2 >> a", "touch b"), "One.", run("touch other"), "Two.")
    first = terminal(*PLAIN).ask("alpha").shows("One.")
    second = terminal(*PLAIN).ask("/undo").shows("/undo 3 would undo: touch b").ask("beta").shows("Two.")
    first.ask("/diff").shows("+1\n+2").ask("/clear").ask("/undo").shows("Undid: touch b")
    first.ask("/undo turn").shows("Undid: echo 1").prompt()
    assert os.listdir(work) == ["other"]
    first.ask("/redo").shows("Redid: echo 2").ask("/undo 4").shows("Undid: touch other").prompt()
    assert texts(work) == {"a": "1\n2\n"} and second.quit() == 0
    turns = [step["turn"] for step in json_lines(bash_agent("changes", "--json").stdout)]
    assert len({*turns[:3]}) == 1 and turns[3] not in (turns[0], None)


def test_undo_after_a_command_that_was_not_saved_waits_to_be_told(work):
    sh("touch a b", work)
    bash_agent("run", "--yes", "--no-preview", "rm a"), bash_agent("run", "--yes", "--no-undo", "rm b")
    done = bash_agent("undo")
    assert done.returncode == 1 and os.listdir(work) == []
    assert "cannot be undone: rm b" in done.stdout and "undo 1 would undo: rm a" in done.stdout


def test_a_first_snapshot_is_taken_while_the_model_thinks(endpoint, chat, work, unrecorded):
    (work / "large").write_bytes(os.urandom(100_000))
    endpoint.play(
        lambda _: eventually(lambda: list(paths.data_dir().glob("undo/*/contents/[0-9a-f]*"))) and "Over."
    )
    assert chat().turn("go").answer == "Over."


@pytest.mark.parametrize("preview", ["--preview-seconds=30", "--no-preview"])
@pytest.mark.parametrize(("free", "cmd"), [("0", "rm junk"), ("500k", ": > junk; rm junk")])
def test_on_a_full_disk_it_offers_to_run_without_undo(
    endpoint, terminal, work, tmp_path, need, preview, free, cmd
):
    need("bwrap")
    (disk := tmp_path / "disk").mkdir()
    (work / "junk").write_bytes(os.urandom(2_000_000))
    fill = f'head -c {free} /dev/zero > {disk}/room; cat /dev/zero > {disk}/full; rm {disk}/room; exec "$@"'
    on_disk = [
        "--dev-bind",
        "/",
        "/",
        "--size",
        str(1 << 20),
        "--tmpfs",
        str(disk),
        "--setenv",
        "XDG_DATA_HOME",
    ]
    on_disk += [str(disk), "--cap-add", "ALL", "bash", "-c", fill, "bash", PROGRAM]
    done = subprocess.run(["bwrap", *on_disk, "run", "--yes", preview, cmd], capture_output=True, text=True)
    assert done.returncode == 3 and "--no-undo" in done.stderr and (work / "junk").exists()

    endpoint.play(run(cmd), "Over.")
    user = terminal(*on_disk, "--approve", "all", "--loop", "plain", preview, program="bwrap").ask("go")
    user.question().shows("without undo").answer("y").shows("Over.")
    assert not (work / "junk").exists()
