"""What a user reads at 80 columns."""

from support.endpoint import run

from bash_agent.config.choice import THREE_WAYS
from bash_agent.core import Need
from bash_agent.wording.caveats import say_needs

NARROW = (40, 80)


def test_the_offer_says_its_opening_words_once(endpoint, terminal):
    endpoint.play(run("seq 3 | sort | head"))
    assert "read-only uses of seq, sort, head" in " ".join(
        terminal().ask("go").answer("?").shows("explain").text.split()
    )


def test_refused_changes_are_one_list():
    needs = [Need("network", "pip"), *(Need("files", f"/etc/{name}") for name in "abcd")]
    assert say_needs(needs, "/work") == "the network (pip), a change to /etc/a, /etc/b and 2 more"


def test_doctor_wraps_between_words_and_keeps_its_columns(endpoint, terminal):
    endpoint.play(lambda _: "Hello.")
    user = terminal("doctor", size=NARROW)
    assert user.wait() == 1
    first, second = user.text.splitlines()[-2:]
    assert first.startswith("FAIL  tool calling  It") and second.startswith(" " * 20)
    assert "--tool-calls" in second.split()


def test_doctor_leaves_the_ways_to_a_model_unbroken(terminal):
    user = terminal("doctor", size=NARROW)
    assert user.wait() == 2
    ways = THREE_WAYS.splitlines()[1:]
    assert [row.strip() for row in user.text.splitlines()[-3:]] == [way.strip() for way in ways]


def test_a_notice_wraps_between_words(endpoint, terminal):
    endpoint.play("Nothing there.")
    user = terminal(size=NARROW).ask(f"read @{'n' * 54}.txt").shows("Nothing there.")
    assert "attach." in user.lines
