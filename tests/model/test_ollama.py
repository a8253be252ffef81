"""An Ollama on a port that does not give it away, and what a server's model list is used for."""

import io
import json

import pytest
from support.endpoint import event, refuse, run, say
from support.program import bash_agent

from bash_agent.app.conversation import Conversation
from bash_agent.app.session import Session
from bash_agent.cancel import Cancel
from bash_agent.config.settings import Settings
from bash_agent.events import ignore
from bash_agent.model.failures import ContextOverflow
from bash_agent.repl.slash import SlashCommands
from bash_agent.ui.outputs import Folded
from bash_agent.ui.screen import Screen

LONG = "word " * 4700


def loaded(window):
    other = {"name": "other:latest", "context_length": 512}
    return {"models": [other, {"name": "scripted:latest", "context_length": window}]}


def ollama(endpoint, reply, window=4096, shows_processes=True):
    """It lists the model once asked to run it, and cuts a long prompt to half its window."""

    def answer(request):
        if shows_processes:
            endpoint.pages["/api/ps"] = loaded(window)
        tokens = len(json.dumps(request)) // 4
        answer = reply(tokens >= window, usage=(tokens if tokens < window else window // 2 + 2, 5))
        answer.pieces.insert(0, event({"system_fingerprint": "fp_ollama", "choices": []}))
        return answer

    if shows_processes:
        endpoint.pages["/api/ps"] = {"models": []}
    endpoint.play(answer)


def plainly(_cut, usage):
    return say("ok", usage=usage)


def test_a_loaded_models_window_is_known_before_the_first_request(endpoint, client):
    endpoint.pages["/api/ps"] = loaded(8192)
    for given, window, warnings in [(None, 8192, 0), (2000, 2000, 0), (32768, 8192, 1)]:
        user = client(context_window=given)
        user.endpoint.discover(user.events.append, Cancel())
        assert (user.endpoint.window, len(user.notices)) == (window, warnings)


def test_the_window_is_learnt_once_the_model_loads_and_follows_a_restart(endpoint, client):
    user = client()
    for window in (4096, 32768):
        ollama(endpoint, plainly, window)
        assert (user.ask().content, user.endpoint.window, user.notices) == ("ok", window, [])


@pytest.mark.parametrize("shows_processes", [True, False])
def test_the_reply_to_a_cut_prompt_is_not_acted_on(endpoint, chat, work, shows_processes):
    def reply(cut, usage):
        return run("touch misled", usage=usage) if cut else say("fine", usage=usage)

    ollama(endpoint, reply, shows_processes=shows_processes)
    conversation = chat()
    assert conversation.turn(LONG).answer == "fine" and not (work / "misled").exists()
    assert "OLLAMA_CONTEXT_LENGTH" in conversation.notices() and conversation.context_used[1] == 4096


def test_a_cut_is_remarked_on_when_the_window_was_known(endpoint, client):
    ollama(endpoint, plainly)
    user = client()
    user.ask()
    with pytest.raises(ContextOverflow):
        user.ask(LONG)
    # Digits take a token each, so this is too long although it is small.
    endpoint.play(say("ok", usage=(2050, 1)))
    user.ask("7" * 5000)
    assert "seems to have cut" in user.notices[-1]


def test_a_long_prompt_that_fits_is_left_alone(endpoint, client):
    ollama(endpoint, plainly, 32768)
    user = client()
    assert user.ask(LONG).content == "ok" and user.notices == []


def test_thinking_is_switched_by_effort(endpoint, client):
    endpoint.pages["/api/ps"] = {"models": []}
    endpoint.play("ok", refuse('"scripted" does not support thinking'), "ok")
    client(thinking=False).ask()
    user = client(thinking=True)
    user.ask()
    assert [request.get("reasoning_effort") for request in endpoint.requests] == ["none", "medium", None]
    assert "--thinking" in user.notices[0]


@pytest.mark.parametrize(("window", "warned"), [(4096, True), (32768, False)])
def test_doctor_tells_the_real_window(endpoint, window, warned):
    ollama(endpoint, lambda _cut, usage: run("echo hello", usage=usage), window)
    report = bash_agent("doctor").stdout
    assert f"{window:,} tokens of context" in report and ("OLLAMA_CONTEXT_LENGTH" in report) == warned


@pytest.mark.parametrize("page", [[], {"data": None}, {"data": 3, "models": [3]}, b"<html>", "text"])
def test_odd_pages_tell_nothing(endpoint, client, page):
    endpoint.pages = dict.fromkeys(["/v1/models", "/props", "/api/ps"], page)
    model = client().endpoint
    model.discover(ignore, Cancel())
    assert (model.served(Cancel()), model.window) == ({}, None)


def test_model_lists_what_the_server_offers(endpoint, terminal):
    names = ["a\x1b]0;title\x07\nb", "b" * 5000, "scripted", *(f"z{n:03}" for n in range(500))]
    endpoint.pages["/v1/models"] = {"data": [{"id": name} for name in names]}
    screen = terminal("--loop", "plain").ask("/model").shows("And 463 more")
    assert {"* scripted", "  a\\x1b]0;title\\x07\\nb"} <= set(screen.lines)
    assert b"\x1b]0;title" not in screen.raw and screen.text.count("bbb...") == 1
    assert not endpoint.requests


def test_model_lists_the_embedded_models_without_starting_one():
    shown = io.StringIO()
    with Session(Settings(model="local:tiny")) as session:
        SlashCommands(Conversation(session), Screen(shown), print, print, Folded()).model("")
    assert "  local\n  local:small\n* local:tiny\n" in shown.getvalue()
