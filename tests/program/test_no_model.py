"""The commands that need no model."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.program import PROGRAM, bash_agent, json_lines

pytestmark = pytest.mark.usefixtures("work")


def test_check(work):
    assert bash_agent("check", "touch x").stdout.startswith("confirm: ") and os.listdir(work) == []
    verdict = json.loads(bash_agent("check", "--json", "ls | python3").stdout)
    assert verdict.keys() == {"verdict", "reason", "programs", "asks"}
    assert (verdict["verdict"], verdict["programs"]) == ("unlisted", ["ls", "python3"])
    assert bash_agent("check", "--allow", "*", "python3").stdout.startswith("confirm")


@pytest.mark.parametrize("closed", [">&-", "2>&-"])
def test_a_closed_stream_does_not_change_the_exit_code(closed):
    assert subprocess.run(["bash", "-c", f'"$0" check ls {closed}', PROGRAM]).returncode == 0


def test_check_batch_stays_in_step_with_its_input():
    done = bash_agent(
        "check", "--batch", stdin='\ufeff{"cmd": "ls"}\r\n\r\nnonsense\n{"cmd": 1}\n{"cmd": "rm a"}'
    )
    assert [line["verdict"] for line in json_lines(done.stdout)] == [
        "read_only",
        "denied",
        "denied",
        "confirm",
    ]


def test_preview_shows_the_forgotten_file_and_undo_restores_it(work, need):
    need("bwrap")
    (work / "old").mkdir()
    for name in "abc":
        (work / "old" / name).write_text(name)
    cmd = "mv old/a old/b . && rm -r old"
    preview = json.loads(bash_agent("preview", "--json", cmd).stdout)
    assert (preview["complete"], preview["undoable"]) == (True, True)
    assert {"kind": "deleted", "path": "old/c"} in preview["changes"]
    assert {"kind": "moved", "path": "a", "from": "old/a", "overwrites": False} in preview["changes"]
    assert "DELETES 1 file" in bash_agent("preview", cmd).stdout and os.listdir(work) == ["old"]
    assert bash_agent("run", "--yes", cmd).returncode == 0 and not (work / "old").exists()
    assert bash_agent("undo").returncode == 0 and (work / "old/c").read_text() == "c"
    assert bash_agent("redo").returncode == 0 and not (work / "old").exists()


@pytest.mark.parametrize("cmd", ["if", "sleep 9"])
def test_a_preview_that_fails_says_incomplete(cmd):
    done = bash_agent("preview", "--preview-seconds", "0.5", cmd)
    assert done.returncode == 0 and "no changes" not in done.stdout
    assert "incomplete" in done.stdout or "no preview" in done.stdout


def test_run_passes_on_the_commands_own_output_and_status():
    done = subprocess.run(
        [PROGRAM, "run", "--yes", r"printf 'a\377\r'; seq 50000; exit 7"], capture_output=True
    )
    assert done.returncode == 7 and done.stdout == b"a\xff\r" + subprocess.check_output(["seq", "50000"])


@pytest.mark.parametrize(
    "arguments", [("touch x",), ("--yes", "sh -c 'touch x'"), ("--yes", "--deny", "touch", "touch x")]
)
def test_run_declines_what_lacks_its_approval(work, arguments):
    assert bash_agent("run", *arguments).returncode == 3 and os.listdir(work) == []


def test_undo_names_a_conflict_and_force_keeps_both(work):
    (work / "f").write_text("first")
    bash_agent("run", "--yes", "echo second > f")
    (work / "f").write_text("mine")
    refused = bash_agent("undo")
    assert refused.returncode == 1 and "conflict: f " in refused.stdout and (work / "f").read_text() == "mine"
    forced = bash_agent("undo", "--force")
    kept = Path(forced.stdout.partition("kept as ")[2].strip()).expanduser()
    assert (forced.returncode, (work / "f").read_text(), kept.read_text()) == (0, "first", "mine")


def test_sandbox_fails_closed_without_bubblewrap(work, tmp_path):
    (tmp_path / "bwrap").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "bwrap").chmod(0o755)
    done = bash_agent(
        "run", "--yes", "--sandbox", "touch x", env={"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    )
    assert done.returncode == 1 and os.listdir(work) == []


@pytest.mark.parametrize(
    "arguments", [["--help"], ["check", "ls"], ["run", "--yes", "touch x"], ["undo"], ["history"]]
)
def test_they_import_no_model_library(arguments):
    argv = [sys.executable, "-X", "importtime", "-m", "bash_agent", *arguments]
    imported = [
        line.rpartition("|")[2].strip()
        for line in subprocess.run(argv, capture_output=True, text=True).stderr.splitlines()
    ]
    assert "bash_agent.cli" in imported
    assert [name for name in imported if name.startswith(("openai", "langchain", "langgraph"))] == []


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--approve ask", [True, True, True, True, False]),
        ("--approve safe", [False, False, True, True, False]),
        ("--approve auto", [False, False, False, True, False]),
        ("--approve auto --no-undo", [False, True, True, True, False]),
        ("--trust pip", [True, True, True, False, False]),
    ],
)
def test_check_says_whether_a_question_comes_first(options, expected, need):
    need("bwrap")
    commands = ["ls", "touch a", "make", "pip install --user x", "rm -rf /"]
    lines = "".join(json.dumps({"cmd": cmd}) + "\n" for cmd in commands)
    done = bash_agent("check", "--batch", *options.split(), stdin=lines)
    assert [json.loads(line)["asks"] for line in done.stdout.splitlines()] == expected
