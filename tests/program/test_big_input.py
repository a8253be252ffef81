"""Input that is slow, endless or huge."""

import json
import os
import re
import subprocess
import sys
import time

import pytest
from support.endpoint import run
from support.program import PROGRAM, bash_agent, json_lines

from bash_agent.transcript import archive

IMPATIENT = (
    "import bash_agent.frontend.piped as piped, bash_agent.cli as cli;"
    "piped._INHERITED_PIPE_SECONDS, piped._FIRST_NOTICE_SECONDS = 0.5, 0.1; cli.main()"
)


def sh(line, **options):
    return bash_agent("-c", line, program="bash", **options)


def sent(endpoint):
    return endpoint.requests[0]["messages"][1]["content"]


def test_piped_input_is_attached_or_is_the_request(endpoint):
    endpoint.play("a", "b")
    bash_agent("-p", "why?", stdin="\ufeffERROR 你好\r\n")
    bash_agent(stdin="just this")
    first, second = (request["messages"][1]["content"] for request in endpoint.requests)
    assert first.startswith("why?") and "\nERROR 你好\n" in first and second == "just this"


@pytest.mark.parametrize(("source", "cause"), [("yes", "over 1 GB"), ("cat /dev/zero", "binary")])
def test_endless_or_binary_input_is_refused(endpoint, source, cause):
    done = sh(f"ulimit -v 1000000 2>/dev/null; {source} | {PROGRAM} -p go")
    assert done.returncode == 2 and cause in done.stderr and endpoint.requests == []


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells a pipeline from an inherited pipe")
def test_a_pipeline_is_waited_for_however_silent(endpoint):
    endpoint.play("Done.")
    source = "until [ -s said ]; do sleep 0.05; done; sleep 1; echo early; sleep 1; echo late"
    assert sh(f"({source}) | {sys.executable} -c '{IMPATIENT}' -p go 2>said; cat said").stdout.startswith(
        "Done.\nWaiting for stdin"
    )
    assert "early\nlate\n</attached>" in sent(endpoint)


def test_a_pipe_that_the_caller_leaves_open_is_not(endpoint):
    endpoint.play("Done.")
    reading, writing = os.pipe()
    os.write(writing, b"so far\n")
    argv = [sys.executable, "-c", IMPATIENT, "-p", "go"]
    done = subprocess.run(argv, stdin=reading, capture_output=True, text=True, timeout=60)
    os.close(reading), os.close(writing)
    assert done.stdout == "Done.\n" and "still open" in done.stderr
    assert "so far\n[The input had not ended" in sent(endpoint)


@pytest.mark.parametrize(("answer", "requests", "code"), [("y", 1, 0), ("n", 0, 130)])
def test_ctrl_c_stops_reading_a_trickle_and_asks(endpoint, terminal, answer, requests, code):
    endpoint.play("Done.")
    user = terminal("--norc", "-i", program="bash", env={"PS1": "ended with $?:"}).shows("ended")
    user.enter(f"while echo tick; do sleep 0.2; done | {PROGRAM} -p go").shows("Ctrl-C stops reading")
    user.send("\x03").answer(answer).until(lambda: user.cursor_line == f"ended with {code}:")
    assert len(endpoint.requests) == requests == user.text.count("Done.")
    assert not requests or "tick\n[The input had not ended" in sent(endpoint)


@pytest.mark.parametrize("approve", ["reads", "auto"])
def test_a_long_log_gives_its_ends_and_a_file_to_search(endpoint, work, approve, need):
    need("bwrap")
    secret = "s3cr3t-4f9a1c77e2b05d"
    lines = [f"{number:07} all is well with this line, 你好" for number in range(120_000)]
    lines[110_000], lines[-1] = f"needle {secret}", f"the end {secret}"

    def search(request):
        if request["messages"][-1]["role"] == "tool":
            return "Found."
        return run("grep needle " + re.search(r"the whole input in (\S+)\]", sent(endpoint))[1])

    endpoint.play(search)
    done = bash_agent("-p", "why?", "--approve", approve, stdin="\n".join(lines), env={"MY_TOKEN": secret})
    assert done.stdout == "Found.\n" and "start and end" in done.stderr
    assert lines[0] in sent(endpoint) and "the end [masked" in sent(endpoint) and len(sent(endpoint)) < 40_000
    assert endpoint.results()[0]["stdout"].startswith("needle [masked")
    assert secret not in json.dumps(endpoint.requests) and os.listdir(work) == []


def test_check_refuses_a_line_of_1_gb_and_goes_on(work):
    source = """head -c 1000000000 /dev/zero; echo; echo '{"cmd": "ls"}'"""
    done = sh(f"({source}) | (ulimit -v 1000000 2>/dev/null; {PROGRAM} check --batch)")
    first, second = json_lines(done.stdout)
    assert (first["verdict"], first["reason"]) == ("denied", "line 1 is over 8 MB")
    assert second["verdict"] == "read_only" and done.stderr == ""


def test_history_lists_the_latest_of_5000():
    archive.path_of("").parent.mkdir(parents=True)
    for number in range(5000):
        records = [{"type": "header", "version": 1}, {"type": "start", "request": f"chore {number}."}]
        (path := archive.path_of(f"c{number}")).write_text(
            "".join(json.dumps(each) + "\n" for each in records)
        )
        os.utime(path, (time.time() - 10_000 + number,) * 2)
    latest, searched, every = (bash_agent("history", *more) for more in ([], ["chore 0."], ["--all"]))
    assert re.findall(r"chore (\d+)", latest.stdout) == [str(number) for number in range(4999, 4989, -1)]
    assert "--all" in latest.stderr and "--all" not in searched.stderr + every.stderr
    assert searched.stdout.startswith("c0 ") and every.stdout.count("chore") == 5000
