"""The model hears of a new approval mode."""

import pytest
from support.endpoint import refuse


def last_said(endpoint):
    return endpoint.requests[-1]["messages"][-1]["content"]


def test_each_change_is_told_once_and_leaves_the_cached_start_alone(endpoint, terminal):
    endpoint.play("One.", "Two.", "Three.", "Four.")
    user = terminal().ask("/approve reads").ask("first").shows("One.")
    assert last_said(endpoint) == "first"
    user.ask("/approve auto").ask("second").shows("Two.")
    assert "mode is now auto. Commands run in a sandbox" in last_said(endpoint)
    user.ask("/approve all").ask("/approve auto").ask("third").shows("Three.")
    assert last_said(endpoint) == "third"
    user.ask("/approve reads").ask("fourth").shows("Four.")
    assert "mode is now reads" in last_said(endpoint) and "no sandbox" in last_said(endpoint)
    assert endpoint.requests[-1]["messages"][:2] == endpoint.requests[0]["messages"]


@pytest.fixture
def told_of_auto(endpoint, chat):
    endpoint.play(*["Yes."] * 5)
    conversation = chat()
    conversation.turn("first")
    conversation.session.settings.approve = "auto"
    conversation.turn("second")
    return conversation


def test_a_resume_in_another_mode_corrects_the_old_note(told_of_auto, endpoint, chat):
    told_of_auto.close()
    chat(resume=told_of_auto.record.id, approve="ask").turn("third")
    assert "mode is now ask" in last_said(endpoint)


def test_it_is_told_again_once_compaction_has_taken_the_note(told_of_auto, endpoint):
    told_of_auto.turn("third")
    told_of_auto.compact()
    told_of_auto.turn("fourth")
    assert "mode is now auto" in last_said(endpoint)


def test_a_retry_tells_it_too(endpoint, chat):
    endpoint.play(refuse("no"), "Yes.")
    conversation = chat()
    assert conversation.turn("first").error
    conversation.session.settings.approve = "auto"
    conversation.turn(None)
    assert "mode is now auto" in last_said(endpoint) and "first" in str(endpoint.requests[-1])
