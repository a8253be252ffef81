"""Words entered during a turn, under each loop. The terminal's side is in program/test_steering.py."""

import pytest
from support.endpoint import assert_every_call_has_one_result, run
from support.inbox import Said

from bash_agent import Answer
from bash_agent.app.conversation import Conversation
from bash_agent.app.session import Session
from bash_agent.config.settings import Settings


def steered_at(moment, *, ask=None, **options):
    """One turn, in which the user speaks at the first event of that name."""
    inbox, pending = Said(), ["leave b"]

    def listen(event):
        if moment in (type(event).__name__, getattr(event, "label", None)) and pending:
            inbox.words.append(pending.pop())

    with Session(Settings(**{"approve": "all", **options}), ask=ask, emit=listen) as session:
        conversation = Conversation(session, inbox=inbox)
        turn = conversation.turn("go")
        conversation.close()
    return turn


@pytest.mark.parametrize("loop", ["agent", "graph", "plain"])
def test_the_model_hears_it_before_the_queued_calls_run(endpoint, work, loop):
    endpoint.play(run("touch a", "touch b", "touch c"), run("touch c"), "done")
    assert steered_at("Running", loop=loop, preview=False).answer == "done"
    assert sorted(path.name for path in work.iterdir()) == ["a", "c"]
    second, last = (request["messages"] for request in endpoint.requests[1:])
    assert second[-1] == {"role": "user", "content": "leave b"} and last[: len(second)] == second
    assert ["error" in result for result in endpoint.results()] == [False, True, True, False]
    assert_every_call_has_one_result(last)


@pytest.mark.parametrize("moment", ["Reply", "Proposed", "Saving for undo"])
def test_a_call_that_has_not_started_is_held_back(endpoint, work, moment):
    endpoint.play(run("touch b"), "left")
    turn = steered_at(moment)
    assert (turn.answer, turn.exit_code, turn.commands_run, list(work.iterdir())) == ("left", 0, 0, [])
    assert "written since" in endpoint.results()[0]["error"]


def test_a_call_that_the_user_has_approved_runs(endpoint, work):
    endpoint.play(run("touch a", "touch b"), "done")
    assert steered_at("Decision", approve="ask", ask=lambda _: Answer("yes")).answer == "done"
    assert [path.name for path in work.iterdir()] == ["a"]
