"""The calls of one reply."""

import os

import pytest
from support.endpoint import run

from bash_agent import Answer


@pytest.fixture
def turn(endpoint, chat, work, need):
    """Plays one reply, and returns the questions."""
    need("bwrap")
    (work / "docs").mkdir()
    (work / "a").write_text("a")

    def turn(commands, *answers, **options):
        answers, asked = list(answers), []

        def ask(question):
            asked.append(question)
            answer = answers.pop(0)
            return Answer(answer() if callable(answer) else answer)

        endpoint.play(run(*commands), "done")
        chat(ask, **{"approve": "ask", **options}).turn("go")
        return asked

    return turn


@pytest.mark.parametrize("mode", ["safe", "auto"])
@pytest.mark.parametrize("loop", ["agent", "graph", "plain"])
def test_after_a_refusal_nothing_more_of_the_reply_runs_unasked(turn, work, mode, loop):
    asked = turn(["cp -r docs ~/backup", "rm -r docs"], "no", "no", approve=mode, loop=loop)
    assert len(asked) == 2 and (work / "docs").exists()


def test_they_are_previewed_and_approved_together(turn, work):
    asked = turn(["cp a t", "mv t docs/b", "ls", "rm a"], "together", "yes")
    assert "docs/b" in [change["path"] for change in asked[1].changes]
    assert len(asked) == 2 and os.listdir(work) == ["docs"] and os.listdir(work / "docs") == ["b"]


def test_one_no_declines_them_all(turn, work):
    assert len(turn(["cp a b", "ls", "rm a"], "together", "no")) == 2
    assert sorted(os.listdir(work)) == ["a", "docs"]


def test_a_call_that_would_now_harm_more_is_asked_about_again(turn, work):
    real_run_differs = f"[ -d /proc/{os.getpid()} ] && mv a b.log; true"
    asked = turn([real_run_differs, "rm -f *.log"], "together", "yes", "no")
    assert asked[2].cmd == "rm -f *.log" and (work / "b.log").exists()


def test_a_programs_yes_covers_no_unlisted_call_and_no_denied_one_is_offered(turn, work):
    asked = turn(["touch b", "sh -c 'touch c'", "shred a"], "together", "yes", "no", deny=["shred"])
    assert [call.action.cmd for call in asked[1].proposal.request.following] == ["sh -c 'touch c'"]
    assert sorted(os.listdir(work)) == ["a", "docs"]


def test_with_nobody_to_ask_the_flag_that_helps_is_named(endpoint, chat):
    endpoint.play(run("perl -e 1"), "done")
    chat().turn("go")
    assert "--allow perl" in endpoint.results()[0]["error"]
