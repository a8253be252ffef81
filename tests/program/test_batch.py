import json
import os
import subprocess
import threading
import time

from support.endpoint import Http, run
from support.processes import eventually
from support.program import PROGRAM, bash_agent, json_lines


def write(path, *lines):
    path.write_text("\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines))
    return path


def obey(request):
    """Runs the request as a command, and answers with its output."""
    last = request["messages"][-1]
    if last["content"] == "fail":
        return Http(400, {"error": "no"})
    return (
        run(last["content"])
        if last["role"] == "user"
        else "out " + json.loads(last["content"]).get("stdout", "")
    )


def test_each_request_has_its_own_shell_and_bad_lines_stop_nothing(endpoint, work, tmp_path):
    endpoint.play(obey)
    good = [{"id": n, "request": f"echo ${{K-}}{n}; K=crossed"} for n in range(12)]
    others = [
        {"id": "w", "request": "pwd", "workspace": str(tmp_path)},
        {"id": "f", "request": "fail", "comment": "ignored"},
    ]
    bad = [
        "nonsense",
        {"id": "t", "request": "pwd", "taget": "x"},
        {"id": "m", "request": "pwd", "workspace": "/none"},
    ]
    done = bash_agent(
        "batch",
        write(tmp_path / "b", *bad, *good, *others),
        "--jobs",
        5,
        "--approve",
        "all",
        "--loop",
        "agent",
    )
    results = {line["id"]: line for line in json_lines(done.stdout)}
    assert [results[n]["answer"] for n in range(12)] == [f"out {n}" for n in range(12)]
    assert results["w"]["answer"] == f"out {tmp_path}"
    assert [results[name]["exit_code"] for name in ("f", None, "t", "m")] == [1, 2, 2, 2]
    assert len({line["trace_id"] for line in results.values()}) == 17 and done.returncode == 1
    assert "[17/17]" in done.stderr and "echo" in bash_agent("trace", results[3]["trace_id"]).stdout


def test_model_calls_and_commands_are_limited(endpoint, work, tmp_path):
    lock, calls = threading.Lock(), {"now": 0, "most": 0}

    def counting(request):
        with lock:
            calls["now"] += 1
            calls["most"] = max(calls.values())
        eventually(lambda: calls["most"] > 1)
        time.sleep(0.1)  # a chance for a third to show, which it must not take
        with lock:
            calls["now"] -= 1
        return obey(request)

    endpoint.play(counting)
    file = write(
        tmp_path / "b",
        *({"id": n, "request": "mkdir lock && sleep 0.1 && rmdir lock && echo alone"} for n in range(6)),
    )
    limits = ("--jobs", 6, "--max-calls", 2, "--max-commands", 1)
    done = bash_agent("batch", file, *limits, "--approve", "all", "--no-preview")
    assert [line["answer"] for line in json_lines(done.stdout)] == ["out alone"] * 6 and calls["most"] == 2


def test_one_429_holds_back_every_request(endpoint, tmp_path):
    arrivals = []

    def limited(_request):
        arrivals.append(time.monotonic())
        return Http(429, {}, {"Retry-After": "1"}) if len(arrivals) == 1 else "ok"

    endpoint.play(limited)
    file = write(tmp_path / "b", *({"id": n, "request": "hi"} for n in range(4)))
    assert bash_agent("batch", file, "--jobs", 4, "--max-calls", 1).returncode == 0
    assert min(arrivals[1:]) >= arrivals[0] + 1


def test_a_second_run_skips_what_finished_and_never_repeats_what_was_in_flight(endpoint, work, tmp_path):
    endpoint.play(obey)
    commands = ["echo a >> log", "echo b >> log; touch waiting; sleep 30", "echo c >> log"]
    file = write(tmp_path / "b", *({"id": cmd[5], "request": cmd} for cmd in commands))
    arguments = ["batch", str(file), "--jobs", "1", "--approve", "all", "--no-preview"]
    first = subprocess.Popen(
        [PROGRAM, *arguments], stdout=subprocess.PIPE, env=os.environ | {"TMPDIR": str(tmp_path)}
    )
    assert json.loads(first.stdout.readline())["id"] == "a"
    eventually((work / "waiting").exists)
    first.kill(), first.communicate()
    second = json_lines(bash_agent(*arguments).stdout)
    assert [(line["id"], line["exit_code"]) for line in second] == [("b", 130), ("c", 0)]
    assert (work / "log").read_text() == "a\nb\nc\n"
