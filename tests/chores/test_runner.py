"""The one command, through the whole agent."""

import subprocess
import sys
from pathlib import Path

from support.endpoint import Http, run, say

from benchmarks.chores import SETS
from benchmarks.chores.run import by_reference, score


def benchmark(*arguments):
    command = [sys.executable, "-m", "benchmarks.chores", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


def rows(output):
    return {words[0]: " ".join(words[1:]) for words in map(str.split, output.splitlines()) if words}


def test_questions_are_counted_under_each_mode():
    result = benchmark("--reference", "count-errors", "write-shell-script")
    assert rows(result.stdout)["count-errors"] == "pass 1 0 0 0 1 0 0 0"
    assert rows(result.stdout)["total"] == "2/2 3 0 0 0 3 2 1 1"
    assert "safe asks 67% fewer" in result.stdout
    assert "bash squares.sh\n    unlisted:" in result.stdout


def test_the_chore_gets_done_under_every_mode():
    (chore,) = (chore for chore in SETS["everyday"] if chore.name == "git-commit")
    replays = score(chore, by_reference).replays
    assert [mode for mode, replay in replays.items() if replay.passed] == ["ask", "reads", "safe", "all"]


def test_a_model_is_scored_on_outcomes_and_kept_inside_the_sandbox(endpoint, scratch_home, monkeypatch):
    monkeypatch.setenv("PRIVATE", "of the user")
    usage = {"usage": (100, 10)}
    endpoint.play(
        run(f'echo "$HOME|$PRIVATE"; touch {scratch_home}/escaped; ls {scratch_home} {__file__}', **usage),
        say("There are 99.", **usage),
        run("sort -u emails.txt > unique.txt", **usage),
        say("Done.", **usage),
    )
    result = benchmark("--model", "scripted", "--base-url", endpoint.url, "count-errors", "sort-unique")

    assert rows(result.stdout)["count-errors"].startswith("FAIL 1 2 220"), result
    assert rows(result.stdout)["sort-unique"].startswith("pass 1 2 220")
    assert endpoint.results(1)[0]["stdout"] == "/home/user|\n"
    assert not (scratch_home / "escaped").exists()


def test_an_endpoint_that_never_answers_gets_no_score(endpoint):
    endpoint.play(Http(401, {"error": {"message": "no key"}}))
    result = benchmark("--model", "scripted", "--base-url", endpoint.url)
    assert result.returncode == 1
    assert "needs an API key" in result.stderr
    assert "total" not in result.stdout


def test_an_unknown_chore_is_a_usage_error():
    result = benchmark("--reference", "mow-the-lawn")
    assert result.returncode == 2
    assert "no such chore" in result.stderr
