"""What is waited for, and what is not: a restart, a silent server, a job, and a reply that is stuck."""

import itertools
import json

import pytest
from support.endpoint import Http, call, event, refuse, run, say, stream

from bash_agent.cancel import Cancel
from bash_agent.model import providers, transport
from bash_agent.model.failures import EndpointError
from bash_agent.model.small.styles import FencedCalls

SENTENCE = "The file could not be found, so I will look again. "


def last_words(reply):
    """The connection ends with it, as when a server stops."""
    reply.headers["Connection"] = "close"
    reply.pieces.append(b"")
    reply.drop = True
    return reply


def test_a_server_that_has_answered_is_waited_for_through_a_restart(endpoint, client, monkeypatch):
    waits = []

    def sleep(_self, seconds):
        waits.append(seconds)
        if len(waits) == 6:
            endpoint.listen()

    monkeypatch.setattr(Cancel, "sleep", sleep)
    endpoint.play(last_words(say("a")), *[refuse("Loading model", 503)] * 2, "b")
    user = client()
    user.ask()
    endpoint.close()
    assert user.ask().content == "b" and len(waits) == 8 and "Cannot connect" in user.notices[0]


def test_the_wait_ends_and_is_not_for_a_server_that_never_answered(endpoint, client, waits):
    endpoint.play(last_words(say("a")))
    known, unknown = client(), client()
    known.ask()
    endpoint.close()
    with pytest.raises(EndpointError, match="Start the server"):
        unknown.ask()
    assert not waits
    with pytest.raises(EndpointError, match=r"Cannot connect.*Gave up"):
        known.ask()
    assert 90 <= sum(waits) < 105


@pytest.mark.parametrize(
    ("is_ollama", "limit", "requests"), [(True, None, 1), (True, 0.3, 2), (False, None, 2)]
)
def test_ollamas_silence_is_waited_out_visibly(
    endpoint, client, waits, monkeypatch, is_ollama, limit, requests
):
    monkeypatch.setattr(transport, "LONG_SILENCE_SECONDS", 0.1)
    monkeypatch.setattr(
        providers, "provider_for", lambda _: providers.Provider(self_hosted=True, silent_seconds=0.3)
    )
    if is_ollama:
        endpoint.pages["/api/ps"] = {"models": []}
    endpoint.play(stream({"content": "a"}, 1.0, {"content": "b"}), "ab")
    user = client(request_timeout=limit)
    assert user.ask().content == "ab" and len(endpoint.requests) == requests
    assert "has been silent" in user.notices[0]


@pytest.mark.parametrize(
    ("commands", "runs"),
    [
        (["sleep 0.01; test -e up"] * 4, 4),
        (["test -e up", "sleep 0.01"] * 4, 8),
        (["test -e up"] * 4, 2),
    ],
)
def test_waiting_is_not_a_loop(endpoint, chat, commands, runs):
    endpoint.play(*map(run, commands), "done")
    assert chat().turn("go").commands_run == runs


@pytest.mark.parametrize(
    ("style", "start", "field", "most"),
    [
        ("fenced", "", "content", 450),
        ("fenced", "I try again.\n```bash\n# ", "content", 450),
        ("native", "Well. ", "content", 1800),
        ("native", "", "reasoning", 1800),
    ],
)
def test_a_reply_that_repeats_itself_is_cut_short(endpoint, chat, style, start, field, most):
    words = itertools.chain([start], itertools.cycle(word + " " for word in SENTENCE.split()))
    endpoint.play(Http(pieces=(event({"choices": [{"delta": {field: word}}]}) for word in words)), "Sorry.")
    conversation = chat(tool_calls=style)
    assert conversation.turn("go").answer == "Sorry." and "repeating itself" in conversation.notices()
    assert len(conversation.record.saved("reply")[0]["raw"][field]) < most
    assert SENTENCE not in json.dumps(endpoint.requests[-1])


@pytest.mark.parametrize(
    "text",
    [
        "```text\n" + f"{SENTENCE}\n" * 60 + "```",
        "I write it.\n```bash\ncat > f <<E\n" + f"{SENTENCE}\n" * 60 + "E\n```",
        "".join(f"{number}. {SENTENCE}\n" for number in range(60)),
        "=" * 3000 + "0, " * 1000,
        SENTENCE * 3,
    ],
    ids=["quoted", "written", "numbered", "no words", "a few times"],
)
def test_what_rightly_repeats_is_whole(endpoint, client, text):
    endpoint.play(say(text))
    assert client(tool_calls="fenced").ask().content == text


def test_a_call_may_repeat_a_line(endpoint, client):
    endpoint.play(call("write", text=SENTENCE * 99))
    assert client().ask().calls[0].arguments.count(SENTENCE) == 99


@pytest.mark.parametrize(
    ("block", "cmd"),
    [
        ("$ ls", "ls"),
        ("$ ls\na.txt  b.txt\n$ pwd\n/tmp", "ls\npwd"),
        ("me@box:~/work$ ls -l \\\n  /tmp\ntotal 0", "ls -l \\\n  /tmp"),
        ("$ for f in *; do\n> echo $f\n> done\na", "for f in *; do\necho $f\ndone"),
        ("$ cat > f <<E\n$ 5\n> quoted\nE", "cat > f <<E\n$ 5\n> quoted\nE"),
        ("cat <<E\n$ ls\nE", "cat <<E\n$ ls\nE"),
        ("$EDITOR f", "$EDITOR f"),
    ],
)
def test_a_prompt_sign_is_no_part_of_the_command(block, cmd):
    _, (found,) = FencedCalls().calls_in(f"```bash\n{block}\n```", [])
    assert json.loads(found.arguments) == {"cmd": cmd}


def test_a_picture_that_was_left_out_is_no_sign_of_a_cut_context(endpoint, chat):
    endpoint.play(refuse("image input is not supported"), say("a", usage=(450, 1)))
    conversation = chat()
    conversation.turn("what are these?", ["data:image/png;base64,AAAA"] * 3)
    assert "refuses images" in conversation.notices() and "context" not in conversation.notices()


def test_a_tiny_model_gets_the_request_by_itself_as_in_its_examples(endpoint, chat):
    endpoint.play("Hello.")
    chat(tool_calls="single").turn("list the files")
    *earlier, last = endpoint.requests[0]["messages"]
    assert last["content"] == "Request: list the files" and "Files here" in earlier[-2]["content"]
