"""A password that is entered before the command asks for it, on a terminal."""

import json

import pytest
from support.endpoint import run

UNASKED = ("--approve", "all", "--no-preview")
ASK = "read -rsp 'Key: ' p; echo ${#p}; unset p"
DROPPED, TO_COMMAND = "neither sent nor kept", "keys go to the command"


def until(name):
    return f"echo {name}''-waits; until [ -e ../{name} ]; do sleep 0.05; done"


@pytest.fixture
def let(work):
    return lambda name: (work.parent / name).touch()


@pytest.fixture
def everything(endpoint, scratch_home):
    """What was sent and what is kept, once the user has gone on to another request and left."""

    def everything(user):
        assert user.shows("Over.").ask("next").shows("Again.").quit() == 0
        assert "next" in next(scratch_home.rglob("typed.jsonl")).read_text()
        return json.dumps(endpoint.requests) + "".join(p.read_text() for p in scratch_home.rglob("*.jsonl"))

    return everything


@pytest.mark.parametrize("password", ["hunter2", "!hunter2", "/hunter2"])
def test_it_is_dropped_and_can_be_typed_again(endpoint, terminal, let, everything, password):
    endpoint.play(run(f"{until('go')}; {ASK}"), "Over.", "Again.")
    user = terminal(*UNASKED).ask("go").shows("go-waits").send(f"{password}\r").shows(f": {password}")
    let("go")
    user.shows(DROPPED).shows(TO_COMMAND).shows("\nKey:").send("hunter2\r")
    assert "hunter2" not in everything(user) + user.text and user.text.count(DROPPED) == 1
    assert endpoint.results(1)[0]["stdout"] == "go-waits\n7\n"


def test_it_does_not_come_back_to_the_prompt_after_an_interrupt(endpoint, terminal, let):
    endpoint.play(run(f"{until('go')}; {ASK}"))
    user = terminal(*UNASKED).ask("go").shows("go-waits").send("hunter2\r").shows("step: hunter2")
    let("go")
    user.shows("\nKey:").send("\x03").shows("Interrupted").prompt()
    assert "hunter2" not in user.text


def test_one_that_is_finished_as_the_prompt_appears(endpoint, terminal, let, everything):
    endpoint.play(run(f"{until('go')}; {ASK}"), "Over.", "Again.")
    user = terminal(*UNASKED).ask("go").shows("go-waits").send("hun").shows("agent: hun")
    let("go")
    user.until(lambda: user.send("x\x7f") and "\nKey:" in user.text).send("ter2\r")
    user.shows(DROPPED).shows(TO_COMMAND).send("hunter2\r")
    assert "ter2" not in everything(user)


def test_one_that_follows_the_yes_at_once(endpoint, terminal, let, everything):
    endpoint.play(run(f"touch a; {until('go')}; {ASK}"), "Over.", "Again.")
    user = terminal("--no-preview").ask("go").question().send("y\r!hunter2\r").shows("turn: !hunter2")
    let("go")
    user.shows(DROPPED).shows(TO_COMMAND).send("hunter2\r")
    assert "hunter2" not in everything(user)


def test_a_prompt_that_names_a_password_counts_where_echo_cannot_be_seen(endpoint, terminal, let, everything):
    endpoint.play(
        run(f"{until('go')}; printf 'Password for bob: '; until [ -e ../end ]; do sleep 0.05; done"),
        "Over.",
        "Again.",
    )
    user = terminal(*UNASKED).ask("go").shows("go-waits").send("hunter2\r").shows("step: hunter2")
    let("go")
    user.shows(DROPPED)
    let("end")
    assert "hunter2" not in everything(user)


def test_older_lines_stay_and_ctrl_t_still_steers(endpoint, terminal, let, everything):
    endpoint.play(run(until("go"), f"{ASK}; {until('end')}"), "Over.", "Again.")
    user = terminal(*UNASKED).ask("go").shows("go-waits").send("/jobs\r").shows("turn: /jobs")
    let("go")
    user.shows("\nKey:").shows(TO_COMMAND).send("hunter2\r").shows("end-waits")
    user.send("\x14my words\r").shows("step: my words")
    let("end")
    assert "my words" in everything(user.shows("No background jobs")) and DROPPED not in user.text
