"""Signing in to an MCP server, against a real authorization server on loopback."""

import json
import os
import re
import stat
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import urlopen

import pytest
from mcp.shared.auth import OAuthClientInformationFull
from support.endpoint import call, run, say
from support.program import bash_agent

from tests.tools.oauth_server import Protected

WHOAMI = "mcp__wiki__whoami"
OPTIONS = ("--loop", "plain", "--trust", WHOAMI)
MASKED = "you are [masked-secret]"


@pytest.fixture
def serve(config, monkeypatch, tmp_path):
    """The browser follows the link at once."""
    browser, started = tmp_path / "browser", []
    browser.write_text(
        f"#!{sys.executable}\nimport sys, urllib.request\nurllib.request.urlopen(sys.argv[1])\n"
    )
    browser.chmod(0o755)
    monkeypatch.setenv("BROWSER", str(browser))

    def start(more="", **options):
        started.append(Protected(**options))
        config.write_text(f'[mcp_servers.wiki]\nurl = "{started[-1].url}"\n{more}')
        return started[-1]

    yield start
    for each in started:
        each.close()


@pytest.fixture
def no_browser(serve, monkeypatch):
    monkeypatch.setenv("BROWSER", "true")


def files():
    return [*Path.home().glob(".local/share/bash-agent/sign-ins/*")]


def words(screen):
    return " ".join(screen.text.split())


def link_on(screen):
    screen.until(lambda: re.search(r"http://127.0.0.1:\d+/\w{32}", screen.text))
    return re.findall(r"http://127.0.0.1:\d+/\w{32}", screen.text)[-1]


def sign_in(terminal, endpoint, *options):
    endpoint.play(call(WHOAMI), say("Known."))
    screen = (
        terminal(*OPTIONS, *options).ask("who").shows("Signed in to the MCP server wiki.").shows("Known.")
    )
    assert endpoint.results()[-1]["stdout"] == MASKED
    return screen


def in_a_script(endpoint, *options):
    """What the call gave, or else the warning."""
    endpoint.play(
        lambda body: (
            call(WHOAMI) if body["messages"][-1]["role"] == "user" and body["tools"][1:] else say(".")
        )
    )
    # As with every other request, no proxy is used for loopback.
    done = bash_agent("-p", "who", *OPTIONS, *options, env={"http_proxy": "http://127.0.0.1:9"})
    assert done.returncode == 0, done.stderr
    return endpoint.results()[0]["stdout"] if endpoint.results() else done.stderr


def test_a_sign_in_is_kept_renewed_and_lost(terminal, endpoint, serve, scratch_home):
    accounts = serve().accounts
    left_out = "The MCP server wiki is left out: to sign in, run bash-agent -p hi in a terminal.\n"
    assert left_out in in_a_script(endpoint)
    assert (accounts.clients, files()) == ({}, [])

    assert sign_in(terminal, endpoint).quit() == 0
    (file,) = files()
    assert [stat.S_IMODE(each.stat().st_mode) for each in (file, file.parent)] == [0o600, 0o700]
    assert (in_a_script(endpoint), accounts.grants) == (MASKED, ["code"])

    document = json.loads(file.read_text())
    document["record"]["tokens"] |= {"issued_at": 1, "expires_at": 2}
    file.write_text(json.dumps(document))
    accounts.presented.clear()
    assert (in_a_script(endpoint), accounts.grants) == (MASKED, ["code", "refresh"])
    assert {*accounts.presented} == {accounts.issued[2]}

    accounts.access.clear()
    assert (in_a_script(endpoint), accounts.grants) == (MASKED, ["code", "refresh", "refresh"])

    accounts.revoke()
    assert left_out in in_a_script(endpoint)
    assert sign_in(terminal, endpoint).quit() == 0
    kept = json.dumps(endpoint.requests) + "".join(each.read_text() for each in scratch_home.rglob("*.jsonl"))
    assert not any(token in kept for token in accounts.issued)


def test_tokens_reach_neither_the_model_nor_another_server(terminal, endpoint, serve, chat):
    issued = serve().accounts.issued
    talk = chat()  # it has no server, and starts before there are tokens
    assert sign_in(terminal, endpoint).quit() == 0
    (file,) = files()
    Path("copy").write_text(" ".join(issued))
    endpoint.play(run(f"cat {file}"), run("cat copy"), say("."))
    talk.turn("go")
    assert '"version": 1' in endpoint.results()[0]["stdout"]
    assert endpoint.results()[1]["stdout"] == "[masked-secret] [masked-secret]"
    assert not any(token in json.dumps(endpoint.requests) for token in issued)
    assert "secret file" in talk.session.judge(f"cat {file}").reason

    other = serve()
    assert "to sign in" in in_a_script(endpoint)
    assert other.accounts.presented == []


