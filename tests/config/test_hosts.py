"""What `--network` takes, and which addresses are private."""

import random

import pytest

from bash_agent import AgentError, Settings, load_settings
from bash_agent.config.hosts import Destination, checked_host, normal_host


@pytest.mark.parametrize(
    ("written", "kept"),
    [
        ("Example.COM.", "example.com"),
        ("*.example.com:8443", "*.example.com:8443"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("[::1]:5432", "localhost:5432"),
        ("[2001:DB8::1]:80", "[2001:db8::1]:80"),
        ("*", "*"),
    ],
)
def test_an_entry_has_one_spelling(written, kept):
    assert load_settings(network=[written]).network == [kept]


@pytest.mark.parametrize(
    "written",
    [
        "https://a.example",
        "a.example/x",
        "localhost",
        "10.0.0.1",
        "::1",
        "a:0",
        "a:70000",
        "*.*",
        "a b",
        "1.2",
    ],
)
def test_a_bad_entry_is_refused_with_the_forms(written):
    with pytest.raises(AgentError, match=r"network.*port"):
        load_settings(network=[written])


@pytest.mark.parametrize(
    "address",
    [
        "0.0.0.0",
        "127.9.9.9",
        "169.254.0.9",
        "100.64.0.1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "fd00::1",
        "x.localhost",
    ],
)
def test_a_star_covers_no_private_address(address):
    assert not Destination(normal_host(address), 80).is_among(["*", "*:80"])


def test_both_options_are_variables_too(monkeypatch):
    monkeypatch.setenv("BASH_AGENT_NETWORK", "a.example, localhost:80")
    monkeypatch.setenv("BASH_AGENT_ADD_DIR", '["/a,b"]')
    for settings in (Settings(), load_settings()):
        assert (settings.network, settings.add_dir) == (["a.example", "localhost:80"], ["/a,b"])


def test_any_text_is_refused_or_reaches_a_fixed_point():
    chance, pieces = (
        random.Random(26),
        ["a", "B", "*", ".", ":", "[", "]", "1", "80", "::", "é", "-", "%", "127.0.0.1"],
    )
    accepted = 0
    for _ in range(5000):
        try:
            kept = checked_host("".join(chance.choices(pieces, k=chance.randint(1, 6))))
        except ValueError:
            continue
        accepted += 1
        assert checked_host(kept) == kept
    assert accepted > 100