def test_a_confined_command_cannot_read_the_tokens(terminal, endpoint, serve, chat):
    serve()
    assert sign_in(terminal, endpoint).quit() == 0
    Path("peek.py").write_text(f"print('read', len(open({str(files()[0])!r}).read()) > 0)")
    endpoint.play(run("python3 peek.py"), say("."))
    chat(approve="auto", allow=["python3"]).turn("go")
    assert re.search("(FileNotFound|Permission)Error", json.dumps(endpoint.results()))


def test_no_save_stores_nothing(terminal, endpoint, serve):
    serve()
    assert sign_in(terminal, endpoint, "--no-save").quit() == 0
    assert files() == []
    assert "to sign in, leave out --no-save" in in_a_script(endpoint, "--no-save")


def test_a_denial_costs_one_line(terminal, endpoint, serve):
    serve().accounts.denies = True
    endpoint.play(say("Without."))
    terminal(*OPTIONS).ask("who").shows("wiki is left out: the sign-in was denied.").shows("Without.")
    assert files() == []


@pytest.mark.parametrize("key", ["\x1b", "\x03"])
def test_the_user_can_give_up(terminal, endpoint, serve, no_browser, key):
    serve()
    endpoint.play(say("Without."))
    screen = terminal(*OPTIONS).ask("who")
    link = link_on(screen)
    screen.send(key).shows("Interrupted").ask("go on").shows("you gave up the sign-in").shows("Without.")
    with pytest.raises(OSError, match="refused"):
        urlopen(link)


def test_time_limits_do_not_count_a_sign_in_even_within_a_call(terminal, endpoint, serve, no_browser):
    accounts = serve("start_timeout = 3\ntimeout = 3").accounts
    endpoint.play(call(WHOAMI), say("First."), call(WHOAMI), say("Second."))
    screen, link = terminal(*OPTIONS), ""
    for number, answer in enumerate(["First.", "Second."], 1):
        screen.ask("who").shows("open this in a browser", number)
        screen.until(lambda old=link: link_on(screen) != old)
        time.sleep(4)  # a user who is slower than both limits
        urlopen(link := link_on(screen)).close()
        screen.shows(answer)
        accounts.revoke()
    assert [each["stdout"] for each in endpoint.results()] == [MASKED, MASKED]


def test_a_call_with_nobody_to_sign_in_again_is_not_made(terminal, endpoint, serve):
    accounts = serve().accounts
    assert sign_in(terminal, endpoint).quit() == 0
    endpoint.play(lambda body: say(".") if body["messages"][2:] else accounts.revoke() or call(WHOAMI))
    assert bash_agent("-p", "who", *OPTIONS).returncode == 0
    assert re.match("Not called: .*in a terminal", endpoint.results()[0]["note"])


class NativeApp(OAuthClientInformationFull):
    def validate_redirect_uri(self, redirect_uri):
        """On any port, as RFC 8252 has it."""
        assert redirect_uri.path == self.redirect_uris[0].path
        return redirect_uri


def test_a_configured_client_id(terminal, endpoint, serve, config):
    accounts = serve(registers=False).accounts
    endpoint.play(say("Without."))
    screen = terminal(*OPTIONS).ask("who").shows("Without.")
    address = re.search(r"set client_id .* redirect URI (\S+)\.", words(screen))[1]
    assert urlsplit(address).netloc == "127.0.0.1"
    accounts.clients["ours"] = NativeApp(
        client_id="ours", redirect_uris=[address], token_endpoint_auth_method="none"
    )
    config.write_text(config.read_text() + 'client_id = "ours"')
    assert sign_in(terminal, endpoint).quit() == 0
    accounts.access.clear()
    assert (in_a_script(endpoint), accounts.grants) == (MASKED, ["code", "refresh"])


def test_a_newer_file_is_left_alone_and_a_damaged_one_replaced(terminal, endpoint, serve):
    serve()
    assert sign_in(terminal, endpoint).quit() == 0
    (file,) = files()
    file.write_text('{"version": 2}')
    assert "from a newer bash-agent" in in_a_script(endpoint)
    assert file.read_text() == '{"version": 2}'
    os.truncate(file, 5)
    assert sign_in(terminal, endpoint).quit() == 0
    assert in_a_script(endpoint) == MASKED
